//! The scratch pool, as its users meet it.

#![cfg(not(loom))]

mod capture;
#[cfg(feature = "cudarc")]
mod cudarc;
mod footprint;
mod lifetime;
mod limits;
mod model;
mod order;
mod rig;
mod taking;
