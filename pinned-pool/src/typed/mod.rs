//! Pinned memory for safe Rust: it knows which GPU work it was given to, and waits for that work
//! before the CPU can race with it.

mod buffer;
#[cfg(feature = "cudarc")]
mod cudarc_interop;
mod registered;
mod slice;
mod uses;
mod vec;

pub use buffer::PinnedBuffer;
pub use registered::{ReadOnly, RegisterError, Registered};
pub use slice::{PinnedSlice, PinnedSliceMut};
pub use vec::PinnedVec;
