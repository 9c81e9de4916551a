//! A pool's part in one context: its arenas, its limits and its figures.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use pinlane_driver::internal::sync::atomic::AtomicUsize;
use pinlane_driver::internal::sync::{Mutex, MutexGuard};
use pinlane_driver::internal::{Context, StreamId};
use pinlane_driver::{Error, ErrorKind};
use rustc_hash::FxHashMap;

use crate::arena::Arena;
use crate::block::Block;
use crate::holder::{self, Tally};
use crate::{Config, Stats};

pub(crate) struct Region {
    pub context: &'static Context,
    pub config: Config,
    pub counters: Counters,
    pub books: Mutex<Books>,
    /// Held by a take that looks for room where there may be none, so that it does not overlook a
    /// block that another such take is bringing. Never held while waiting for the GPU.
    pub supplying: Mutex<()>,
    /// Held while blocks go back to the driver, so that whoever gets it sees the room they left.
    pub releasing: Mutex<()>,
    closed: AtomicBool,
}

/// Apart from what warm calls read.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    /// Kept only under a limit on buffers.
    buffers_out: AtomicUsize,
    /// Those that no living arena has counted.
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub releases: AtomicU64,
    pub waits: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Books {
    by_stream: FxHashMap<Option<StreamId>, Weak<Arena>>,
    /// The keys of `by_stream`, the one visited longest ago first.
    rota: VecDeque<Option<StreamId>>,
    /// Blocks that go back to the card once their fences pass.
    pub leaving: Vec<Block>,
    pub held_bytes: usize,
    pub peak_held_bytes: usize,
    /// Whole blocks; arenas count their own spans.
    pub set_aside_bytes: usize,
}

impl Region {
    pub fn new(context: &'static Context, config: Config) -> Self {
        let (counters, books, supplying, releasing, closed) = Default::default();
        Self { context, config, counters, books, supplying, releasing, closed }
    }

    pub fn arena_of(self: &Arc<Self>, stream: Option<StreamId>) -> Arc<Arena> {
        let mut books = self.books.lock();
        books.by_stream.get(&stream).and_then(Weak::upgrade).unwrap_or_else(|| {
            let arena = Arc::new(Arena::new(self.clone(), stream));
            if books.by_stream.insert(stream, Arc::downgrade(&arena)).is_none() {
                books.rota.push_back(stream);
            }
            arena
        })
    }

    pub fn arenas(&self) -> Vec<Arc<Arena>> {
        self.next_arenas(usize::MAX)
    }

    /// Up to `most` arenas, and others at the next call.
    pub fn next_arenas(&self, most: usize) -> Vec<Arc<Arena>> {
        let books = &mut *self.books.lock();
        let mut arenas = Vec::new();
        for _ in 0..most.min(books.rota.len()) {
            let Some(stream) = books.rota.pop_front() else { break };
            match books.by_stream[&stream].upgrade() {
                Some(arena) => {
                    arenas.push(arena);
                    books.rota.push_back(stream);
                }
                None => drop(books.by_stream.remove(&stream)),
            }
        }
        arenas
    }

    /// Holds [`Region::supplying`] if there is a limit, for moving blocks about.
    pub fn turn_at_the_limit(&self) -> Option<MutexGuard<'_, ()>> {
        self.config.limit_bytes.map(|_| self.supplying.lock())
    }

    /// Counts one more buffer as out, unless that would pass the limit.
    #[inline]
    pub fn count_in(&self) -> bool {
        self.config.limit_buffers.is_none_or(|limit| {
            let one_more = |out| (out < limit).then_some(out + 1);
            self.counters.buffers_out.fetch_update(Relaxed, Relaxed, one_more).is_ok()
        })
    }

    #[inline]
    pub fn count_out(&self) {
        if self.config.limit_buffers.is_some() {
            self.counters.buffers_out.fetch_sub(1, Relaxed);
        }
    }

    /// Counts `bytes` as held, unless the total would pass `ceiling`.
    pub fn reserve(&self, bytes: usize, ceiling: usize) -> bool {
        let mut books = self.books.lock();
        let total = books.held_bytes.checked_add(bytes).filter(|&total| total <= ceiling);
        total.map(|total| books.held_bytes = total).is_some()
    }

    /// Gives every block back as soon as its buffers are freed and their work has ended.
    pub fn close(self: &Arc<Self>) {
        self.closed.store(true, Relaxed);
        for arena in self.arenas() {
            let fences = arena.state.with(|state| {
                state.close();
                state.waiting.fences()
            });
            arena.drain_after(fences);
        }
    }

    /// Whoever takes an arena's lock after [`Region::close`] has had it sees this true.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub fn add_to(&self, stats: &mut Stats) {
        let arenas = self.arenas();
        for arena in &arenas {
            arena.state.with(|state| state.spans.add_to(stats));
            stats.hits += arena.hits();
        }
        stats.hits += self.counters.hits.load(Relaxed);
        stats.misses += self.counters.misses.load(Relaxed);
        stats.releases += self.counters.releases.load(Relaxed);
        stats.waits += self.counters.waits.load(Relaxed);
        let books = self.books.lock();
        stats.waiting_bytes +=
            books.leaving.iter().map(|block| block.memory.bytes()).sum::<usize>();
        stats.set_aside_bytes += books.set_aside_bytes;
        stats.held_bytes += books.held_bytes;
        stats.peak_held_bytes += books.peak_held_bytes;
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.add_to(&mut stats);
        stats
    }

    pub fn tally(&self, tally: &mut Tally) {
        for arena in self.arenas() {
            arena.state.with(|state| state.spans.tally(tally));
        }
    }

    pub fn list_holders(&self) -> String {
        let mut tally = Tally::default();
        self.tally(&mut tally);
        holder::listed(&tally.into_holders())
    }

    #[cold]
    pub fn too_many_buffers(&self) -> Error {
        let message = format!(
            "cannot take another scratch buffer on {}: the limit of {} out at once has been \
             reached ({}); look for a leak, or raise the limit",
            self.context.card(),
            self.config.limit_buffers.unwrap_or_default(),
            self.list_holders(),
        );
        Error::new(ErrorKind::Limit, message)
    }
}
