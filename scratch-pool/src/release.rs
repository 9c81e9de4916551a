//! Giving blocks back to the card, never before their fences have passed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pinlane_driver::internal::{Progress, janitor};
use pinlane_driver::{Fence, Result};

use crate::arena::{Arena, advance};
use crate::block::Block;
use crate::directory;
use crate::region::Region;

/// A fence that has just been recorded takes a moment to pass, even on an idle stream.
const GRACE: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);

impl Region {
    /// Releases `blocks` now if their fences have passed, and otherwise in the background.
    pub fn retire(self: &Arc<Self>, blocks: Vec<Block>) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        blocks.iter().for_each(|block| directory::remove(&block.memory));
        let pending = pending(blocks.iter().map(|block| block.fence.clone()));
        self.books.lock().leaving.extend(blocks);
        for fence in pending {
            let region = self.clone();
            // A block that cannot be released is counted as set aside.
            janitor::after(fence, move |_| drop(region.release_passed()));
        }
        self.release_passed()
    }

    /// Releases the leaving blocks whose fences are known to have passed.
    pub fn release_passed(&self) -> Result<()> {
        let _releasing = self.releasing.lock();
        let has_ended = |block: &mut Block| block.fence.known_progress() != Progress::Pending;
        let ended: Vec<_> = self.books.lock().leaving.extract_if(.., has_ended).collect();
        let mut outcome = Ok(());
        for Block { memory, fence, .. } in ended {
            let bytes = memory.bytes();
            // SAFETY: no buffer is out in the block, and its fence covers all work on it.
            let release = || unsafe { memory.release() };
            match (fence.known_progress() == Progress::Passed).then(release) {
                Some(Ok(())) => {
                    self.counters.releases.fetch_add(1, Relaxed);
                    self.books.lock().held_bytes -= bytes;
                }
                failed => {
                    self.books.lock().set_aside_bytes += bytes;
                    outcome = outcome.and(failed.unwrap_or(Ok(())));
                }
            }
        }
        outcome
    }

    pub fn leaving_fences(&self) -> Vec<Fence> {
        self.books.lock().leaving.iter().map(|block| block.fence.clone()).collect()
    }

    /// Retires unused blocks until `excess` bytes have gone, and counts them off it.
    pub fn trim(self: &Arc<Self>, excess: &mut usize) -> Result<()> {
        let turn = self.turn_at_the_limit();
        let mut blocks = Vec::new();
        for arena in self.arenas() {
            arena.drop_spare_fence();
            blocks.extend(arena.state.with(|state| {
                state.lost_bytes = 0;
                state.spans.remove_unused(|block| count_off(excess, block))
            }));
        }
        let retired = self.retire(blocks);
        drop(turn);
        allow_a_moment(self.leaving_fences());
        retired.and(self.release_passed())
    }

    /// Takes back what was freed across streams, as far as its work has ended.
    pub fn collect_waiting(&self) {
        let arenas = self.arenas();
        let fences = |arena: &Arc<Arena>| arena.state.with(|it| it.waiting.fences());
        allow_a_moment(arenas.iter().flat_map(fences));
        for arena in arenas {
            arena.collect_waiting();
        }
    }
}

impl Arena {
    /// Retires a closed arena's unused blocks, now and again as each of `fences` passes.
    pub fn drain_after(self: &Arc<Self>, fences: impl IntoIterator<Item = Fence>) {
        for fence in pending(fences) {
            let arena = self.clone();
            janitor::after(fence, move |_| arena.drain());
        }
        self.drain();
    }

    fn drain(&self) {
        self.drop_spare_fence();
        self.collect_waiting();
        let unused = self.state.with(|state| state.spans.remove_unused(|_| true));
        // There is nobody left to tell.
        let _ = self.region.retire(unused);
    }
}

/// Whether anything is left of `excess`, which then shrinks by the block.
pub(crate) fn count_off(excess: &mut usize, block: &Block) -> bool {
    std::mem::replace(excess, excess.saturating_sub(block.memory.bytes())) > 0
}

fn pending(fences: impl IntoIterator<Item = Fence>) -> Vec<Fence> {
    fences.into_iter().filter(|fence| advance(fence) == Progress::Pending).collect()
}

/// The fences that have yet to pass, and will without a call from the program.
pub(crate) fn worth_waiting_for(fences: impl IntoIterator<Item = Fence>) -> Vec<Fence> {
    pending(fences).into_iter().filter(|fence| !fence.is_held()).collect()
}

/// Blocks until one of `fences` ends, and removes those that have.
pub(crate) fn wait_for_any(fences: &mut Vec<Fence>) {
    let before = fences.len();
    while before > 0 && fences.len() == before {
        nap_and_poll(fences);
    }
}

fn allow_a_moment(fences: impl IntoIterator<Item = Fence>) {
    let (mut fences, start) = (worth_waiting_for(fences), Instant::now());
    while !fences.is_empty() && start.elapsed() < GRACE {
        nap_and_poll(&mut fences);
    }
}

fn nap_and_poll(fences: &mut Vec<Fence>) {
    std::thread::sleep(NAP);
    fences.retain(|fence| fence.poll() == Progress::Pending);
}
