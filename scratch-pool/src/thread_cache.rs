//! Each thread's guesses at which arena serves a stream or an address, so that a warm call takes no
//! shared lock. The arena checks every guess.

use std::cell::RefCell;
use std::hash::Hash;
use std::sync::Arc;

use pinlane_driver::RawStream;
use pinlane_driver::internal::sync::thread_local;
use rustc_hash::FxHashMap;

use crate::arena::Arena;

/// Blocks are whole pages of 2 MiB.
const PAGE_SHIFT: u32 = 21;
const MOST_STREAMS: usize = 1 << 12;
const MOST_PAGES: usize = 1 << 17;

#[derive(Default)]
struct Guesses {
    /// By the pool's number and the stream's handle.
    streams: FxHashMap<(u64, usize), Arc<Arena>>,
    pages: FxHashMap<u64, Arc<Arena>>,
}

thread_local! {
    static GUESSES: RefCell<Guesses> = RefCell::default();
}

/// Does nothing on a thread that is ending.
#[inline]
fn with<R>(visit: impl FnOnce(&mut Guesses) -> Option<R>) -> Option<R> {
    GUESSES.try_with(|guesses| visit(&mut guesses.borrow_mut())).ok()?
}

#[inline]
pub(crate) fn with_arena_of<R>(
    pool: u64,
    stream: RawStream<'_>,
    visit: impl FnOnce(&Arc<Arena>) -> Option<R>,
) -> Option<R> {
    with(|guesses| visit(guesses.streams.get(&(pool, stream.handle().addr()))?))
}

#[inline]
pub(crate) fn with_owner_of<R>(
    address: u64,
    visit: impl FnOnce(&Arc<Arena>) -> Option<R>,
) -> Option<R> {
    with(|guesses| {
        let owner = guesses.pages.get(&(address >> PAGE_SHIFT))?;
        // Its addresses may have been given out again.
        (!owner.context.is_known_gone()).then(|| visit(owner))?
    })
}

pub(crate) fn note_arena_of(pool: u64, stream: RawStream<'_>, arena: &Arc<Arena>) {
    with(|guesses| note(&mut guesses.streams, MOST_STREAMS, (pool, stream.handle().addr()), arena));
}

pub(crate) fn note_owner_of(address: u64, arena: &Arc<Arena>) {
    with(|guesses| note(&mut guesses.pages, MOST_PAGES, address >> PAGE_SHIFT, arena));
}

fn note<K: Hash + Eq>(
    map: &mut FxHashMap<K, Arc<Arena>>,
    most: usize,
    key: K,
    arena: &Arc<Arena>,
) -> Option<Arc<Arena>> {
    // Stale guesses keep empty arenas alive, so those of pools that have gone are not left to pile up.
    if map.len() == map.capacity() && !map.contains_key(&key) {
        map.retain(|_, arena| !arena.region.is_closed());
    }
    if map.len() >= most {
        map.clear();
    }
    map.insert(key, arena.clone())
}
