//! Giving memory back, and making room when there is none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pinlane_driver::internal::janitor;
use pinlane_driver::{Error, ErrorKind, Fence, Result};

use super::Shared;
use crate::depot::Depot;
use crate::size_class::ALL_CLASSES;
use crate::stats::size;
use crate::waiting::{self, Line};
use crate::{AtLimit, poison};

/// Nobody tells a waiter that a fence has passed or that a warm free was made, so it looks.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// However short a wait, idle memory gets this long to go: a take that does not wait would get it.
const TIME_TO_UNPIN: Duration = Duration::from_secs(1);

pub(super) fn is_shortage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Limit | ErrorKind::OutOfMemory)
}

impl Shared {
    /// Changes the depot, restores the idle cap, and has the janitor unpin what that retires.
    pub(super) fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut Depot) -> R) -> R {
        let mut depot = self.depot.lock();
        let result = change(&mut depot);
        depot.enforce_cap();
        let call = !depot.retired.is_empty() && !std::mem::replace(&mut depot.janitor_called, true);
        drop(depot);
        if call {
            let pool = self.clone();
            janitor::after(Fence::passed(), move |_| {
                pool.depot.lock().janitor_called = false;
                pool.release_retired();
            });
        }
        result
    }

    /// Has the janitor fetch the waiting blocks that the pool will not keep, since no later call
    /// may come for them.
    pub(super) fn watch_surplus(self: &Arc<Self>, may_fence_everything: bool) {
        let mut depot = self.depot.lock();
        let newest = if depot.awaits_surplus() { depot.waiting.newest() } else { Vec::new() };
        drop(depot);
        for (line, fence, is_new) in newest {
            if may_fence_everything || matches!(line, Line::Stream(_)) {
                fence.seal();
            }
            if is_new {
                let pool = self.clone();
                janitor::after(fence, move |_| pool.update(Depot::harvest));
            }
        }
    }

    /// Brings every block that is not in use to the depot's shelves.
    pub(super) fn gather(self: &Arc<Self>) {
        self.depot.lock().drain_caches();
        waiting::poll(|| {
            self.update(|depot| {
                depot.harvest();
                depot.waiting.ends(ALL_CLASSES)
            })
        });
    }

    /// Unpins the retired regions. On return none that was retired before the call is left.
    pub(super) fn release_retired(&self) {
        let _releasing = self.releasing.lock();
        let retired = std::mem::take(&mut self.depot.lock().retired);
        for region in retired {
            let (bytes, pinned) = (region.bytes(), region.is_pinned());
            // SAFETY: only a region whose blocks are all idle is retired, and it is in no list now.
            let (written, released) = unsafe {
                let written: Vec<_> =
                    region.blocks().iter().filter_map(|block| poison::check(block).err()).collect();
                (written, region.release(self))
            };
            let mut depot = self.depot.lock();
            depot.released(bytes, pinned, released.is_ok());
            depot.stats.writes_after_free += written.len() as u64;
            let failed = released.err().map(|cause| {
                cause.reworded(format_args!("cannot unpin {}, now set aside: {cause}", size(bytes)))
            });
            depot.unreported = depot.unreported.take().or(failed).or(written.into_iter().next());
        }
    }

    /// Tries `pin` until it succeeds, reclaiming from every pool of the budget in between. `pin`
    /// needs `preferred` bytes, or `least` when told that this is the last resort.
    pub(crate) fn make_room<T>(
        &self,
        [preferred, least]: [usize; 2],
        at_limit: AtLimit,
        mut pin: impl FnMut(bool) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = |last_resort| match pin(last_resort) {
            Err(error) if is_shortage(&error) => Err(error),
            settled => Ok(settled),
        };
        let fits_at_all = |bytes| self.budget.limit_bytes().is_none_or(|limit| bytes <= limit);
        let (start, mut nap) = (Instant::now(), SHORTEST_NAP);
        let mut last_resort = !fits_at_all(preferred);
        let mut gathered = false;
        loop {
            let shortage = match attempt(last_resort) {
                Ok(settled) => return settled,
                Err(shortage) if !fits_at_all(least) => return Err(shortage),
                Err(shortage) => shortage,
            };
            let pools = self.budget.pools();
            if !std::mem::replace(&mut gathered, true) {
                pools.iter().for_each(|pool| pool.gather());
                continue;
            }
            let bytes = if last_resort { least } else { preferred };
            let needed = || match shortage.kind() {
                ErrorKind::Limit => self.budget.shortfall(bytes),
                _ => bytes,
            };
            let leaving = pools.iter().fold(0, |leaving, pool| {
                leaving + pool.update(|depot| depot.retire(needed().saturating_sub(leaving)))
            });
            // Unpinning can block for as long as a kernel runs, so one who waits with a time-out
            // leaves it to the janitor.
            let patience = match at_limit {
                AtLimit::Wait(patience) if leaving > 0 => Some(patience.max(TIME_TO_UNPIN)),
                AtLimit::Wait(patience) => Some(patience),
                _ => None,
            };
            if leaving > 0 && patience.is_none() {
                pools.iter().for_each(|pool| pool.release_retired());
            } else if leaving == 0 && needed() == 0 {
                // Another thread has just made the room.
            } else if leaving == 0 && !last_resort {
                last_resort = true;
            } else if let Some(patience) = patience {
                let Some(left) = patience.checked_sub(start.elapsed()) else {
                    let message = format!("after waiting {patience:?}, {shortage}");
                    return Err(Error::new(ErrorKind::Timeout, message));
                };
                std::thread::sleep(nap.min(left));
                nap = LONGEST_NAP.min(nap * 2);
                // Recording a fence would wait for the unpinning that is under way.
                (gathered, last_resort) = (leaving > 0, !fits_at_all(preferred));
            } else {
                return Err(shortage);
            }
        }
    }

    /// Puts the pool's figures into a failure to pin `bytes`.
    pub(crate) fn explain(&self, cause: Error, bytes: usize) -> Error {
        let advice = match cause.kind() {
            ErrorKind::Limit | ErrorKind::Timeout => "; raise the limit or free buffers",
            ErrorKind::OutOfMemory => "; host pinning failed, so free buffers or host memory",
            _ => "",
        };
        let stats = self.stats();
        cause.reworded(format_args!(
            "cannot page-lock {} of host memory: {cause}, with {} live, {} waiting, {} idle and {} \
             registered in this pool{advice}",
            size(bytes),
            size(stats.live_bytes),
            size(stats.waiting_bytes),
            size(stats.idle_bytes),
            size(stats.registered_bytes),
        ))
    }
}
