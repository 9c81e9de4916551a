//! Checks on what C callers pass in, and ways to pass results out.
//!
//! Every `unsafe fn` here has one contract: a pointer is NULL, or valid for what its type and
//! length say for as long as the result is used. `name` is the parameter's name in the header.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::{Error, Result};

#[cold]
pub(crate) fn null(name: &str) -> Error {
    Error::invalid_argument(format_args!("`{name}` must not be NULL"))
}

#[inline]
pub(crate) unsafe fn reference<'a, T>(ptr: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the module's contract.
    unsafe { ptr.as_ref() }.ok_or_else(|| null(name))
}

#[inline]
pub(crate) unsafe fn mutable<'a, T>(ptr: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the module's contract.
    unsafe { ptr.as_mut() }.ok_or_else(|| null(name))
}

/// An array, which may be NULL when it is empty.
pub(crate) unsafe fn slice<'a, T>(ptr: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_range(ptr, len, name)?;
    // SAFETY: the module's contract, and the range is one that a slice may have.
    Ok(unsafe { std::slice::from_raw_parts(ptr, len) })
}

/// Refuses a range that is NULL but not empty, or longer than any object can be.
pub(crate) fn check_range<T>(ptr: *const T, len: usize, name: &str) -> Result {
    if ptr.is_null() && len > 0 {
        return Err(null(name));
    }
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    match bytes.and_then(|bytes| ptr.addr().checked_add(bytes)) {
        Some(_) => Ok(()),
        None => Err(Error::invalid_argument(format_args!(
            "`{name}` at {ptr:p} cannot have a length of {len}: it would overflow the address space"
        ))),
    }
}

/// A NUL-terminated UTF-8 string.
pub(crate) unsafe fn text<'a>(ptr: *const c_char, name: &str) -> Result<&'a str> {
    if ptr.is_null() {
        return Err(null(name));
    }
    // SAFETY: the module's contract.
    let bytes = unsafe { CStr::from_ptr(ptr) };
    bytes
        .to_str()
        .map_err(|why| Error::invalid_argument(format_args!("`{name}` is not UTF-8: {why}")))
}

/// An output parameter: checked before the work starts, written once it has succeeded.
pub(crate) struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Out<'_, T> {
    #[inline]
    pub(crate) unsafe fn new(ptr: *mut T, name: &str) -> Result<Self> {
        // SAFETY: the module's contract; the caller need not have initialised it.
        unsafe { mutable(ptr.cast(), name) }.map(Self)
    }

    #[inline]
    pub(crate) fn write(self, value: T) {
        self.0.write(value);
    }
}

impl<T> Out<'_, *mut T> {
    /// Gives `value` to the caller as an opaque handle, which [`take_handle`] takes back.
    pub(crate) fn write_handle(self, value: T) {
        self.write(Box::into_raw(Box::new(value)));
    }
}

/// Takes back a handle from [`Out::write_handle`]; `None` for NULL.
pub(crate) unsafe fn take_handle<T>(handle: *mut T) -> Option<Box<T>> {
    // SAFETY: a handle is a leaked box, and the caller gives it up.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(handle) })
}

/// Passes text out as `snprintf` does: `buffer` gets as much as fits and a terminator, and
/// `length`, unless NULL, the length of the whole. With no capacity, `buffer` may be NULL.
pub(crate) unsafe fn write_text(
    text: &str,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> Result {
    if capacity > 0 {
        check_range(buffer, capacity, "buffer")?;
        // SAFETY: the module's contract.
        unsafe { copy_terminated(text, buffer.cast(), capacity) };
    }
    if !length.is_null() {
        // SAFETY: the module's contract.
        unsafe { length.write(text.len()) };
    }
    Ok(())
}

/// Copies the whole characters that fit, and a terminator. `capacity` is at least 1.
pub(crate) unsafe fn copy_terminated(text: &str, buffer: *mut u8, capacity: usize) {
    let fitting = (0..=text.len().min(capacity - 1)).rfind(|&end| text.is_char_boundary(end));
    let len = fitting.unwrap_or(0);
    // SAFETY: `len` is below the buffer's capacity.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr(), len);
        buffer.add(len).write(0);
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;

    #[test]
    fn null_is_refused_by_name_unless_the_array_is_empty() {
        // SAFETY: NULL is always allowed by the contract.
        unsafe {
            let error = Out::<u8>::new(ptr::null_mut(), "out").err().unwrap();
            assert_eq!(error.message(), "`out` must not be NULL");
            assert!(slice::<u8>(ptr::null(), 1, "data").is_err());
            assert!(slice::<u8>(ptr::null(), 0, "data").unwrap().is_empty());
        }
    }

    #[test]
    fn lengths_that_overflow_are_refused() {
        assert!(check_range(&0u64, usize::MAX / 4, "data").is_err());
        assert!(check_range(&0u8, usize::MAX / 2 + 1, "data").is_err());
        assert!(check_range(ptr::without_provenance::<u8>(usize::MAX - 3), 8, "data").is_err());
        assert!(check_range(&0u64, 1, "data").is_ok());
    }

    #[test]
    fn text_that_does_not_fit_is_cut_and_its_length_reported() {
        let (mut buffer, mut length) = ([b'x'; 6], 0);
        // SAFETY: the buffer is longer than the capacity given.
        unsafe { write_text("lanes: 2", buffer.as_mut_ptr().cast(), 5, &mut length) }.unwrap();
        assert_eq!((&buffer, length), (b"lane\0x", 8));
        // SAFETY: no capacity, so no buffer.
        unsafe { write_text("ab", ptr::null_mut(), 0, &mut length) }.unwrap();
        assert_eq!(length, 2);
    }
}
