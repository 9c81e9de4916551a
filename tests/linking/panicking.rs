//! The shipped panic barrier around a function that panics, which no shipped function should.

#![allow(dead_code, non_camel_case_types)]

#[path = "../../ffi/src/args.rs"]
mod args;
#[path = "../../ffi/src/barrier.rs"]
mod barrier;
#[path = "../../ffi/src/last_error.rs"]
mod last_error;
#[path = "../../ffi/src/status.rs"]
mod status;

#[unsafe(no_mangle)]
pub extern "C" fn pinlane_panic_if(wanted: bool) -> status::pinlane_status {
    barrier::barrier(|| if wanted { panic!("on purpose") } else { Ok(()) })
}
