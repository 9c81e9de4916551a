//! The debug setting: idle blocks are filled with a pattern, and a change to it is reported.

use pinlane_driver::{Error, ErrorKind, Result};

use crate::block::BlockRef;
use crate::stats::size;

const POISON: u8 = 0xDB;

/// # Safety
///
/// The block must be idle, and the caller's alone.
pub(crate) unsafe fn apply(block: BlockRef) {
    // Some kinds of memory vanish with their context.
    if !block.poisoned.get() && block.context().is_alive().unwrap_or(false) {
        // SAFETY: the block is mapped, and nobody else uses it.
        unsafe { (block.address() as *mut u8).write_bytes(POISON, block.bytes()) };
        block.poisoned.set(true);
    }
}

/// Fails if the block was poisoned and has been written since.
///
/// # Safety
///
/// As for [`apply`].
pub(crate) unsafe fn check(block: BlockRef) -> Result<()> {
    if !block.poisoned.get() {
        return Ok(());
    }
    block.poisoned.set(false);
    if !block.context().is_alive().unwrap_or(false) {
        return Ok(());
    }
    // SAFETY: the block is mapped, and nobody else uses it.
    let bytes = unsafe { std::slice::from_raw_parts(block.address() as *const u8, block.bytes()) };
    let Some(first) = bytes.iter().position(|&byte| byte != POISON) else { return Ok(()) };
    let last = bytes.iter().rposition(|&byte| byte != POISON).unwrap_or(first);
    Err(Error::new(
        ErrorKind::WriteAfterFree,
        format_args!(
            "the pinned buffer at {:#x} (up to {}) was written after it was freed, \
             between bytes {first} and {last}",
            block.address(),
            size(block.bytes()),
        ),
    ))
}
