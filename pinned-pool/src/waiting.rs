//! Freed blocks whose fences have not been seen to pass. Nothing here calls the driver.

use std::collections::VecDeque;

use pinlane_driver::Fence;
use pinlane_driver::internal::{Progress, StreamId};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::block::BlockRef;
use crate::size_class::Classes;

/// Work that ends in order: of one thread's fences on a line, a later one covers the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Line {
    Stream(StreamId),
    Everything,
    Graphs,
    /// The block with this id waits for a mixture of its own.
    Alone(usize),
}

/// The thread cache that the frees went through.
pub(crate) type Origin = u64;

struct Batch {
    fence: Fence,
    blocks: SmallVec<[BlockRef; 2]>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    /// Every class that has been in it since it was last empty.
    classes: Classes,
    /// The janitor has been given the newest fence.
    watched: bool,
}

/// One queue per line, so that a stalled stream holds back only its own blocks.
#[derive(Default)]
pub(crate) struct Waiting {
    queues: FxHashMap<(Line, Origin), Queue>,
    blocks: usize,
    bytes: usize,
}

/// The two fences worth asking about in one queue.
pub(crate) struct Ends {
    oldest: Option<Fence>,
    newest: Fence,
}

impl Waiting {
    pub fn blocks(&self) -> usize {
        self.blocks
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn classes(&self) -> Classes {
        self.queues.values().fold(0, |classes, queue| classes | queue.classes)
    }

    /// Adds `block` to the line's newest batch, if that batch's fence is still open.
    #[inline(always)]
    pub fn join(&mut self, key: (Line, Origin), block: BlockRef) -> bool {
        let Some(queue) = self.queues.get_mut(&key) else { return false };
        let Some(batch) = queue.batches.back_mut().filter(|batch| batch.fence.is_open()) else {
            return false;
        };
        batch.blocks.push(block);
        queue.classes |= block.class().bit();
        self.blocks += 1;
        self.bytes += block.bytes();
        true
    }

    /// Starts a batch. `fence` must have been made after every earlier free on the line.
    pub fn push(&mut self, key: (Line, Origin), fence: Fence, block: BlockRef) {
        let queue = self.queues.entry(key).or_default();
        match queue.batches.back_mut().filter(|batch| batch.fence.is(&fence)) {
            Some(batch) => batch.blocks.push(block),
            None => {
                queue.batches.push_back(Batch { fence, blocks: smallvec![block] });
                queue.watched = false;
            }
        }
        queue.classes |= block.class().bit();
        self.blocks += 1;
        self.bytes += block.bytes();
    }

    /// Moves the queues that hold any of `classes` behind those of `other`.
    pub fn move_to(&mut self, other: &mut Self, classes: Classes) {
        for (key, mut queue) in self.queues.extract_if(|_, queue| queue.classes & classes != 0) {
            for block in queue.batches.iter().flat_map(|batch| &batch.blocks) {
                (self.blocks, other.blocks) = (self.blocks - 1, other.blocks + 1);
                (self.bytes, other.bytes) =
                    (self.bytes - block.bytes(), other.bytes + block.bytes());
            }
            let target = other.queues.entry(key).or_default();
            target.batches.append(&mut queue.batches);
            target.classes |= queue.classes;
            target.watched = false;
        }
    }

    /// The fences to poll, outside the lock, for blocks of `classes`.
    pub fn ends(&self, classes: Classes) -> SmallVec<[Ends; 2]> {
        let wanted = self.queues.values().filter(|queue| queue.classes & classes != 0);
        wanted
            .filter_map(|Queue { batches, .. }| {
                let oldest = (batches.len() > 1).then(|| batches[0].fence.clone());
                Some(Ends { oldest, newest: batches.back()?.fence.clone() })
            })
            .collect()
    }

    /// Each line's newest fence, and whether this is the first time that it is asked for.
    pub fn newest(&mut self) -> Vec<(Line, Fence, bool)> {
        let newest = self.queues.iter_mut().filter_map(|(&(line, _), queue)| {
            let is_new = !std::mem::replace(&mut queue.watched, true);
            Some((line, queue.batches.back()?.fence.clone(), is_new))
        });
        newest.collect()
    }

    /// Takes out the blocks whose fences are known to have passed or failed.
    pub fn harvest(&mut self, mut take: impl FnMut(BlockRef, Progress)) {
        self.queues.retain(|_, Queue { batches, .. }| {
            let newest =
                batches.back().map_or(Progress::Pending, |last| last.fence.known_progress());
            while let Some(oldest) = batches.front() {
                let progress = match oldest.fence.known_progress() {
                    Progress::Pending if newest == Progress::Passed => newest,
                    Progress::Pending => break,
                    ended => ended,
                };
                for block in batches.pop_front().into_iter().flat_map(|batch| batch.blocks) {
                    self.blocks -= 1;
                    self.bytes -= block.bytes();
                    take(block, progress);
                }
            }
            !batches.is_empty()
        });
    }
}

/// Polls fences for as long as blocks come back. `harvest` takes the queues' lock, harvests them
/// and returns their ends, so that the driver is called outside the lock.
pub(crate) fn poll(mut harvest: impl FnMut() -> SmallVec<[Ends; 2]>) {
    let mut ends = harvest();
    // When the newest has passed, one question has answered for the whole queue.
    let mut any_ended = false;
    for Ends { newest, .. } in &ends {
        newest.seal();
        any_ended |= newest.poll() != Progress::Pending;
    }
    loop {
        let behind = ends.iter().filter(|ends| ends.newest.known_progress() != Progress::Passed);
        for oldest in behind.filter_map(|ends| ends.oldest.as_ref()) {
            any_ended |= oldest.poll() != Progress::Pending;
        }
        if !std::mem::take(&mut any_ended) {
            return;
        }
        ends = harvest();
    }
}
