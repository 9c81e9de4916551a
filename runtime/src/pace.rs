//! Backpressure: a thread that runs ahead of the GPU waits for the memory that it has freed, as it
//! would have in CUDA's own free.

use std::time::{Duration, Instant};

use pinlane_driver::internal::Haste;
use pinlane_driver::internal::sync::{Mutex, now};
use pinlane_driver::internal::wait::{self, Again, Look};

use crate::retire::Backlog;
use crate::stall::Stalls;

const USUAL_BYTES: usize = 512 << 20;
/// One for the CPU to fill, one in the queue and one on the card.
const USUAL_BUFFERS: usize = 3;
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// Holds one pool's takes back while too much of its memory waits.
#[derive(Default)]
pub struct Pacer(Mutex<State>);

#[derive(Default)]
struct State {
    stalls: Stalls,
    /// How often the patience has doubled since the last progress.
    doublings: u32,
    deadline: Option<Instant>,
    paced: u64,
    paced_time: Duration,
}

impl Pacer {
    /// Less than this never makes a take wait, under the setting `bound`.
    pub fn least_allowance(bound: Option<usize>) -> usize {
        bound.unwrap_or(USUAL_BYTES).max(1)
    }

    /// Waits until `look` finds memory for a take of `bytes`, or the pool may grow by it. Each look
    /// also says what still waits.
    ///
    /// The GPU may be waiting for the caller. So after a time without progress the pool may grow all
    /// the same, and both that time and the allowance double. Behind a fence that hides progress
    /// a slow card looks the same, so the allowance grows more slowly: at first by its first size, and
    /// then as the root of the time.
    pub fn hold_back<T>(
        &self,
        bound: Option<usize>,
        bytes: usize,
        mut look: impl FnMut(Haste) -> (Option<T>, Backlog),
    ) -> Option<T> {
        let mut step = |haste, was_waiting| {
            let (found, backlog) = look(haste);
            let buffer = bytes.max(backlog.bytes / backlog.pieces.max(1));
            let usual = USUAL_BYTES.max(buffer.saturating_mul(USUAL_BUFFERS));
            let mut state = self.0.lock();
            if state.stalls.note(&backlog, was_waiting) {
                (state.doublings, state.deadline) = (0, None);
            }
            match found {
                None => state.admit(&backlog, bound.unwrap_or(usual)).map(|()| None),
                found => Ok(found),
            }
        };
        step(Haste::Soon, false).unwrap_or_else(|_| {
            let start = now();
            let found = wait::until(|| step(Haste::Now, true));
            let mut state = self.0.lock();
            (state.paced, state.paced_time) = (state.paced + 1, state.paced_time + (now() - start));
            found
        })
    }

    /// How many takes have waited, and for how long together.
    pub fn figures(&self) -> (u64, Duration) {
        let state = self.0.lock();
        (state.paced, state.paced_time)
    }
}

impl State {
    fn admit(&mut self, backlog: &Backlog, allowance: usize) -> Look<()> {
        let Some(again) = backlog.again else { return Ok(()) };
        loop {
            let doubled = 1u32 << self.doublings;
            let slower = (self.doublings + 1).max(1 << self.doublings.div_ceil(2));
            let factor = if backlog.hides_progress { slower } else { doubled } as usize;
            // Even a bound of nothing must give way to one buffer, and then to two.
            if backlog.bytes < allowance.saturating_mul(factor) || backlog.pieces < factor {
                return Ok(());
            }
            let patience = self.stalls.patience(backlog, FIRST_PATIENCE * doubled);
            let deadline = *self.deadline.get_or_insert_with(|| now() + patience);
            if now() < deadline {
                return Err(again.min(Again::At(deadline)));
            }
            (self.doublings, self.deadline) = (self.doublings + 1, None);
        }
    }
}

#[cfg(not(loom))]
#[test]
fn behind_plain_frees_the_allowance_grows_as_the_root_of_the_time() {
    let allowances = |hides_progress| {
        [0, 1, 2, 3, 6, 10].map(|doublings| {
            let is_held_back = |&bytes: &usize| {
                let again = Some(Again::WhenRung);
                let backlog =
                    Backlog { bytes, pieces: bytes, again, hides_progress, ..Backlog::default() };
                State { doublings, ..State::default() }.admit(&backlog, 1).is_err()
            };
            (1..).find(is_held_back).unwrap()
        })
    };
    assert_eq!(allowances(false), [1, 2, 4, 8, 64, 1024]);
    assert_eq!(allowances(true), [1, 2, 3, 4, 8, 32]);
}
