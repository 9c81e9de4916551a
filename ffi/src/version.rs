//! The library's version.

use std::ffi::c_char;

/// The version of the library that is loaded, as "major.minor.patch". The PINLANE_VERSION_ macros
/// give that of the header.
#[unsafe(no_mangle)]
pub extern "C" fn pinlane_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
