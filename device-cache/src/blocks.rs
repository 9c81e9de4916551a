//! Device memory for tables. A large table has a block of its own and small ones share; a block
//! goes back to the card as soon as it is empty.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use pinlane_driver::internal::sync::Mutex;
use pinlane_driver::internal::{Context, DeviceMemory, Progress, janitor};
use pinlane_driver::{Fence, Result};
use range_alloc::RangeAllocator;

use crate::ALIGNMENT;
use crate::stats::Stats;

/// Half of the least that the driver hands out: any larger, and two would not fit in a block.
const LARGEST_SHARING: usize = 1 << 20;

/// One table's device memory. It must go back through [`Blocks::free_after`].
#[must_use]
pub(crate) struct Room {
    bytes: usize,
    place: Place,
}

enum Place {
    Own(DeviceMemory),
    Shared { block: u64, offset: usize, address: u64 },
}

impl Room {
    pub fn address(&self) -> u64 {
        match &self.place {
            Place::Own(memory) => memory.address(),
            Place::Shared { address, .. } => *address,
        }
    }
}

#[derive(Default)]
pub(crate) struct Blocks(Mutex<State>);

#[derive(Default)]
struct State {
    /// By serial number, since addresses come back after a reset. The oldest fill first.
    shared: BTreeMap<u64, SharedBlock>,
    next_serial: u64,
    /// Fences that a capture kept open. The janitor never seals, so we try again.
    held_fences: Vec<Fence>,
    held_bytes: usize,
    peak_held_bytes: usize,
    waiting_bytes: usize,
    set_aside_bytes: usize,
}

struct SharedBlock {
    memory: DeviceMemory,
    ranges: RangeAllocator<usize>,
}

impl State {
    fn cut(&mut self, context: &Context, bytes: usize) -> Option<Room> {
        let mut blocks =
            self.shared.iter_mut().filter(|b| b.1.memory.context().id() == context.id());
        blocks.find_map(|(&block, shared)| {
            let offset =
                shared.ranges.allocate_range(bytes.next_multiple_of(ALIGNMENT)).ok()?.start;
            let address = shared.memory.address() + offset as u64;
            Some(Room { bytes, place: Place::Shared { block, offset, address } })
        })
    }

    fn hold_open(&mut self, fences: impl IntoIterator<Item = Fence>) {
        for fence in fences {
            if fence.is_open() && !self.held_fences.iter().any(|held| held.is(&fence)) {
                self.held_fences.push(fence);
            }
        }
    }

    /// Takes a room back, and returns the block that this leaves empty.
    fn vacate(&mut self, room: Room) -> Option<DeviceMemory> {
        match room.place {
            Place::Own(memory) => Some(memory),
            Place::Shared { block, offset, .. } => {
                let ranges = &mut self.shared.get_mut(&block)?.ranges;
                ranges.free_range(offset..offset + room.bytes.next_multiple_of(ALIGNMENT));
                ranges.is_empty().then(|| Some(self.shared.remove(&block)?.memory))?
            }
        }
    }
}

impl Blocks {
    /// Room for a table that is not empty.
    pub fn alloc(&self, context: &'static Context, bytes: usize) -> Result<Room> {
        let shares = bytes <= LARGEST_SHARING;
        if shares && let Some(room) = self.0.lock().cut(context, bytes) {
            return Ok(room);
        }
        let memory = DeviceMemory::new(context, if shares { 2 * LARGEST_SHARING } else { bytes })?;
        let mut state = self.0.lock();
        state.held_bytes += memory.bytes();
        state.peak_held_bytes = state.peak_held_bytes.max(state.held_bytes);
        if !shares {
            return Ok(Room { bytes, place: Place::Own(memory) });
        }
        // Threads that missed together have each fetched a block, and one may do for all.
        if let Some(room) = state.cut(context, bytes) {
            drop(state);
            self.release(memory);
            return Ok(room);
        }
        let (serial, ranges) = (state.next_serial, RangeAllocator::new(0..memory.bytes()));
        state.next_serial += 1;
        state.shared.insert(serial, SharedBlock { memory, ranges });
        Ok(state.cut(context, bytes).expect("a new block has room for any table that shares"))
    }

    /// Frees `room` in the background once all `fences` have passed, and never if one fails.
    pub fn free_after(self: &Arc<Self>, room: Room, fences: Vec<Fence>) {
        self.seal_held_fences();
        fences.iter().for_each(Fence::seal);
        let mut state = self.0.lock();
        state.waiting_bytes += room.bytes;
        state.hold_open(fences.iter().cloned());
        drop(state);

        let blocks = self.clone();
        janitor::after(Fence::all(fences), move |progress| {
            let bytes = room.bytes;
            if progress == Progress::Passed {
                let emptied = blocks.0.lock().vacate(room);
                emptied.into_iter().for_each(|memory| blocks.release(memory));
            } else {
                blocks.0.lock().set_aside_bytes += bytes;
            }
            // Last, so that whoever sees nothing waiting finds the memory on the card.
            blocks.0.lock().waiting_bytes -= bytes;
        });
    }

    pub fn seal_held_fences(&self) {
        let fences = mem::take(&mut self.0.lock().held_fences);
        fences.iter().for_each(Fence::seal);
        self.0.lock().hold_open(fences);
    }

    fn release(&self, memory: DeviceMemory) {
        let bytes = memory.bytes();
        // SAFETY: no table is in the block, and the fences of those that were have passed.
        match unsafe { memory.release() } {
            Ok(()) => self.0.lock().held_bytes -= bytes,
            Err(_) => self.0.lock().set_aside_bytes += bytes,
        }
    }

    pub fn has_waiting(&self) -> bool {
        self.0.lock().waiting_bytes > 0
    }

    pub fn add_to(&self, stats: &mut Stats) {
        let state = self.0.lock();
        stats.held_bytes = state.held_bytes;
        stats.peak_held_bytes = state.peak_held_bytes;
        stats.waiting_bytes = state.waiting_bytes;
        stats.set_aside_bytes = state.set_aside_bytes;
    }
}
