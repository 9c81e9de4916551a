//! Adding and removing whole blocks, and counting what is in them.

use pinlane_driver::Fence;

use super::{BlockId, Placed, Span, Spans, State, Take};
use crate::Stats;
use crate::block::Block;
use crate::holder::{Tag, Tally};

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
        self.list_as_merged(first);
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
        self.merged.remove(first);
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
