//! A pool's regions, and the idle blocks in them that no thread keeps.

use std::collections::{BTreeMap, BTreeSet};

use pinlane_driver::internal::{ContextId, HOST_ALIGNMENT};
use rustc_hash::FxHashMap;

use crate::block::BlockRef;
use crate::region::Region;
use crate::size_class::Class;

struct Shelf {
    region: Region,
    idle: Vec<BlockRef>,
    /// Its key in `unused`, while every block is idle.
    unused_since: Option<u64>,
}

/// Context, class, block size and id of a region.
type Key = (ContextId, Class, usize, usize);

fn key(block: BlockRef) -> Key {
    (block.context().id(), block.class(), block.bytes(), block.region())
}

#[derive(Default)]
pub(crate) struct Shelves {
    by_id: FxHashMap<usize, Shelf>,
    /// The regions that have an idle block to give.
    stocked: BTreeSet<Key>,
    /// The ids of the regions that could be released, least recently used first.
    unused: BTreeMap<u64, usize>,
    clock: u64,
    idle_bytes: usize,
}

impl Shelves {
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    /// Adds a region, and returns its first block. The others are idle.
    pub fn add(&mut self, region: Region) -> BlockRef {
        let (first, rest) = region.blocks().split_first().expect("a region has a block");
        self.by_id.insert(first.region(), Shelf { region, idle: Vec::new(), unused_since: None });
        rest.iter().rev().for_each(|block| _ = self.put(block));
        first
    }

    /// Shelves an idle block, and says whether its whole region is idle now.
    pub fn put(&mut self, block: BlockRef) -> bool {
        let shelf = self.by_id.get_mut(&block.region()).expect("a block keeps its region");
        if shelf.idle.is_empty() && !block.pageable.get() {
            self.stocked.insert(key(block));
        }
        shelf.idle.push(block);
        self.idle_bytes += block.bytes();
        let unused = shelf.idle.len() == shelf.region.blocks().len();
        if unused {
            self.clock += 1;
            shelf.unused_since = Some(self.clock);
            self.unused.insert(self.clock, block.region());
        }
        unused
    }

    /// Takes up to `most` idle blocks from one region, for buffers of `bytes`. Always choosing the
    /// lowest id lets the other regions fall idle.
    pub fn take(
        &mut self,
        context: ContextId,
        class: Class,
        bytes: usize,
        most: usize,
    ) -> Vec<BlockRef> {
        let largest = if class == Class::NONE { bytes + HOST_ALIGNMENT - 1 } else { class.bytes() };
        let fitting = (context, class, bytes, 0)..=(context, class, largest, usize::MAX);
        let Some(&found @ (_, _, block_bytes, id)) = self.stocked.range(fitting).next() else {
            return Vec::new();
        };
        let shelf = self.by_id.get_mut(&id).expect("a stocked region exists");
        let taken = shelf.idle.split_off(shelf.idle.len().saturating_sub(most));
        self.idle_bytes -= taken.len() * block_bytes;
        if shelf.idle.is_empty() {
            self.stocked.remove(&found);
        }
        if let Some(since) = shelf.unused_since.take() {
            self.unused.remove(&since);
        }
        taken
    }

    /// Removes the region with this `id`, if it is there and wholly idle.
    pub fn remove_if_unused(&mut self, id: usize) -> Option<Region> {
        self.unused.remove(&self.by_id.get(&id)?.unused_since?);
        let Shelf { region, idle, .. } = self.by_id.remove(&id)?;
        self.stocked.remove(&key(idle[0]));
        self.idle_bytes -= region.bytes();
        Some(region)
    }

    /// Removes the wholly idle region that has been so the longest.
    pub fn remove_oldest(&mut self) -> Option<Region> {
        self.remove_if_unused(*self.unused.first_key_value()?.1)
    }

    /// The first block of each wholly idle region.
    pub fn unused(&self) -> impl Iterator<Item = BlockRef> {
        self.unused.values().map(|id| &self.by_id[id].region.blocks()[0])
    }
}
