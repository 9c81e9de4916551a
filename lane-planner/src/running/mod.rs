//! Running a plan on one card: leases on its lanes, and its shared part.

#[cfg(feature = "cuda")]
mod handover;
mod lanes;
mod queue;
mod shared_part;
mod sync;

#[cfg(feature = "cuda")]
pub use handover::StreamLease;
pub use lanes::{Lanes, Lease, LeaseError};
pub use queue::{LanesStats, Pick};
pub use shared_part::{Share, SharedGuard, SharedPart};
