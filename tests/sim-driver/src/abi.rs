//! The C types in the driver's signatures.

use std::ffi::{c_char, c_int, c_void};

use crate::status::{Error, Result};

/// A context, stream, event, graph or physical allocation. Handles are numbers, never addresses.
pub type Handle = usize;

/// A host or device address: there is one address space.
pub type Address = usize;

pub type HostFn = unsafe extern "C" fn(*mut c_void);

/// An output parameter. Only C callers make one, and they promise that it is null or writable.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

/// An output whose type depends on the question asked.
pub type AnyOut = Out<u8>;

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result {
        if self.0.is_null() {
            return Err(Error::INVALID_VALUE);
        }
        // SAFETY: not null, so writable by the caller's promise.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl Out<c_char> {
    /// Writes as much of `text` as fits in the caller's `capacity`, and a terminator.
    pub fn set_text(self, text: &str, capacity: c_int) -> Result {
        let room = usize::try_from(capacity).ok().and_then(|capacity| capacity.checked_sub(1));
        let bytes = text.bytes().take(room.ok_or(Error::INVALID_VALUE)?).chain([0]);
        bytes.enumerate().try_for_each(|(i, byte)| Out(self.0.wrapping_add(i)).set(byte as c_char))
    }
}

impl AnyOut {
    pub fn cast<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// An input parameter. Only C callers make one, and they promise that it is null or readable.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    /// An element of the array, whose length the caller passed beside it.
    pub fn at(self, index: usize) -> Result<T> {
        if self.0.is_null() {
            return Err(Error::INVALID_VALUE);
        }
        // SAFETY: not null, so readable up to the stated length by the caller's promise.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }
}

/// A parameter that is read and then overwritten, under the promises of [`In`] and [`Out`].
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct InOut<T>(*mut T);

impl<T: Copy> InOut<T> {
    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }

    pub fn set(self, value: T) -> Result {
        Out(self.0).set(value)
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: u32,
    pub id: c_int,
}

/// The leading fields of `CUmemAllocationProp`; the rest change nothing here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AccessDescription {
    pub location: Location,
    pub flags: u32,
}

/// `CUdevResource`, for multiprocessors.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Resource {
    pub kind: u32,
    pub internal: [u32; 23],
    pub multiprocessors: u32,
    pub rest: [u32; 11],
}
