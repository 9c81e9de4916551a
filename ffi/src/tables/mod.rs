//! Shared read-only tables.

mod cache;
mod handle;
mod request;
