//! Memory straight from the driver, for the other end of a copy.

use std::ptr;

use crate::context::Owner;
use crate::sys::{self, CUmemorytype, CUpointer_attribute};
use crate::{Stream, check, output};

/// Device memory from `cuMemAlloc`. Dropping it waits for its card.
#[derive(Debug)]
pub struct DeviceBuffer {
    address: u64,
    len: usize,
    owner: Owner,
}

impl DeviceBuffer {
    /// `len` zero bytes in the current context. It waits for the legacy stream.
    #[track_caller]
    pub fn new(len: usize) -> Self {
        Self::filled(len, 0)
    }

    /// As [`new`](Self::new), with every byte set to `value`.
    #[track_caller]
    pub fn filled(len: usize, value: u8) -> Self {
        // SAFETY: `initialised` waits for the fill.
        Self::initialised(len, |stream, address| unsafe { stream.memset(address, value, len) })
    }

    /// As [`new`](Self::new), with a copy of `bytes`.
    #[track_caller]
    pub fn with_contents(bytes: &[u8]) -> Self {
        let (from, len) = (bytes.as_ptr(), bytes.len());
        // SAFETY: `initialised` waits for the copy.
        Self::initialised(len, |stream, address| unsafe { stream.upload(address, from, len) })
    }

    #[track_caller]
    fn initialised(len: usize, fill: impl FnOnce(&Stream, u64)) -> Self {
        let (owner, stream) = (Owner::current(), Stream::legacy());
        // SAFETY: the call writes its output.
        let address = unsafe { output(|out| sys::cuMemAlloc_v2(out, len)) };
        fill(&stream, address);
        stream.synchronize();
        Self { address, len, owner }
    }

    /// Its device address.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its bytes, as [`read_device`] gets them, from any thread.
    #[track_caller]
    pub fn read(&self) -> Vec<u8> {
        self.owner.enter(|| read_device(self.address, self.len))
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours.
        self.owner.free(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// Reads device memory through the current context's legacy stream. That does not wait for
/// non-blocking streams: synchronise those first.
#[track_caller]
pub fn read_device(address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0u8; len];
    // SAFETY: the destination has room, and the driver checks the source.
    check(unsafe { sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, len) });
    bytes
}

/// Pinned memory from `cuMemHostAlloc`. Dropping it waits for every card.
#[derive(Debug)]
pub struct HostBuffer {
    address: usize,
    len: usize,
    owner: Owner,
}

impl HostBuffer {
    /// `len` bytes of `value`, pinned in the current context.
    #[track_caller]
    pub fn filled(len: usize, value: u8) -> Self {
        let (owner, flags) = (Owner::current(), sys::CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: the call writes its output.
        let address = unsafe { output(|out| sys::cuMemHostAlloc(out, len, flags)) } as usize;
        let mut buffer = Self { address, len, owner };
        buffer.fill(value);
        buffer
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// Sets every byte now, whatever is queued.
    pub fn fill(&mut self, value: u8) {
        // SAFETY: the memory is ours.
        unsafe { self.as_ptr().write_bytes(value, self.len) };
    }

    /// Its bytes now, whatever is queued.
    pub fn read(&self) -> Vec<u8> {
        // SAFETY: the memory is ours, and was filled at the start.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) }.to_vec()
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours.
        self.owner.free(|| unsafe { sys::cuMemFreeHost(self.as_ptr().cast()) });
    }
}

/// Whether the driver knows this byte as pinned host memory, of any kind. Needs no context.
#[track_caller]
pub fn is_pinned<T: ?Sized>(address: *const T) -> bool {
    let address = address.cast::<u8>() as u64;
    let (mut which, mut kind) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
    let mut out = ptr::from_mut(&mut kind).cast();
    // SAFETY: one attribute, whose output has the right type. The address is only looked up.
    unsafe {
        check(sys::cuInit(0));
        check(sys::cuPointerGetAttributes(1, &mut which, &mut out, address));
    }
    kind == CUmemorytype::CU_MEMORYTYPE_HOST as u32
}
