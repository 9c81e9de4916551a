//! The ring of pinned pieces that a staged copy goes through.
//!
//! Each transfer costs the link about 10 µs, so the copy crosses it in large *parts*. All threads
//! fill or empty one part together, a *chunk* at a time, so that the link starts early even so.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};
use pinlane_driver::internal::copy_bypassing_cache;
use pinlane_driver::{Error, Fence, RawStream, Result};

use super::{Direction, Transfer};

/// A part is a whole number of these.
pub(super) const CHUNK: usize = 256 << 10;

/// The card reads slowly what is still in a core's own cache. In an upload this long the threads get
/// ahead of it, and then writing through the cache is the faster way.
const LONG_UPLOAD: usize = 128 << 20;

pub(super) struct Ring<'a> {
    transfer: Transfer,
    stream: RawStream<'a>,
    part_bytes: usize,
    pieces: Vec<Piece>,
    next_chunk: AtomicUsize,
    failure: OnceLock<Error>,
}

struct Piece {
    address: usize,
    turn: Mutex<Turn>,
    turned: Condvar,
}

/// What a piece is being used for.
struct Turn {
    /// Where its part starts in the copy.
    start: usize,
    /// The threads may touch the piece once this has passed.
    crossed: Fence,
    /// How much of the part they have copied.
    copied: usize,
}

impl<'a> Ring<'a> {
    /// Sets a copy up. A download starts at once.
    ///
    /// # Safety
    ///
    /// As for [`Transfer::run`], for the life of the ring. Each piece must be `part_bytes` of
    /// pinned memory that stays the ring's until the stream has got past the copy.
    pub unsafe fn new(
        transfer: Transfer,
        stream: RawStream<'a>,
        part_bytes: usize,
        pieces: impl Iterator<Item = usize>,
    ) -> Self {
        let (next_chunk, failure) = Default::default();
        let mut ring = Self { transfer, stream, part_bytes, pieces: vec![], next_chunk, failure };
        for (start, address) in (0..).step_by(part_bytes).zip(pieces) {
            let crossed = match transfer.direction {
                Direction::Up => Fence::passed(),
                Direction::Down => ring.cross(start, address).unwrap_or_else(Fence::failed),
            };
            let turn = Turn { start, crossed, copied: 0 }.into();
            ring.pieces.push(Piece { address, turn, turned: Condvar::new() });
        }
        ring
    }

    /// Copies chunks until none is left, or some thread has failed. Any number of threads may.
    pub fn work(&self) {
        while let offset = self.next_chunk.fetch_add(CHUNK, Relaxed)
            && offset < self.transfer.bytes
            && !self.has_failed()
        {
            self.copy_chunk(offset).unwrap_or_else(|error| self.fail(error));
        }
    }

    /// Ends the copy for every thread.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        for piece in &self.pieces {
            let _nobody_is_about_to_wait = piece.turn.lock();
            piece.turned.notify_all();
        }
    }

    fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// How the copy has ended.
    pub fn outcome(self) -> Result<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    fn copy_chunk(&self, offset: usize) -> Result<()> {
        let piece = &self.pieces[offset / self.part_bytes % self.pieces.len()];
        let start = offset - offset % self.part_bytes;
        let mut turn = piece.turn.lock();
        piece.turned.wait_while(&mut turn, |turn| turn.start != start && !self.has_failed());
        if turn.start != start {
            return Ok(());
        }
        let crossed = turn.crossed.clone();
        drop(turn);
        crossed.wait()?;

        let chunk = self.transfer.part(offset, CHUNK);
        let (host, staged) = (chunk.host as *mut u8, (piece.address + offset - start) as *mut u8);
        // SAFETY: the chunk lies in the ranges that `new` was promised, and is drawn once. The
        // piece's last crossing has ended, and its next waits for this chunk to be counted.
        unsafe {
            match self.transfer.direction {
                Direction::Up if self.transfer.bytes >= LONG_UPLOAD => {
                    staged.copy_from_nonoverlapping(host, chunk.bytes)
                }
                Direction::Up => copy_bypassing_cache(host, staged, chunk.bytes),
                Direction::Down => copy_bypassing_cache(staged, host, chunk.bytes),
            }
        }

        let mut turn = piece.turn.lock();
        turn.copied += chunk.bytes;
        let ends_part = turn.copied == self.transfer.part(start, self.part_bytes).bytes;
        drop(turn);
        if ends_part { self.turn_over(piece, start) } else { Ok(()) }
    }

    /// Gives the piece to its next part, when the threads have done with the one at `start`.
    fn turn_over(&self, piece: &Piece, start: usize) -> Result<()> {
        let next = start + self.pieces.len() * self.part_bytes;
        let crossed = match self.transfer.direction {
            Direction::Up => self.cross(start, piece.address)?,
            Direction::Down => self.cross(next, piece.address)?,
        };
        *piece.turn.lock() = Turn { start: next, crossed, copied: 0 };
        piece.turned.notify_all();
        Ok(())
    }

    /// Queues the part at `start`, if the copy is that long, between the card and `piece`.
    fn cross(&self, start: usize, piece: usize) -> Result<Fence> {
        if start >= self.transfer.bytes {
            return Ok(Fence::passed());
        }
        let part = Transfer { host: piece, ..self.transfer.part(start, self.part_bytes) };
        // SAFETY: the promises to `new`; no thread touches the piece until the fence has passed.
        unsafe { part.queue(self.stream) }?;
        Fence::after(&self.stream)
    }
}
