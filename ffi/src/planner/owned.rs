//! A C caller's object that we own.

use std::ffi::c_void;

/// Frees a lane's buffers or a shared part, on the thread that lets go of it last. It must not
/// throw. NULL if there is nothing to free.
pub type pinlane_part_destroy_fn = Option<unsafe extern "C" fn(part: *mut c_void)>;

pub(super) struct Owned {
    pub ptr: *mut c_void,
    destroy: pinlane_part_destroy_fn,
}

impl Owned {
    /// `destroy` may be called with `ptr`, once, on any thread.
    pub unsafe fn new(ptr: *mut c_void, destroy: pinlane_part_destroy_fn) -> Self {
        Self { ptr, destroy }
    }
}

// SAFETY: the pointer is only handed back to the caller, who allows that on any thread.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the contract of `new`.
            unsafe { destroy(self.ptr) }
        }
    }
}
