//! Finding the driver, and checking what its calls return.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use crate::sys::CUresult;

static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and loading a CUDA driver has no preconditions.
    unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) as usize }
});

pub(crate) fn is_present() -> bool {
    *LIBRARY != 0
}

pub(crate) fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the library is open and never closed, and the name is a C string.
    let find = || unsafe { libc::dlsym(*LIBRARY as *mut c_void, name.as_ptr()) };
    is_present().then(find).filter(|address| !address.is_null())
}

/// Panics unless a raw driver call succeeded.
#[track_caller]
pub fn check(status: CUresult) {
    // By number: a code that cudarc does not know has no name to print.
    let code = status as u32;
    assert!(code == 0, "the driver call failed with CUDA error {code}");
}

/// The output of a raw driver call, which must succeed: `output(|out| sys::cuMemAlloc_v2(out, 8))`.
///
/// # Safety
/// When `call` succeeds it must have written a valid `T`.
#[track_caller]
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = MaybeUninit::zeroed();
    check(call(value.as_mut_ptr()));
    // SAFETY: the caller's promise.
    unsafe { value.assume_init() }
}

/// Whether the work that a query was about has finished. Panics on any other answer.
#[track_caller]
pub(crate) fn is_ready(status: CUresult) -> bool {
    let ready = status as u32 != CUresult::CUDA_ERROR_NOT_READY as u32;
    if ready {
        check(status);
    }
    ready
}
