//! Moving pageable memory through pinned pieces on several threads. The link is several times
//! faster than one core's `memcpy`, which is all that the driver uses.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinlane_driver::internal::{copy_bypassing_cache, parallel};
use pinlane_driver::{AsStream, Error, Fence, RawStream, Result, Stream};

use super::{Direction, Transfer, wait};
use crate::pool::{self, After};
use crate::{AtLimit, Config, PinnedPool};

const MIB: usize = 1 << 20;
/// Below this, starting threads costs more than they save.
const WORTHWHILE: usize = 8 * MIB;
/// These fill the link, and more only make the pieces smaller.
const MOST_THREADS: usize = 12;
const SMALLEST_PIECE: usize = MIB / 4;
const LARGEST_PIECE: usize = 2 * MIB;

/// Each thread has two pieces, to fill one while the other crosses the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    threads: usize,
    piece: usize,
}

impl Shape {
    fn choose(bytes: usize, threads: usize, config: &Config) -> Option<Self> {
        // The pieces must be a buffer that the pool keeps, and leave most of a limit to the program.
        let limit = config.limit_bytes.map_or(usize::MAX, |limit| limit / 4);
        let room: usize =
            1 << config.max_buffer_bytes.min(config.max_idle_bytes).min(limit).checked_ilog2()?;
        let threads = threads.min(room / (2 * SMALLEST_PIECE));
        // The first and last pieces overlap with nothing, so each thread should have several.
        let piece =
            (bytes / 8).min(room / 2).checked_div(threads)?.clamp(SMALLEST_PIECE, LARGEST_PIECE);
        (threads > 1).then_some(Self { threads, piece: 1 << piece.ilog2() })
    }

    fn bytes(self) -> usize {
        2 * self.threads * self.piece
    }
}

/// Makes the copy, in stream order, unless the driver would do as well. On return the host memory
/// is the caller's again.
///
/// # Safety
///
/// As for [`Transfer::run`].
pub(super) unsafe fn copy(
    transfer: Transfer,
    pool: &PinnedPool,
    stream: RawStream<'_>,
) -> Result<bool> {
    if transfer.bytes < WORTHWHILE {
        return Ok(false);
    }
    let threads =
        parallel::threads_for(transfer.bytes.max(2 * WORTHWHILE), 4 * MIB).min(MOST_THREADS);
    let Some(shape) = Shape::choose(transfer.bytes, threads, &pool.shared.config()) else {
        return Ok(false);
    };
    let context = stream.context()?;
    let _entered = context.enter()?;
    // The per-thread handle means something else on each helper, so they use a stream of ours.
    let bridge = stream.is_per_thread().then(|| Stream::new_in(context)).transpose()?;
    let route = match &bridge {
        Some(bridge) => Fence::after(&stream)?.order_before(bridge).map(|()| bridge.as_stream())?,
        None if stream.is_legacy() => RawStream::legacy_of(context),
        None => stream,
    };
    let Ok(staging) = pool.shared.alloc(shape.bytes(), Some(AtLimit::Fail)) else {
        return Ok(false);
    };

    let pipeline = Pipeline {
        transfer,
        piece: shape.piece,
        stream: route,
        next: 0.into(),
        failure: OnceLock::new(),
    };
    let workers = AtomicUsize::new(0);
    parallel::run(shape.threads, || {
        let pieces = staging.address() + workers.fetch_add(1, Relaxed) * 2 * shape.piece;
        // SAFETY: the caller's promises, and these two pieces are this thread's alone.
        let worked = context
            .enter()
            .and_then(|_entered| unsafe { pipeline.work([pieces, pieces + shape.piece]) });
        worked.unwrap_or_else(|error| drop(pipeline.failure.set(error)));
    });

    // SAFETY: the buffer is ours, and only copies on this stream have used it.
    let freed = unsafe { pool::free(staging, After::Stream(route)) };
    if bridge.is_some() {
        Fence::after(&route)
            .and_then(|done| done.order_before(&stream))
            .or_else(|_| wait(route))?;
    }
    pipeline.failure.into_inner().map_or(freed, Err).map(|()| true)
}

struct Pipeline<'a> {
    transfer: Transfer,
    piece: usize,
    stream: RawStream<'a>,
    next: AtomicUsize,
    failure: OnceLock<Error>,
}

impl Pipeline<'_> {
    fn draw(&self) -> Option<Transfer> {
        let offset = self.next.fetch_add(self.piece, Relaxed);
        let more = offset < self.transfer.bytes && self.failure.get().is_none();
        more.then(|| self.transfer.part(offset, self.piece))
    }

    /// Moves parts through the two `pieces` in turn until none is left.
    unsafe fn work(&self, pieces: [usize; 2]) -> Result<()> {
        let mut crossing: [Option<(Transfer, Fence)>; 2] = [None, None];
        for turn in [0, 1].into_iter().cycle() {
            let (piece, next) = (pieces[turn], self.draw());
            let up = self.transfer.direction == Direction::Up;
            if next.is_none() && (up || crossing.iter().all(Option::is_none)) {
                break;
            }
            // SAFETY: a part lies in the caller's ranges and is drawn once, and the CPU touches a
            // piece only after the fence of its last crossing has passed.
            unsafe {
                if let Some((part, crossed)) = crossing[turn].take() {
                    crossed.wait()?;
                    if !up {
                        copy_bypassing_cache(piece as *const u8, part.host as *mut u8, part.bytes);
                    }
                }
                if let Some(part) = next {
                    if up {
                        // Through the cache, where the card can read it from.
                        (piece as *mut u8)
                            .copy_from_nonoverlapping(part.host as *const u8, part.bytes);
                    }
                    Transfer { host: piece, ..part }.queue(self.stream)?;
                    crossing[turn] = Some((part, Fence::after(&self.stream)?));
                }
            }
        }
        Ok(())
    }
}

#[test]
fn staging_memory_is_bounded_by_what_the_pool_keeps_and_by_its_limit() {
    let shape = |bytes, threads, config| {
        Shape::choose(bytes, threads, &config).map(|s| (s.threads, s.piece))
    };
    assert_eq!(shape(640 * MIB, 16, Config::new()), Some((16, 2 * MIB)));
    assert_eq!(shape(8 * MIB, 4, Config::new()), Some((4, MIB / 4)));
    assert_eq!(shape(640 * MIB, 16, Config::new().limit_bytes(16 * MIB)), Some((8, MIB / 4)));
    assert_eq!(shape(640 * MIB, 3, Config::new().max_buffer_bytes(5 * MIB)), Some((3, MIB / 2)));
    assert_eq!(shape(640 * MIB, 16, Config::new().max_idle_bytes(0)), None);
    assert_eq!(shape(640 * MIB, 1, Config::new()), None);
}
