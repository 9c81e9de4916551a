//! Taking spans and freeing them.

use pinlane_driver::internal::{Attachment, Progress};
use pinlane_driver::{Error, ErrorKind, Fence, Result};
use pinlane_runtime::heap::{ALIGNMENT, Tier};

use super::bins::Bins;
use super::span::{Span, SpanId, State};
use super::stacks::Stacks;
use super::table::Table;
use crate::holder::Tag;

/// A request for one buffer.
#[derive(Clone, Copy)]
pub(crate) struct Take<'a> {
    /// A multiple of the alignment.
    pub bytes: usize,
    /// How many of those lie beyond the multiple of [`crate::ALIGNMENT`] that the statistics count.
    pub padding: u16,
    pub tag: &'a Tag,
}

impl<'a> Take<'a> {
    /// For a buffer of `bytes`, which is not 0.
    #[inline(always)]
    pub fn new(bytes: usize, tag: &'a Tag) -> Result<Self> {
        if bytes > isize::MAX as usize {
            return Err(too_large(bytes, 1));
        }
        let (counted, bytes) =
            (bytes.next_multiple_of(crate::ALIGNMENT), bytes.next_multiple_of(ALIGNMENT));
        Ok(Self { bytes, padding: (bytes - counted) as u16, tag })
    }
}

#[cold]
pub(crate) fn too_large(len: usize, size: usize) -> Error {
    let message = format!("cannot take {len} × {size} bytes: they exceed the address space");
    Error::new(ErrorKind::OutOfMemory, message)
}

#[derive(Default)]
pub(crate) struct Spans {
    pub(super) table: Table,
    stacks: Stacks,
    pub(super) merged: [Bins; Tier::ALL.len()],
    /// Each covers the work on every idle span of its tier, and that of earlier owners on the others.
    /// Only other streams and the card need wait for it.
    pub(super) fences: [Fence; Tier::ALL.len()],
    /// True whenever the tier's fence is open, so that a warm free need not set it.
    pub(super) may_have_idle: [bool; Tier::ALL.len()],
    pub(super) held_bytes: [usize; Tier::ALL.len()],
    /// By span, for the live ones that are tagged.
    pub(super) tags: Vec<Tag>,
    pub(super) live_bytes: usize,
    /// The part of that which is only padding.
    pub(super) padding_bytes: usize,
    pub(super) waiting_bytes: usize,
    pub(super) set_aside_bytes: usize,
    pub(super) live_buffers: usize,
}

/// Taking and freeing.
impl Spans {
    /// Hands out an idle span from the request's own tier.
    #[inline(always)]
    pub fn take(&mut self, take: Take<'_>) -> Option<u64> {
        match self.stacks.pop(&self.table, take.bytes) {
            Some(id) => Some(self.hand_out(id, take)),
            None => self.take_close_fit(take),
        }
    }

    /// The span of the buffer at `address`, if that is out.
    #[inline]
    pub fn live_at(&self, address: u64) -> Option<SpanId> {
        let (id, span) = self.table.at(address)?;
        matches!(span.state, State::Live { .. }).then_some(id)
    }

    /// Whether `address` lies in a buffer that is out.
    pub fn is_inside_live(&self, address: u64) -> bool {
        let mut live = self.table.iter().filter(|(_, it)| matches!(it.state, State::Live { .. }));
        live.any(|(_, span)| address.wrapping_sub(span.address) < span.bytes as u64)
    }

    /// Ends the buffer at `address` and makes its span idle behind the attached stream's open fence.
    /// Does nothing if the buffer is not out, or the stream has no such fence to give.
    #[inline(always)]
    pub fn free(&mut self, address: u64, attachment: &Attachment) -> Option<()> {
        let id = self.live_at(address)?;
        self.cover(id, attachment)?;
        let span = &mut self.table[id];
        self.live_buffers -= 1;
        self.live_bytes -= span.bytes;
        self.padding_bytes -= usize::from(span.padding);
        if let Some(pushed_out) = self.stacks.push(id, span) {
            self.merge_stack(pushed_out);
        }
        Some(())
    }

    /// Ends a buffer. Its span waits until [`Spans::make_idle`] or [`Spans::set_aside`].
    #[inline]
    pub fn begin_wait(&mut self, id: SpanId) {
        let span = &mut self.table[id];
        span.state = State::Waiting;
        self.live_buffers -= 1;
        self.live_bytes -= span.bytes;
        self.padding_bytes -= usize::from(span.padding);
        self.waiting_bytes += span.bytes;
    }

    #[inline]
    pub fn make_idle(&mut self, id: SpanId) {
        let span = &mut self.table[id];
        self.waiting_bytes -= span.bytes;
        self.may_have_idle[span.tier as usize] = true;
        if let Some(pushed_out) = self.stacks.push(id, span) {
            self.merge_stack(pushed_out);
        }
    }

    pub fn set_aside(&mut self, id: SpanId) {
        let span = &mut self.table[id];
        span.state = State::SetAside;
        self.waiting_bytes -= span.bytes;
        self.set_aside_bytes += span.bytes;
    }

    pub fn bytes_of(&self, id: SpanId) -> usize {
        self.table[id].bytes
    }

