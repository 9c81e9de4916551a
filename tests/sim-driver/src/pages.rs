//! The operating system's memory, which stands in for both the cards' and the pinned kind.

use std::ffi::{c_int, c_void};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use crate::abi::Address;
use crate::status::{Error, Result, require};

/// # Safety
/// With `MAP_FIXED`, whatever is at `address` is lost.
unsafe fn mmap(address: Address, len: usize, protection: c_int, flags: c_int) -> Result<Address> {
    let flags = flags | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: the caller answers for a fixed address; any other mapping is new.
    let start = unsafe { libc::mmap(address as *mut c_void, len, protection, flags, -1, 0) };
    require(start != libc::MAP_FAILED, Error::OUT_OF_MEMORY).map(|()| start as Address)
}

pub fn map_private(len: usize) -> Result<Address> {
    // SAFETY: not at a fixed address.
    unsafe { mmap(0, len, PROT_READ | PROT_WRITE, MAP_PRIVATE) }
}

/// Memory that a forked child shares, and that [`alias`] can show at a second address.
pub fn map_shared(len: usize) -> Result<Address> {
    // SAFETY: not at a fixed address.
    unsafe { mmap(0, len, PROT_READ | PROT_WRITE, MAP_SHARED) }
}

/// Shared memory, on a 2 MiB boundary from that size on, as `cuMemHostAlloc` gives it.
pub fn map_pinned(len: usize) -> Result<Address> {
    const HUGE_PAGE: usize = 2 << 20;
    if len < HUGE_PAGE {
        return map_shared(len);
    }
    let whole = len.checked_next_multiple_of(4096).ok_or(Error::OUT_OF_MEMORY)?;
    let start = reserve(whole, HUGE_PAGE, 0)?;
    // SAFETY: the addresses have just been reserved.
    unsafe { mmap(start, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED) }
}

/// Addresses with nothing behind them, at `hint` if that is free and aligned.
pub fn reserve(len: usize, alignment: usize, hint: Address) -> Result<Address> {
    let padded = len.checked_add(alignment).ok_or(Error::OUT_OF_MEMORY)?;
    // SAFETY: not at a fixed address.
    let mapped = unsafe { mmap(hint, padded, PROT_NONE, MAP_PRIVATE) }?;
    let start = mapped.next_multiple_of(alignment);
    // SAFETY: both ends belong to the mapping just made.
    unsafe {
        unmap(mapped, start - mapped);
        unmap(start + len, mapped + padded - (start + len));
    }
    Ok(start)
}

/// # Safety
/// The range must be the driver's own, and out of use.
pub unsafe fn unmap(start: Address, len: usize) {
    // SAFETY: the caller's promise. An empty range is refused, which is harmless.
    unsafe { libc::munmap(start as *mut c_void, len) };
}

/// Shows the shared memory at `source` at `target` too, with no access yet.
///
/// # Safety
/// The target range must be reserved and otherwise unused.
pub unsafe fn alias(source: Address, target: Address, len: usize) -> Result {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: an old length of 0 leaves the source in place; the caller answers for the target.
    let start = unsafe { libc::mremap(source as *mut c_void, 0, len, flags, target) };
    require(start != libc::MAP_FAILED, Error::OUT_OF_MEMORY)?;
    // SAFETY: the mapping just made.
    unsafe { protect(target, len, false) }
}

/// Undoes [`alias`], and keeps the addresses reserved.
///
/// # Safety
/// As for [`unmap`].
pub unsafe fn vacate(start: Address, len: usize) {
    // SAFETY: the caller's promise. Should it fail, the old pages merely stay.
    let _ = unsafe { mmap(start, len, PROT_NONE, MAP_PRIVATE | MAP_FIXED) };
}

/// # Safety
/// The range must be the driver's own.
pub unsafe fn protect(start: Address, len: usize, accessible: bool) -> Result {
    let protection = if accessible { PROT_READ | PROT_WRITE } else { PROT_NONE };
    // SAFETY: the caller's promise.
    let status = unsafe { libc::mprotect(start as *mut c_void, len, protection) };
    require(status == 0, Error::OPERATING_SYSTEM)
}

/// Fresh device memory holds rubbish. Spoiling only its start keeps large allocations lazy.
///
/// # Safety
/// The range must be writable, and not handed out yet.
pub unsafe fn spoil(start: Address, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { (start as *mut u8).write_bytes(0xCD, len.min(64 << 10)) };
}

pub fn is_mapped(start: Address, len: usize) -> bool {
    // SAFETY: `sysconf` has no preconditions, and an asynchronous `msync` only looks the range up.
    unsafe {
        let offset = start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::msync((start - offset) as *mut c_void, len + offset, libc::MS_ASYNC) == 0
    }
}
