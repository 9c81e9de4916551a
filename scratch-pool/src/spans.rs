//! Cuts blocks into spans and merges them again: best fit, behind a cache of exact sizes.
//!
//! A freed span first goes whole on a stack for its size, where the next take of that size finds it.
//! Spans are merged only when a take finds no room, or too many sizes have gathered.

use std::collections::BTreeSet;
use std::mem;

use pinlane_driver::internal::DeviceMemory;
use pinlane_driver::{ErrorKind, Fence};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::Stats;
use crate::holder::{Tag, Tally};

/// More sizes than this are not a program's few favourites.
const MOST_CACHED_SIZES: usize = 128;

pub(crate) type SpanId = usize;
pub(crate) type BlockId = usize;

/// While there is room a block serves one tier, so that a small buffer does not tie a huge block down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Small,
    Medium,
    Large,
}

impl Tier {
    pub fn of(bytes: usize) -> Self {
        match bytes.div_ceil(1 << 20) {
            ..=1 => Self::Small,
            2..=32 => Self::Medium,
            _ => Self::Large,
        }
    }
}

/// One allocation from the driver.
pub(crate) struct Block {
    pub memory: DeviceMemory,
    pub tier: Tier,
    /// Covers the work on every idle span. Only other streams and the card need wait for it.
    pub fence: Fence,
}

/// A request for one buffer.
#[derive(Clone, Copy)]
pub(crate) struct Take<'a> {
    /// A multiple of the alignment.
    pub bytes: usize,
    pub tag: &'a Tag,
}

struct Placed {
    block: Block,
    /// Cutting and merging both keep the lower span, so this never changes.
    first: SpanId,
    /// Spans that are live, waiting or set aside.
    busy: usize,
}

struct Span {
    address: u64,
    bytes: usize,
    block: BlockId,
    state: State,
    below: Option<SpanId>,
    above: Option<SpanId>,
    tag: Tag,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Merged,
    Cached { next: Option<SpanId> },
    Live,
    Waiting,
    SetAside,
}

#[derive(Default)]
pub(crate) struct Spans {
    blocks: Slab<Placed>,
    spans: Slab<Span>,
    /// Every span that is not merged.
    by_address: FxHashMap<u64, SpanId>,
    /// The top of each size's stack.
    cached: FxHashMap<usize, Option<SpanId>>,
    merged: BTreeSet<(Tier, usize, SpanId)>,
    live_buffers: usize,
    live_bytes: usize,
    waiting_bytes: usize,
    set_aside_bytes: usize,
}

/// Taking and freeing.
impl Spans {
    /// Hands out an idle span from the request's own tier.
    #[inline]
    pub fn take(&mut self, take: Take<'_>) -> Option<u64> {
        if let Some(top) = self.cached.get_mut(&take.bytes)
            && let Some(id) = *top
            && let State::Cached { next } = self.spans[id].state
        {
            *top = next;
            return Some(self.hand_out(id, take.tag));
        }
        self.take_best_fit(take)
    }

    fn take_best_fit(&mut self, take: Take<'_>) -> Option<u64> {
        let best_fit = |this: &Self| this.fitting(Tier::of(take.bytes), take.bytes).next();
        let id = best_fit(self).or_else(|| {
            self.merge_cached();
            best_fit(self)
        })?;
        Some(self.cut(id, take))
    }

    /// Hands out an idle span of any tier, from a block whose fence `is_clear`.
    pub fn take_any(&mut self, take: Take<'_>, is_clear: impl Fn(&Fence) -> bool) -> Option<u64> {
        self.merge_cached();
        let id = self.fitting_in_any_tier(take.bytes).find(|&id| is_clear(self.fence_of(id)))?;
        Some(self.cut(id, take))
    }

    /// Hands out the lower end of a waiting span, and returns the rest, which goes on waiting.
    pub fn take_waiting(&mut self, id: SpanId, take: Take<'_>) -> (u64, Option<SpanId>) {
        let rest = self.split(id, take.bytes).inspect(|&rest| {
            self.by_address.insert(self.spans[rest].address, rest);
            self.blocks[self.spans[rest].block].busy += 1;
        });
        self.end_wait(id);
        (self.hand_out(id, take.tag), rest)
    }

    /// The span of the buffer at `address`, if that is out.
    #[inline]
    pub fn live_at(&self, address: u64) -> Option<SpanId> {
        self.by_address.get(&address).copied().filter(|&id| self.spans[id].state == State::Live)
    }

