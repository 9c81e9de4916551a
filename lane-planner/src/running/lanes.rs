//! One card's lanes, and the lease on one of them.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use super::queue::{Lane, LanesStats, Pick, Queue};
use super::sync::{Arc, Mutex, lock, wait};

/// Why there is no lease.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum LeaseError {
    /// No lane has been added yet.
    #[error("there is no lane to lease; add one first")]
    NoLanes,

    /// The lane asked for has not been added.
    #[error("there is no lane {lane}: the lanes are 0 to {}; add it first", lanes - 1)]
    #[non_exhaustive]
    NoSuchLane { lane: usize, lanes: usize },

    /// No lane came free in time.
    #[error(
        "no lane came free within {timeout:?}, with {leased} of {lanes} on lease and {waiting} \
         other slots waiting; wait longer or plan more lanes"
    )]
    #[non_exhaustive]
    TimedOut { timeout: Duration, lanes: usize, leased: usize, waiting: usize },

    /// The work that a holder on a stream left in the lane did not end in time.
    #[cfg(feature = "cuda")]
    #[error(
        "the card was still using lane {lane} after {timeout:?}; \
         wait longer or lease it on a stream"
    )]
    #[non_exhaustive]
    TimedOutOnCard { timeout: Duration, lane: usize },

    /// The driver failed during a hand-over. The lane is not lost.
    #[cfg(feature = "cuda")]
    #[error("cannot take over a lane: {0}")]
    Cuda(#[from] crate::CudaError),
}

/// The lanes of one card. Each is an `L` of the caller's, which one slot at a time may use.
///
/// Slots are served in the order in which they ask. Clones are handles to the same lanes, which
/// are dropped with the last handle or lease.
pub struct Lanes<L> {
    queue: Arc<Mutex<Queue<L>>>,
}

impl<L> Lanes<L> {
    /// No lanes yet. They can also be collected from an iterator.
    pub fn new() -> Self {
        Self { queue: Arc::new(Mutex::new(Queue::new())) }
    }

    /// Adds a lane, even while others are in use, and returns its number: 0 for the first.
    pub fn add(&self, buffers: L) -> usize {
        lock(&self.queue).add(buffers)
    }

    /// Waits for a lane. Keep the lease until the GPU has finished with the lane.
    pub fn lease(&self, pick: Pick) -> Result<Lease<L>, LeaseError> {
        self.lease_timeout(pick, Duration::MAX)
    }

    /// Waits for a lane for `timeout` at most. A time-out of zero only tries.
    pub fn lease_timeout(&self, pick: Pick, timeout: Duration) -> Result<Lease<L>, LeaseError> {
        #[cfg(feature = "cuda")]
        return self.lease_when_idle(pick, timeout);
        #[cfg(not(feature = "cuda"))]
        self.take_turn(pick, timeout)
    }

    /// Waits until no other slot holds the lane. The card may still be using it.
    pub(super) fn take_turn(&self, pick: Pick, timeout: Duration) -> Result<Lease<L>, LeaseError> {
        let mut queue = lock(&self.queue);
        match (pick.lane(), queue.lanes()) {
            (_, 0) => return Err(LeaseError::NoLanes),
            (Some(lane), lanes) if lane >= lanes => {
                return Err(LeaseError::NoSuchLane { lane, lanes });
            }
            _ => {}
        }
        let mut lane = queue.take(pick);
        if lane.is_none() {
            let deadline = Instant::now().checked_add(timeout);
            let signal = queue.join(pick);
            let mut late = timeout.is_zero();
            while !late && !queue.is_granted(&signal) {
                (queue, late) = wait(&signal, &self.queue, queue, deadline);
            }
            lane = queue.leave(&signal);
        }
        if lane.is_none() {
            let LanesStats { lanes, leased, waiting, .. } = queue.stats();
            return Err(LeaseError::TimedOut { timeout, lanes, leased, waiting });
        }
        Ok(Lease { lanes: self.clone(), lane, abandoning: false })
    }

    /// How busy the lanes are.
    pub fn stats(&self) -> LanesStats {
        lock(&self.queue).stats()
    }
}

impl<L> Clone for Lanes<L> {
    fn clone(&self) -> Self {
        Self { queue: Arc::clone(&self.queue) }
    }
}

impl<L> Default for Lanes<L> {
    fn default() -> Self {
        Self::new()
    }
}

impl<L> FromIterator<L> for Lanes<L> {
    fn from_iter<I: IntoIterator<Item = L>>(all: I) -> Self {
        let lanes = Self::new();
        for buffers in all {
            lanes.add(buffers);
        }
        lanes
    }
}

impl<L> fmt::Debug for Lanes<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lanes").field(&self.stats()).finish()
    }
}

/// The sole use of one lane, until it is dropped. A holder that panics gives the lane back too.
#[must_use = "the lane is given back when the lease is dropped"]
pub struct Lease<L> {
    lanes: Lanes<L>,
    /// `None` only while being dropped.
    lane: Option<Box<Lane<L>>>,
    pub(super) abandoning: bool,
}

impl<L> Lease<L> {
    /// The number of the lane.
    pub fn index(&self) -> usize {
        self.lane().index
    }

    /// Whether the last holder panicked or called [`abandon`](Self::abandon). Its work may then be
    /// half done, and what it launched may still be running.
    pub fn was_abandoned(&self) -> bool {
        self.lane().abandoned
    }

    /// Gives the lane back in the middle of an evaluation, and tells the next holder so.
    pub fn abandon(mut self) {
        self.abandoning = true;
    }

    fn lane(&self) -> &Lane<L> {
        self.lane.as_ref().expect("a lease has its lane")
    }

    pub(super) fn lane_mut(&mut self) -> &mut Lane<L> {
        self.lane.as_mut().expect("a lease has its lane")
    }
}

impl<L> Deref for Lease<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.lane().buffers
    }
}

impl<L> DerefMut for Lease<L> {
    fn deref_mut(&mut self) -> &mut L {
        &mut self.lane_mut().buffers
    }
}

impl<L> Drop for Lease<L> {
    fn drop(&mut self) {
        if let Some(mut lane) = self.lane.take() {
            lane.abandoned = self.abandoning || std::thread::panicking();
            lock(&self.lanes.queue).give_back(lane);
        }
    }
}

impl<L> fmt::Debug for Lease<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("index", &self.index()).finish_non_exhaustive()
    }
}
