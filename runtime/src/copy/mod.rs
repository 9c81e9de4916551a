//! Copies between a card and any host memory.
//!
//! | Module | Job |
//! |---|---|
//! | `transfer`, `route` | one copy; the choice between the driver's way and staging |
//! | `array`, `batch`, `many` | strided arrays; several as one sequence of bytes; the route for a list |
//! | `staged`, `ring`, `chunks` | moving pageable memory through pinned pieces; the card's half of that; the host's |
//! | `lender` | where those pieces come from: a pinned pool, or the reserve |
//! | `reserve` | the pinned memory that is kept for uploading tables |

mod array;
mod batch;
mod chunks;
mod lender;
mod many;
pub mod reserve;
mod ring;
mod route;
mod staged;
mod transfer;

pub use self::array::{Array, Axis};
pub use self::batch::gather;
pub use self::lender::{Lender, Loan};
pub use self::many::{Returns, copy_many};
pub use self::route::note_read_only_registration;
pub use self::transfer::{Direction, Transfer};