    /// What is wrong with freeing `address`, at which no buffer is out.
    pub fn diagnose(&self, address: u64) -> ErrorKind {
        let holds = |span: &&Span| address.wrapping_sub(span.address) < span.bytes as u64;
        let span = self.spans.iter().map(|(_, span)| span).find(holds);
        let could_have_been_out = address.is_multiple_of(crate::ALIGNMENT as u64);
        match span {
            Some(span) if span.address == address => ErrorKind::DoubleFree,
            Some(span) if span.state == State::Merged && could_have_been_out => {
                ErrorKind::DoubleFree
            }
            _ => ErrorKind::ForeignPointer,
        }
    }

    /// Ends a buffer. Its span waits until [`Spans::make_idle`] or [`Spans::set_aside`].
    #[inline]
    pub fn begin_wait(&mut self, id: SpanId) {
        let span = &mut self.spans[id];
        span.state = State::Waiting;
        self.live_buffers -= 1;
        self.live_bytes -= span.bytes;
        self.waiting_bytes += span.bytes;
    }

    #[inline]
    pub fn make_idle(&mut self, id: SpanId) {
        self.end_wait(id);
        if self.cached.len() >= MOST_CACHED_SIZES {
            self.merge_cached();
        }
        let span = &mut self.spans[id];
        span.state = State::Cached { next: self.cached.entry(span.bytes).or_default().replace(id) };
    }

    pub fn set_aside(&mut self, id: SpanId) {
        let span = &mut self.spans[id];
        span.state = State::SetAside;
        self.waiting_bytes -= span.bytes;
        self.set_aside_bytes += span.bytes;
    }

    pub fn bytes_of(&self, id: SpanId) -> usize {
        self.spans[id].bytes
    }

    /// The fence of the span's block.
    #[inline]
    pub fn fence_mut(&mut self, id: SpanId) -> &mut Fence {
        &mut self.blocks[self.spans[id].block].block.fence
    }

    fn fence_of(&self, id: SpanId) -> &Fence {
        &self.blocks[self.spans[id].block].block.fence
    }

    #[inline]
    fn end_wait(&mut self, id: SpanId) {
        let span = &self.spans[id];
        self.waiting_bytes -= span.bytes;
        self.blocks[span.block].busy -= 1;
    }

    #[inline]
    fn hand_out(&mut self, id: SpanId, tag: &Tag) -> u64 {
        let span = &mut self.spans[id];
        (span.state, span.tag) = (State::Live, *tag);
        self.blocks[span.block].busy += 1;
        self.live_buffers += 1;
        self.live_bytes += span.bytes;
        span.address
    }
}

/// Cutting and merging.
impl Spans {
    /// Merged spans with room for `bytes`, smallest first.
    fn fitting(&self, tier: Tier, bytes: usize) -> impl Iterator<Item = SpanId> {
        let larger = self.merged.range((tier, bytes, 0)..);
        larger.take_while(move |key| key.0 == tier).map(|key| key.2)
    }

    fn fitting_in_any_tier(&self, bytes: usize) -> impl Iterator<Item = SpanId> {
        let tiers = [Tier::Small, Tier::Medium, Tier::Large];
        tiers.into_iter().flat_map(move |tier| self.fitting(tier, bytes))
    }

    fn key(&self, id: SpanId) -> (Tier, usize, SpanId) {
        let span = &self.spans[id];
        (self.blocks[span.block].block.tier, span.bytes, id)
    }

    /// Hands out the lower end of a merged span.
    fn cut(&mut self, id: SpanId, take: Take<'_>) -> u64 {
        self.merged.remove(&self.key(id));
        if let Some(rest) = self.split(id, take.bytes) {
            self.merged.insert(self.key(rest));
        }
        self.by_address.insert(self.spans[id].address, id);
        self.hand_out(id, take.tag)
    }

    /// Shortens a span to `kept` bytes, and returns what is left over, in the same state.
    fn split(&mut self, id: SpanId, kept: usize) -> Option<SpanId> {
        let whole = self.spans.get(id).filter(|whole| whole.bytes > kept)?;
        let (address, bytes) = (whole.address + kept as u64, whole.bytes - kept);
        let rest = self.spans.insert(Span { address, bytes, below: Some(id), ..*whole });
        self.spans[id].bytes = kept;
        if let Some(above) = self.spans[id].above.replace(rest) {
            self.spans[above].below = Some(rest);
        }
        Some(rest)
    }

