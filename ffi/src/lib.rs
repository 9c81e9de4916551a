//! The C interface to pinlane. cbindgen turns this crate into `include/pinlane.h`, so the doc
//! comments of public items are written for C programmers, and types carry their C names.
//!
//! Each piece is a module behind a cargo feature. Its functions all have one shape:
//!
//! ```text
//! #[unsafe(no_mangle)]
//! pub unsafe extern "C" fn pinlane_thing_size(thing: *const pinlane_thing, out: *mut usize) -> pinlane_status {
//!     barrier(|| {
//!         // SAFETY: the caller passes NULL or valid pointers.
//!         let (thing, out) = unsafe { (args::reference(thing, "thing")?, Out::new(out, "out")?) };
//!         out.write(thing.0.size()?);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `status` | the status codes, and the `Error` that pairs one with a message |
//! | `barrier` | turns errors and panics into a status |
//! | `last_error` | each thread's last message |
//! | `args` | checks pointers, slices and strings; hands out handles and text |
//! | `growable` | structs that begin with their size, for older and newer callers |
//! | `cuda` | the calls on streams, fences and cards that the pools share |

#![allow(non_camel_case_types, reason = "types carry their C names")]
#![allow(clippy::missing_safety_doc, reason = "docs/c-conventions.md has one contract for all")]

#[allow(dead_code, reason = "which helpers are used depends on the features")]
mod args;
#[allow(dead_code, reason = "unused when every piece is left out")]
mod barrier;
#[cfg(feature = "cuda")]
mod cuda;
#[allow(dead_code, reason = "which helpers are used depends on the features")]
mod growable;
mod last_error;
#[cfg(feature = "pinned")]
mod pinned;
#[cfg(feature = "planner")]
mod planner;
#[cfg(feature = "scratch")]
mod scratch;
#[allow(dead_code, reason = "which codes are used depends on the features")]
mod status;
#[cfg(feature = "tables")]
mod tables;
mod version;
