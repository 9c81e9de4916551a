//! Lending a pool's memory to staged copies.

use std::ops::Range;

use pinlane_driver::internal::Progress;
use pinlane_driver::internal::wait::{self, Again};
use pinlane_driver::{Fence, RawStream, Result};
use pinlane_runtime::copy::{Lender, Loan};

use crate::block::BlockRef;
use crate::pool::{self, After, AtShortage};
use crate::{Config, PinnedPool};

/// While the pool has this much waiting, or its share of a limit, a copy waits for some of it to come
/// back, or for its stream, before it pins more pieces.
const MOST_AHEAD: usize = 256 << 20;

pub(crate) struct Staging<'a>(pub &'a PinnedPool);

struct Buffer {
    block: BlockRef,
    bytes: usize,
}

/// The pieces must be a buffer that the pool keeps, and leave most of a limit to the program.
fn room(config: &Config) -> usize {
    config.max_buffer_bytes.min(config.max_idle_bytes).min(share_of_limit(config))
}

fn share_of_limit(config: &Config) -> usize {
    config.limit_bytes.map_or(usize::MAX, |limit| limit / 4)
}

impl Lender for Staging<'_> {
    fn most_bytes(&self) -> usize {
        room(&self.0.shared.config())
    }

    /// An upload that fits in its ring waits for nothing, so a loop of them behind a long kernel must
    /// be kept from pinning without end.
    fn lend(&self, bytes: usize, stream: RawStream<'_>) -> Result<Option<impl Loan>> {
        let take = |at_shortage| self.0.shared.alloc(bytes, at_shortage).ok();
        let mut block = take(AtShortage::OnlyIdle);
        if block.is_none() {
            let left = share_of_limit(&self.0.shared.config()).saturating_sub(bytes);
            if self.0.stats()?.waiting_bytes >= MOST_AHEAD.min(left.max(1)) {
                // Waiting for the whole stream would leave the link idle until the next part is filled.
                let queued = Fence::after(&stream)?;
                block = wait::until(|| match take(AtShortage::OnlyIdle) {
                    None if queued.poll() == Progress::Pending => Err(Again::Soon),
                    found => Ok(found),
                });
            }
            block = block.or_else(|| take(AtShortage::GiveUp));
        }
        Ok(block.map(|block| Buffer { block, bytes }))
    }
}

// SAFETY: the buffer is live until it is repaid, and is then freed behind the stream.
unsafe impl Loan for Buffer {
    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(self.block.address()..self.block.address() + self.bytes)
    }

    unsafe fn repay(self, stream: RawStream<'_>) -> Result<()> {
        // SAFETY: the buffer is ours, and the caller vouches for the work on it.
        unsafe { pool::free(self.block, After::Stream(stream)) }
    }
}

#[test]
fn staging_memory_is_bounded_by_what_the_pool_keeps_and_by_its_limit() {
    const MIB: usize = 1 << 20;
    assert_eq!(room(&Config::new()), 64 * MIB);
    assert_eq!(room(&Config::new().limit_bytes(16 * MIB)), 4 * MIB);
    assert_eq!(room(&Config::new().max_buffer_bytes(3 * MIB)), 3 * MIB);
    assert_eq!(room(&Config::new().max_idle_bytes(MIB)), MIB);
}