    fn merge_cached(&mut self) {
        let mut cached = mem::take(&mut self.cached);
        for (_, mut top) in cached.drain() {
            while let Some(id) = top
                && let State::Cached { next } = self.spans[id].state
            {
                top = next;
                self.merge(id);
            }
        }
        self.cached = cached;
    }

    fn merge(&mut self, mut id: SpanId) {
        let Span { address, below, above, .. } = self.spans[id];
        self.by_address.remove(&address);
        self.spans[id].state = State::Merged;
        let [below, above] =
            [below, above].map(|side| side.filter(|&id| self.spans[id].state == State::Merged));
        if let Some(above) = above {
            self.merged.remove(&self.key(above));
            self.absorb(id, above);
        }
        if let Some(below) = below {
            self.merged.remove(&self.key(below));
            self.absorb(below, id);
            id = below;
        }
        self.merged.insert(self.key(id));
    }

    fn absorb(&mut self, lower: SpanId, upper: SpanId) {
        let Span { bytes, above, .. } = self.spans.remove(upper);
        self.spans[lower].bytes += bytes;
        self.spans[lower].above = above;
        if let Some(above) = above {
            self.spans[above].below = Some(lower);
        }
    }
}

/// Whole blocks, and figures.
impl Spans {
    /// Adds a block and hands out its start, in one step so that no other thread gets in between.
    pub fn add_block(&mut self, block: Block, take: Take<'_>) -> u64 {
        let first = self.spans.insert(Span {
            address: block.memory.address(),
            bytes: block.memory.bytes(),
            block: self.blocks.vacant_key(),
            state: State::Merged,
            below: None,
            above: None,
            tag: Tag::Unnamed,
        });
        self.blocks.insert(Placed { block, first, busy: 0 });
        self.cut(first, take)
    }

    /// The blocks whose spans are all idle.
    pub fn unused_blocks(&self) -> impl Iterator<Item = (BlockId, &Block)> {
        let unused = self.blocks.iter().filter(|(_, placed)| placed.busy == 0);
        unused.map(|(id, placed)| (id, &placed.block))
    }

    /// Removes the unused blocks that `wanted` picks. It sees the largest first.
    pub fn remove_unused(&mut self, mut wanted: impl FnMut(&Block) -> bool) -> Vec<Block> {
        let mut unused: Vec<_> = self.unused_blocks().collect();
        unused.sort_by_key(|(_, block)| std::cmp::Reverse(block.memory.bytes()));
        let picked = unused.into_iter().filter(|(_, block)| wanted(block));
        let picked: Vec<_> = picked.map(|(id, _)| id).collect();
        picked.into_iter().map(|id| self.remove_block(id)).collect()
    }

    /// Removes an unused block.
    pub fn remove_block(&mut self, id: BlockId) -> Block {
        self.merge_cached();
        let first = self.blocks[id].first;
        self.merged.remove(&self.key(first));
        self.spans.remove(first);
        self.blocks.remove(id).block
    }

    /// The fences of the blocks that have room for `bytes`.
    pub fn fences_with_room(&mut self, bytes: usize) -> Vec<Fence> {
        self.merge_cached();
        let mut roomy: Vec<_> = self.fitting_in_any_tier(bytes).collect();
        roomy.sort_by_key(|&id| self.spans[id].block);
        roomy.dedup_by_key(|id| self.spans[*id].block);
        roomy.into_iter().map(|id| self.fence_of(id).clone()).collect()
    }

    /// The size of the blocks that `counts` picks.
    pub fn held_bytes(&self, counts: impl Fn(&Block) -> bool) -> usize {
        let blocks = self.blocks.iter().map(|(_, placed)| &placed.block);
        blocks.filter(|block| counts(block)).map(|block| block.memory.bytes()).sum()
    }

    pub fn add_to(&self, stats: &mut Stats) {
        let busy = self.live_bytes + self.waiting_bytes + self.set_aside_bytes;
        stats.live_buffers += self.live_buffers;
        stats.live_bytes += self.live_bytes;
        stats.waiting_bytes += self.waiting_bytes;
        stats.set_aside_bytes += self.set_aside_bytes;
        stats.idle_bytes += self.held_bytes(|_| true) - busy;
    }

    pub fn tally(&self, tally: &mut Tally) {
        for (_, span) in self.spans.iter().filter(|(_, span)| span.state == State::Live) {
            tally.add(&span.tag, span.bytes);
        }
    }
}
