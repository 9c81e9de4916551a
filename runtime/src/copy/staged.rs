//! Moving pageable memory through pinned pieces on several threads. The link is several times
//! faster than one core's `memcpy`, which is all that the driver uses.

use std::ops::RangeInclusive;

use pinlane_driver::internal::parallel;
use pinlane_driver::{RawStream, Result};

use super::batch::{Batch, SHARE};
use super::chunks::LARGEST_CHUNK;
use super::lender::{Lender, Loan};
use super::ring;
use super::transfer::{Direction, Transfer, wait};

const MIB: usize = 1 << 20;
/// Below this, waking threads costs more than they save.
pub(super) const WORTHWHILE: usize = 4 * MIB;
const PIECES: usize = 8;
pub(super) const LARGEST_PART: usize = 8 * MIB;
/// A smaller part spends more of the link's time on starting than on crossing.
const USUAL_LEAST_PART: usize = MIB;
/// An upload's first round of the ring is slow, since the pieces are in no cache yet.
const LARGEST_LONE_UPLOAD_PART: usize = 4 * MIB;

/// The size of a part, if the pieces fit in `room`.
fn part_bytes(bytes: usize, sizes: RangeInclusive<usize>, room: usize) -> Option<usize> {
    // The first and last parts overlap with nothing, so there should be several.
    let part = (bytes / 8).clamp(*sizes.start(), *sizes.end()).min(room / PIECES);
    (part >= LARGEST_CHUNK).then(|| 1 << part.ilog2())
}

/// [`copy`], unless the driver would do as well.
///
/// # Safety
///
/// As for [`Transfer::run`].
pub(super) unsafe fn copy_if_long(
    transfer: Transfer,
    lender: &impl Lender,
    stream: RawStream<'_>,
) -> Result<bool> {
    if transfer.bytes < WORTHWHILE {
        return Ok(false);
    }
    let threads = parallel::threads_for(transfer.bytes.max(8 * MIB), MIB);
    let batch = Batch::new(transfer.direction, [transfer.into()]);
    let most =
        if batch.direction == Direction::Up { LARGEST_LONE_UPLOAD_PART } else { LARGEST_PART };
    // SAFETY: the caller's promises.
    Ok(threads > 1 && unsafe { copy(&batch, (threads, USUAL_LEAST_PART..=most), lender, stream) }?)
}

/// [`copy`] for a program that makes one such copy after another, so that the helpers are awake and
/// the link is busy. An upload then gains nothing by starting early, and loses by each extra part.
///
/// # Safety
///
/// As for [`copy`].
pub(super) unsafe fn copy_in_a_series(
    batch: &Batch,
    lender: &impl Lender,
    stream: RawStream<'_>,
) -> Result<bool> {
    let least = if batch.direction == Direction::Up { LARGEST_PART } else { USUAL_LEAST_PART };
    let threads = parallel::threads_for(batch.bytes, SHARE);
    // SAFETY: the caller's promises.
    unsafe { copy(batch, (threads, least..=LARGEST_PART), lender, stream) }
}

/// Makes the copies, in stream order, if the lender can spare the pieces. On return the host memory
/// is the caller's again.
///
/// # Safety
///
/// As for [`Transfer::run`], for each array. The batch is not empty.
unsafe fn copy(
    batch: &Batch,
    (threads, part_sizes): (usize, RangeInclusive<usize>),
    lender: &impl Lender,
    stream: RawStream<'_>,
) -> Result<bool> {
    let Some(part) = part_bytes(batch.bytes, part_sizes, lender.most_bytes()) else {
        return Ok(false);
    };
    let context = stream.context()?;
    let _entered = context.enter()?;
    let stream = if stream.is_legacy() { RawStream::legacy_of(context) } else { stream };
    let staging_bytes = batch.bytes.min(PIECES * part);
    let Some(loan) = lender.lend(staging_bytes, stream)? else { return Ok(false) };
    let part = match loan.ranges().map(|range| range.len()).sum::<usize>() {
        lent if lent < staging_bytes => part.min(1 << (lent / PIECES).ilog2()),
        _ => part,
    };

    let pieces = loan.ranges().flat_map(|range| range.step_by(part)).take(PIECES);
    // SAFETY: the caller's promises, and the loan is repaid behind the stream.
    let outcome = unsafe { ring::copy(batch, stream, (threads, part), pieces) };
    if outcome.is_err() && batch.direction == Direction::Down {
        // Parts may still be queued, and the caller may free their source on return.
        let _ = wait(stream);
    }
    // SAFETY: only copies on this stream have used the memory.
    let repaid = unsafe { loan.repay(stream) };
    outcome.and(repaid).map(|()| true)
}

#[test]
fn a_copy_has_several_parts_whose_pieces_fit_in_the_room() {
    let part = |bytes, room| part_bytes(bytes, USUAL_LEAST_PART..=LARGEST_PART, room);
    assert_eq!(part_bytes(9 * MIB, LARGEST_PART..=LARGEST_PART, 64 * MIB), Some(8 * MIB));
    assert_eq!(part(640 * MIB, usize::MAX), Some(8 * MIB));
    assert_eq!(part(9 * MIB, 64 * MIB), Some(MIB));
    assert_eq!(part(640 * MIB, 4 * MIB), Some(MIB / 2));
    assert_eq!(part(640 * MIB, 3 * MIB), Some(MIB / 4));
    assert_eq!(part(640 * MIB, MIB), None);
}