    /// The fence of the span's tier.
    #[inline]
    pub fn fence_mut(&mut self, id: SpanId) -> &mut Fence {
        &mut self.fences[self.table[id].tier as usize]
    }

    /// Whether the fence of the span's tier covers `fence`, which its stream's work comes after.
    pub fn covers(&self, id: SpanId, fence: &Fence) -> bool {
        let own = &self.fences[self.table[id].tier as usize];
        own.is(fence) || own.is_open() || fence.known_progress() == Progress::Passed
    }

    /// Puts the span's tier under the stream's open fence, unless the stream has none to give.
    #[inline(always)]
    pub fn cover(&mut self, id: SpanId, attachment: &Attachment) -> Option<()> {
        let tier = self.table[id].tier as usize;
        if !self.fences[tier].is_open() {
            (self.fences[tier], self.may_have_idle[tier]) = (attachment.deferred_fence()?, true);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn hand_out(&mut self, id: SpanId, Take { padding, tag, .. }: Take<'_>) -> u64 {
        let (span, is_tagged) = (&mut self.table[id], !matches!(tag, Tag::Unnamed));
        (span.state, span.padding) = (State::Live { is_tagged }, padding);
        self.padding_bytes += usize::from(padding);
        self.live_buffers += 1;
        self.live_bytes += span.bytes;
        let address = span.address;
        if is_tagged {
            self.tag(id, tag);
        }
        address
    }

    #[inline(never)]
    fn tag(&mut self, id: SpanId, tag: &Tag) {
        if self.tags.len() <= id.index() {
            self.tags.resize(id.index() + 1, Tag::Unnamed);
        }
        self.tags[id.index()] = *tag;
    }
}

/// Cutting and merging.
impl Spans {
    #[inline(never)]
    fn take_close_fit(&mut self, take @ Take { bytes, .. }: Take<'_>) -> Option<u64> {
        let tier = Tier::of(bytes);
        let fit = match tier {
            Tier::Small => self.merged[tier as usize].close_fit(&self.table, bytes),
            // A large buffer in the wrong place costs far more than the merging does. Low places leave
            // the upper end free for the largest.
            Tier::Large => {
                self.merge_stacked(tier);
                self.merged[tier as usize].low_fit(&self.table, bytes)
            }
        };
        let Some(id) = fit else {
            return self.merge_stacked(tier).then(|| self.take_close_fit(take))?;
        };
        self.cut(id, bytes);
        Some(self.hand_out(id, take))
    }

    /// Takes the lower end of a merged span out of the bins.
    #[inline(always)]
    fn cut(&mut self, id: SpanId, bytes: usize) {
        self.unlist(id);
        if let Some(rest) = self.split(id, bytes) {
            self.list(rest);
        }
    }

    /// Shortens a span to `kept` bytes, and returns what is left over, in the same state.
    #[inline(always)]
    pub(super) fn split(&mut self, id: SpanId, kept: usize) -> Option<SpanId> {
        let Span { address, bytes, tier, state, above, .. } = self.table[id];
        if bytes == kept {
            return None;
        }
        let (address, bytes, below) = (address + kept as u64, bytes - kept, Some(id));
        let rest = Span { address, bytes, tier, state, below, above, ..Span::default() };
        let rest = self.table.insert(rest);
        let lower = &mut self.table[id];
        (lower.bytes, lower.above) = (kept, Some(rest));
        if let Some(above) = above {
            self.table[above].below = Some(rest);
        }
        Some(rest)
    }

    /// Says whether any span of `tier` was on a stack.
    pub(super) fn merge_stacked(&mut self, tier: Tier) -> bool {
        self.stacks.take_all(tier).into_iter().map(|top| self.merge_stack(top)).count() > 0
    }

    #[inline(never)]
    fn merge_stack(&mut self, top: SpanId) {
        let mut next = Some(top);
        while let Some(id) = next {
            next = self.table[id].next;
            self.merge(id);
        }
    }

    #[inline(always)]
    pub(super) fn merge(&mut self, mut id: SpanId) {
        let span = &mut self.table[id];
        span.state = State::Merged;
        let (below, above) = (span.below, span.above);
        if let Some(above) = above.filter(|&above| self.table[above].state == State::Merged) {
            self.unlist(above);
            self.absorb(id, above);
        }
        if let Some(below) = below.filter(|&below| self.table[below].state == State::Merged) {
            self.unlist(below);
            self.absorb(below, id);
            id = below;
        }
        self.list(id);
    }

    #[inline(always)]
    fn absorb(&mut self, lower: SpanId, upper: SpanId) {
        let Span { bytes, above, .. } = self.table[upper];
        self.table.remove(upper);
        let merged = &mut self.table[lower];
        (merged.bytes, merged.above) = (merged.bytes + bytes, above);
        if let Some(above) = above {
            self.table[above].below = Some(lower);
        }
    }

    #[inline(always)]
    fn list(&mut self, id: SpanId) {
        self.merged[self.table[id].tier as usize].insert(&mut self.table, id);
    }

    #[inline(always)]
    pub(super) fn unlist(&mut self, id: SpanId) {
        self.merged[self.table[id].tier as usize].remove(&mut self.table, id);
    }
}
