//! Each thread's last error message.

use std::cell::RefCell;
use std::ffi::c_char;

use crate::args::copy_terminated;

const CAPACITY: usize = 2048;

thread_local! {
    // An array has no destructor, so it still works in the destructors of C++ statics and
    // thread-locals, which may run after Rust's.
    static MESSAGE: RefCell<[u8; CAPACITY]> = const { RefCell::new([0; CAPACITY]) };
}

pub(crate) fn set(message: &str) {
    // SAFETY: the array holds `CAPACITY` bytes, and `message` is not in it.
    MESSAGE
        .with_borrow_mut(|kept| unsafe { copy_terminated(message, kept.as_mut_ptr(), CAPACITY) });
}

/// Why this thread's last failed call failed, as a sentence with the figures in it; "" if none has.
/// Valid until the thread's next failure. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pinlane_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

#[cfg(test)]
pub(crate) fn get() -> String {
    // SAFETY: the array always holds a terminator.
    unsafe { std::ffi::CStr::from_ptr(pinlane_last_error()) }.to_str().unwrap().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_has_its_own_message() {
        set("mine");
        assert_eq!(std::thread::spawn(get).join().unwrap(), "");
        assert_eq!(get(), "mine");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        set(&"µ".repeat(CAPACITY));
        assert_eq!(get(), "µ".repeat(CAPACITY / 2 - 1));
    }
}
