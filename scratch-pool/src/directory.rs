//! Which arena owns each block, over all pools. It is also what keeps an arena with blocks alive.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use pinlane_driver::internal::DeviceMemory;

use crate::arena::Arena;

/// Each block's start, end and owner.
static BLOCKS: RwLock<BTreeMap<u64, (u64, Arc<Arena>)>> = RwLock::new(BTreeMap::new());

pub(crate) fn insert(memory: &DeviceMemory, owner: &Arc<Arena>) {
    let entry = (memory.address() + memory.bytes() as u64, owner.clone());
    let _dropped_outside_the_lock = BLOCKS.write().insert(memory.address(), entry);
}

pub(crate) fn remove(memory: &DeviceMemory) {
    let mut blocks = BLOCKS.write();
    // Memory that went with its context may have passed its address on to a newer block.
    let is_listed = blocks
        .get(&memory.address())
        .is_some_and(|(_, owner)| owner.context.id() == memory.context().id());
    let _dropped_outside_the_lock = is_listed.then(|| blocks.remove(&memory.address()));
    drop(blocks);
}

pub(crate) fn owner_of(address: u64) -> Option<Arc<Arena>> {
    let blocks = BLOCKS.read();
    let (_, (end, owner)) = blocks.range(..=address).next_back()?;
    (address < *end).then(|| owner.clone())
}
