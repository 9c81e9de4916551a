//! Structs that begin with their size, so that a caller built against an older or a newer header
//! works with this library.
//!
//! Every `unsafe fn` here takes a pointer that is NULL, or valid for as many bytes as it says.

use crate::args::null;
use crate::status::{Error, PINLANE_ERROR_UNSUPPORTED, Result};

/// A struct whose `Default` has the values that a caller's missing fields take.
///
/// # Safety
/// The type is `repr(C)`, begins with `struct_size: usize`, and is valid whatever its bytes. It
/// ends without padding, where a later field could hide from the size.
pub(crate) unsafe trait Growable: Copy + Default {}

const PREFIX: usize = size_of::<usize>();
/// No struct will grow this large: such a size was never set.
const LARGEST: usize = 4096;

/// The body of an `_init` function, which takes the caller's `sizeof`.
pub(crate) unsafe fn init<T: Growable>(ptr: *mut T, size: usize, name: &str) -> Result {
    if ptr.is_null() {
        return Err(null(name));
    }
    check_size(size, name)?;
    // SAFETY: the caller's struct has `size` bytes, which cover the prefix.
    unsafe {
        ptr.cast::<usize>().write(size);
        write(ptr, name, T::default())
    }
}

/// Reads the caller's struct. Fields it lacks take their defaults; fields we lack must be zero,
/// because ignoring a setting is worse than refusing it.
pub(crate) unsafe fn read<T: Growable>(ptr: *const T, name: &str) -> Result<T> {
    // SAFETY: the module's contract.
    let size = unsafe { callers_size(ptr, name) }?;
    let (from, known) = (ptr.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: these offsets are inside the caller's struct, and `init` has written them.
    if let Some(offset) = (known..size).find(|&offset| unsafe { from.add(offset).read() } != 0) {
        return Err(Error::new(
            PINLANE_ERROR_UNSUPPORTED,
            format_args!(
                "`{name}` sets a field at byte {offset}, but pinlane {} knows only the first \
                 {known} bytes; use a newer library",
                env!("CARGO_PKG_VERSION")
            ),
        ));
    }
    let mut value = T::default();
    // SAFETY: both structs have `known` bytes, and any bytes make a valid `T`.
    unsafe { (&raw mut value).cast::<u8>().copy_from_nonoverlapping(from, known) };
    Ok(value)
}

/// [`read`], where NULL asks for the defaults.
pub(crate) unsafe fn read_or_default<T: Growable>(ptr: *const T, name: &str) -> Result<T> {
    // SAFETY: the module's contract.
    if ptr.is_null() { Ok(T::default()) } else { unsafe { read(ptr, name) } }
}

/// Fills the fields that the caller's struct has, and zeroes those we lack. Its size stays.
pub(crate) unsafe fn write<T: Growable>(ptr: *mut T, name: &str, value: T) -> Result {
    // SAFETY: the module's contract.
    let size = unsafe { callers_size(ptr, name) }?;
    let (from, to) = ((&raw const value).cast::<u8>(), ptr.cast::<u8>());
    let known = size.min(size_of::<T>());
    // SAFETY: PREFIX <= known <= size, and both structs have `known` bytes.
    unsafe {
        to.add(PREFIX).copy_from_nonoverlapping(from.add(PREFIX), known - PREFIX);
        to.add(known).write_bytes(0, size - known);
    }
    Ok(())
}

unsafe fn callers_size<T: Growable>(ptr: *const T, name: &str) -> Result<usize> {
    // SAFETY: every version of the struct begins with its size.
    let size = *unsafe { crate::args::reference(ptr.cast::<usize>(), name) }?;
    check_size(size, name).map(|()| size)
}

fn check_size(size: usize, name: &str) -> Result {
    if (PREFIX..=LARGEST).contains(&size) && size.is_multiple_of(PREFIX) {
        return Ok(());
    }
    Err(Error::invalid_argument(format_args!(
        "{size} is not a possible struct_size for `{name}`; pass the struct and its sizeof to its \
         _init function first"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    #[derive(Clone, Copy, Debug)]
    struct Config {
        struct_size: usize,
        limit: usize,
        idle: usize,
    }

    impl Default for Config {
        fn default() -> Self {
            Self { struct_size: size_of::<Self>(), limit: 10, idle: 20 }
        }
    }

    // SAFETY: three integers, the size first.
    unsafe impl Growable for Config {}

    /// A caller's struct of `fields` words after `init`, followed by other data.
    fn initialised(fields: usize) -> [usize; 5] {
        let mut words = [99; 5];
        // SAFETY: the array holds up to five fields.
        unsafe { init::<Config>(words.as_mut_ptr().cast(), fields * PREFIX, "config") }.unwrap();
        words
    }

    fn read_words(words: [usize; 5]) -> Result<Config> {
        // SAFETY: sizes beyond the array are refused before anything past the prefix is read.
        unsafe { read(words.as_ptr().cast(), "config") }
    }

    #[test]
    fn an_older_caller_is_not_overrun_and_gets_defaults_for_new_fields() {
        assert_eq!(initialised(2), [2 * PREFIX, 10, 99, 99, 99]);
        let config = read_words([2 * PREFIX, 7, 99, 99, 99]).unwrap();
        assert_eq!((config.limit, config.idle), (7, 20));
    }

    #[test]
    fn a_newer_caller_works_until_it_sets_a_field_we_lack() {
        let mut words = initialised(4);
        assert_eq!(words, [4 * PREFIX, 10, 20, 0, 99]);
        assert_eq!(read_words(words).unwrap().idle, 20);
        words[3] = 1;
        assert_eq!(read_words(words).unwrap_err().status(), PINLANE_ERROR_UNSUPPORTED);
    }

    #[test]
    fn a_size_that_was_never_set_is_refused() {
        for size in [0, 3, 2 * PREFIX + 1, usize::MAX - 7] {
            assert!(read_words([size; 5]).unwrap_err().message().contains("_init"));
        }
    }
}
