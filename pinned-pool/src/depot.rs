//! All of a pool's bookkeeping that threads share. It sits under one lock, which is taken before a
//! thread cache's and is never held across a driver call that can block.

use std::mem;

use pinlane_driver::internal::sync::{Owner, Visits};
use pinlane_driver::internal::{ContextId, Progress};
use pinlane_driver::{Error, Fence};

use crate::block::BlockRef;
use crate::config::Config;
use crate::poison;
use crate::region::Region;
use crate::shelves::Shelves;
use crate::size_class::{ALL_CLASSES, Class, LARGEST};
use crate::stats::Stats;
use crate::thread_cache::{MOST_WAITING, Tally, ThreadCache};
use crate::waiting::{Line, Origin, Waiting};

#[derive(Default)]
pub(crate) struct Depot {
    pub config: Config,
    shelves: Shelves,
    pub waiting: Waiting,
    caches: Visits<ThreadCache>,
    next_origin: Origin,
    /// The sum of the caches' allowances.
    allowed: usize,
    /// The ids of regions that have fallen idle and are not worth keeping.
    unwanted: Vec<usize>,
    /// Regions on their way back to the system, which happens outside the lock.
    pub retired: Vec<Region>,
    /// The bytes of those, and of the ones being released.
    leaving: usize,
    pub janitor_called: bool,
    /// A failure in the background, for the next trim to report.
    pub unreported: Option<Error>,
    tally: Tally,
    pub stats: Stats,
}

impl Depot {
    pub fn new(config: Config) -> Self {
        Self { config, ..Self::default() }
    }

    pub fn add_cache(&mut self, context: ContextId) -> Owner<ThreadCache> {
        self.next_origin += 1;
        let (origin, context) = (self.next_origin, Some(context));
        self.caches.add(ThreadCache { origin, context, ..Default::default() })
    }

    pub fn remove_cache(&mut self, cache: &Owner<ThreadCache>) {
        cache.with(|cache| self.drain(cache));
        self.caches.remove(cache);
    }

    /// Hands out an idle block, and gives `cache` more of its class for the next calls.
    pub fn take(
        &mut self,
        cache: &mut ThreadCache,
        context: ContextId,
        class: Class,
        asked: usize,
    ) -> Option<BlockRef> {
        let block = self.shelves.take(context, class, asked, 1).pop()?;
        self.tally.hits += 1;
        Some(self.hand_out(cache, block, asked))
    }

    /// Adds a region, and hands out its first block.
    pub fn take_new(&mut self, cache: &mut ThreadCache, region: Region, asked: usize) -> BlockRef {
        *self.gauge_for(region.is_pinned()) += region.bytes();
        self.stats.misses += 1;
        let block = self.shelves.add(region);
        self.hand_out(cache, block, asked)
    }

    fn hand_out(&mut self, cache: &mut ThreadCache, block: BlockRef, asked: usize) -> BlockRef {
        self.tally.hand_out(block, asked);
        let class = block.class();
        let mut more = 0;
        if class.is_cut_from_slabs() && self.shelves.idle_bytes() + self.allowed <= self.cache_cap()
        {
            more = class.per_thread() / 2;
        }
        while more > 0 {
            let blocks = self.shelves.take(block.context().id(), class, asked, more);
            more = if blocks.is_empty() { 0 } else { more - blocks.len() };
            cache.idle[class.index()].extend(blocks);
        }
        self.settle(cache);
        // So that the block can come back without another visit.
        self.allow(cache, if class == Class::NONE { 0 } else { block.bytes() });
        block
    }

