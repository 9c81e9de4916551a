//! Cuts blocks into spans and merges them again: a close fit, behind a cache of exact sizes.
//!
//! A freed span first goes whole on a stack for its size, where the next take of that size finds it.
//! Spans are merged only when a take finds no room, or too many sizes have gathered.

mod bins;
mod blocks;

use std::mem;

use pinlane_driver::{ErrorKind, Fence};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::bins::Bins;
use crate::block::{Block, Tier};
use crate::holder::Tag;

/// More sizes than this are not a program's few favourites.
const MOST_CACHED_SIZES: usize = 128;

pub(crate) type SpanId = usize;
pub(crate) type BlockId = usize;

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
    /// Idle, and known only as the latest span.
    JustFreed,
    Cached {
        next: Option<SpanId>,
    },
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
    /// The latest span to be handed out or freed, which spares short-lived buffers both maps. If it is
    /// idle, it has yet to go on its stack.
    latest: Option<SpanId>,
    merged: Bins,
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
        if let Some(id) = self.latest
            && let span = &self.spans[id]
            && (span.state == State::JustFreed && span.bytes == take.bytes)
        {
            return Some(self.hand_out(id, take.tag));
        }
        self.take_cached(take)
    }

    fn take_cached(&mut self, take: Take<'_>) -> Option<u64> {
        self.stack_latest();
        if let Some(top) = self.cached.get_mut(&take.bytes)
            && let Some(id) = *top
            && let State::Cached { next } = self.spans[id].state
        {
            *top = next;
            return Some(self.hand_out(id, take.tag));
        }
        self.take_close_fit(take)
    }

    fn take_close_fit(&mut self, take: Take<'_>) -> Option<u64> {
        let close_fit = |this: &Self| this.merged.fitting(Tier::of(take.bytes), take.bytes).next();
        let id = close_fit(self).or_else(|| {
            self.merge_cached();
            close_fit(self)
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
        let latest = self.latest.filter(|&id| self.spans[id].address == address);
        latest
            .or_else(|| self.by_address.get(&address).copied())
            .filter(|&id| self.spans[id].state == State::Live)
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

    /// Ends a buffer and makes its span idle.
    #[inline(always)]
    pub fn free(&mut self, id: SpanId) {
        self.make_latest(id);
        let span = &mut self.spans[id];
        span.state = State::JustFreed;
        self.blocks[span.block].busy -= 1;
        self.live_buffers -= 1;
        self.live_bytes -= span.bytes;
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
        self.stack(id);
    }

    #[inline(always)]
    fn make_latest(&mut self, id: SpanId) {
        if self.latest != Some(id) {
            self.stack_latest();
            self.latest = Some(id);
        }
    }

    /// Leaves no span as the latest.
    #[inline]
    fn stack_latest(&mut self) {
        if let Some(id) = self.latest.take().filter(|&id| self.spans[id].state == State::JustFreed)
        {
            self.stack(id);
        }
    }

    fn stack(&mut self, id: SpanId) {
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

    #[inline(always)]
    fn hand_out(&mut self, id: SpanId, tag: &Tag) -> u64 {
        let span = &mut self.spans[id];
        (span.state, span.tag) = (State::Live, *tag);
        self.blocks[span.block].busy += 1;
        self.live_buffers += 1;
        self.live_bytes += span.bytes;
        let address = span.address;
        self.make_latest(id);
        address
    }
}

/// Cutting and merging.
impl Spans {
    fn fitting_in_any_tier(&self, bytes: usize) -> impl Iterator<Item = SpanId> {
        Tier::ALL.into_iter().flat_map(move |tier| self.merged.fitting(tier, bytes))
    }

    fn list_as_merged(&mut self, id: SpanId) {
        let span = &self.spans[id];
        self.merged.insert(id, self.blocks[span.block].block.tier, span.bytes);
    }

    /// Hands out the lower end of a merged span.
    fn cut(&mut self, id: SpanId, take: Take<'_>) -> u64 {
        self.merged.remove(id);
        if let Some(rest) = self.split(id, take.bytes) {
            self.list_as_merged(rest);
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
        self.stack_latest();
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
            self.merged.remove(above);
            self.absorb(id, above);
        }
        if let Some(below) = below {
            self.merged.remove(below);
            self.absorb(below, id);
            id = below;
        }
        self.list_as_merged(id);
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