    /// Takes back a buffer that `cache` had no room for.
    pub fn put(&mut self, cache: &mut ThreadCache, block: BlockRef, behind: Option<(Line, Fence)>) {
        let class = block.class();
        if let Some(idle) =
            cache.idle.get_mut(class.index()).filter(|idle| idle.len() >= class.per_thread())
        {
            let oldest = idle.len() - class.per_thread() / 2;
            idle.drain(..oldest).for_each(|block| self.shelve(block));
        }
        if cache.waiting.blocks() >= MOST_WAITING {
            cache.waiting.move_to(&mut self.waiting, ALL_CLASSES);
        }
        self.settle(cache);
        let bytes = block.bytes();
        // Small blocks come in runs, so ask for more than one's worth first.
        let stays = self.keeps(block)
            && (cache.room >= bytes
                || self.allow(cache, bytes.max(256 << 10))
                || self.allow(cache, bytes));
        match behind {
            None if stays => assert!(cache.put_idle(block)),
            Some((line, fence)) if stays => assert!(cache.put_behind(line, fence, block).is_ok()),
            None => {
                self.tally.take_back(block);
                self.shelve(block);
            }
            Some((line, fence)) => {
                // The line's earlier frees go first, to keep it in order.
                cache.waiting.move_to(&mut self.waiting, ALL_CLASSES);
                self.tally.start_waiting(block);
                self.waiting.push((line, cache.origin), fence, block);
                self.settle(cache);
            }
        }
    }

    /// Takes back a buffer whose fence could not be made. It is never handed out again.
    pub fn set_aside(&mut self, block: BlockRef) {
        self.tally.take_back(block);
        self.stats.set_aside_bytes += block.bytes();
    }

    /// Shelves the waiting blocks whose fences are known to have passed.
    pub fn harvest(&mut self) {
        let mut waiting = mem::take(&mut self.waiting);
        waiting.harvest(|block, progress| {
            self.tally.stop_waiting(block);
            match progress {
                Progress::Passed => self.shelve(block),
                _ => self.stats.set_aside_bytes += block.bytes(),
            }
        });
        self.waiting = waiting;
    }

    /// Fetches blocks of `class` from the threads' caches: those that wait, until it finds one idle.
    pub fn steal(&mut self, context: ContextId, class: Class) {
        let mut found = false;
        self.visit_caches(|depot, cache| {
            if found || cache.context != Some(context) {
                return;
            }
            match cache.idle[class.index()].pop() {
                Some(block) => {
                    found = true;
                    depot.shelve(block);
                }
                None => cache.waiting.move_to(&mut depot.waiting, class.bit()),
            }
            depot.settle(cache);
        });
    }

    /// Empties every thread's cache into the depot.
    pub fn drain_caches(&mut self) {
        self.visit_caches(Self::drain);
    }

    /// Retires what is not worth keeping, then the least recently used beyond the idle cap.
    pub fn enforce_cap(&mut self) {
        let cap = self.config.max_idle_bytes;
        // First take back only the allowances that hold nothing, then the blocks too.
        for step in [Self::revoke_room, Self::drain] {
            if self.allowed > 0 && self.shelves.idle_bytes() + self.allowed > cap {
                self.visit_caches(step);
            }
        }
        self.retire_down_to(cap);
        self.note_peaks();
    }

    /// Retires regions until at most `keep` bytes are shelved, or the rest share a slab with a
    /// buffer that is out.
    pub fn retire_down_to(&mut self, keep: usize) {
        while let Some(region) = self.next_to_retire(keep) {
            self.leaving += region.bytes();
            self.retired.push(region);
        }
    }

    /// Retires at least `bytes` if it can, counting those that are leaving already. Returns how
    /// many are leaving.
    pub fn retire(&mut self, bytes: usize) -> usize {
        let more = bytes.saturating_sub(self.leaving);
        self.retire_down_to(self.shelves.idle_bytes().saturating_sub(more));
        self.leaving
    }

    fn next_to_retire(&mut self, keep: usize) -> Option<Region> {
        while let Some(id) = self.unwanted.pop() {
            if let Some(region) = self.shelves.remove_if_unused(id) {
                return Some(region);
            }
        }
        (self.shelves.idle_bytes() > keep).then(|| self.shelves.remove_oldest())?
    }

    /// Books the end of a retired region.
    pub fn released(&mut self, bytes: usize, pinned: bool, succeeded: bool) {
        self.leaving -= bytes;
        match succeeded {
            true => *self.gauge_for(pinned) -= bytes,
            false => self.stats.set_aside_bytes += bytes,
        }
    }

    /// Whether some of the waiting blocks will have to go once their fences pass.
    pub fn awaits_surplus(&self) -> bool {
        let held = self.waiting.bytes() + self.shelves.idle_bytes() + self.allowed;
        self.waiting.blocks() > 0
            && (held > self.cache_cap() || self.waiting.classes() & Class::NONE.bit() != 0)
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
        self.drain_caches();
        let unwanted = self.shelves.unused().filter(|block| !self.keeps(block));
        self.unwanted = unwanted.map(|block| block.region()).collect();
    }

    pub fn snapshot(&mut self) -> Stats {
        self.visit_caches(Self::count);
        self.note_peaks();
        self.stats.clone()
    }

    fn keeps(&self, block: BlockRef) -> bool {
        let largest = self.config.max_buffer_bytes.min(LARGEST);
        block.class() <= Class::of(largest, largest)
    }

    /// What the caches and the shelves may hold together. Poisoning needs every free to come here.
    fn cache_cap(&self) -> usize {
        if self.config.debug { 0 } else { self.config.max_idle_bytes }
    }

    fn shelve(&mut self, block: BlockRef) {
        if self.config.debug {
            // SAFETY: only idle blocks are shelved, and this one is in nobody's list yet.
            unsafe { poison::apply(block) };
        }
        if self.shelves.put(block) && !self.keeps(block) {
            self.unwanted.push(block.region());
        }
    }

    fn visit_caches(&mut self, mut visit: impl FnMut(&mut Self, &mut ThreadCache)) {
        let mut caches = mem::take(&mut self.caches);
        caches.for_each(|cache| visit(self, cache));
        self.caches = caches;
    }

    fn drain(&mut self, cache: &mut ThreadCache) {
        cache.idle.iter_mut().flat_map(|idle| idle.drain(..)).for_each(|block| self.shelve(block));
        cache.waiting.move_to(&mut self.waiting, ALL_CLASSES);
        self.revoke_room(cache);
    }

    fn revoke_room(&mut self, cache: &mut ThreadCache) {
        cache.room = 0;
        self.settle(cache);
    }

    /// Brings the cache's allowance in line after blocks have moved. A thread that only takes would
    /// gather room without end, so that is bounded too.
    fn settle(&mut self, cache: &mut ThreadCache) {
        self.count(cache);
        cache.room = cache.room.min(self.cache_cap() / 4);
        let allowance = cache.held() + cache.room;
        self.allowed = self.allowed - cache.allowance + allowance;
        cache.allowance = allowance;
    }

    fn count(&mut self, cache: &mut ThreadCache) {
        self.tally.add(mem::take(&mut cache.tally));
        self.stats.set_aside_bytes +=
            cache.failed.drain(..).map(|block| block.bytes()).sum::<usize>();
    }

    fn allow(&mut self, cache: &mut ThreadCache, bytes: usize) -> bool {
        let fits = self.shelves.idle_bytes() + self.allowed + bytes <= self.cache_cap();
        if fits {
            self.allowed += bytes;
            cache.allowance += bytes;
            cache.room += bytes;
        }
        fits
    }

    fn gauge_for(&mut self, pinned: bool) -> &mut usize {
        if pinned { &mut self.stats.locked_bytes } else { &mut self.stats.pageable_bytes }
    }

    fn note_peaks(&mut self) {
        let stats = &mut self.stats;
        let total =
            (stats.locked_bytes + stats.pageable_bytes).saturating_sub(stats.set_aside_bytes);
        // Tallies arrive late and one by one, so for a moment a sum can be below zero or too high.
        let clamped = |sum: usize, most: usize| sum.cast_signed().max(0).cast_unsigned().min(most);
        let in_depot = self.shelves.idle_bytes() + self.leaving;
        stats.live_bytes = clamped(self.tally.live, total.saturating_sub(in_depot));
        stats.asked_bytes = clamped(self.tally.asked, stats.live_bytes);
        stats.waiting_bytes = clamped(self.tally.waiting, total - stats.live_bytes);
        stats.idle_bytes = (total - stats.live_bytes - stats.waiting_bytes)
            .saturating_sub(self.leaving)
            .min(self.shelves.idle_bytes() + self.allowed);
        stats.hits = self.tally.hits;
        stats.note_peaks();
    }
}
