//! Who gets which lane. This is plain state, which `Lanes` keeps under its lock.
//!
//! A lane that comes back goes straight to the longest waiter that accepts it. So no waiter ever
//! accepts a free lane, and a newcomer that takes one overtakes nobody.

use std::collections::VecDeque;

use super::sync::{Arc, Condvar};

/// Which lane a slot asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pick {
    /// Any lane.
    Any,
    /// This lane if it is free, and otherwise any, so that none idles while a slot waits.
    Prefer(usize),
    /// This lane and no other.
    Only(usize),
}

impl Pick {
    pub(super) fn lane(self) -> Option<usize> {
        match self {
            Self::Any => None,
            Self::Prefer(lane) | Self::Only(lane) => Some(lane),
        }
    }

    fn accepts(self, lane: usize) -> bool {
        !matches!(self, Self::Only(only) if only != lane)
    }
}

/// How busy a card's lanes are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LanesStats {
    /// The number of lanes.
    pub lanes: usize,
    /// The lanes on lease now.
    pub leased: usize,
    /// The slots waiting now.
    pub waiting: usize,
    /// The leases granted so far.
    pub leases: u64,
    /// The requests so far that found no lane free.
    pub waits: u64,
    /// Those of them that gave up.
    pub timeouts: u64,
}

/// A lane travels to its holder and back in a box, so the caller's buffers never move.
pub(super) struct Lane<L> {
    pub index: usize,
    pub abandoned: bool,
    pub buffers: L,
    /// The work that a holder on a stream has left running.
    #[cfg(feature = "cuda")]
    pub fence: pinlane_driver::Fence,
}

#[cfg(not(feature = "cuda"))]
impl<L> Lane<L> {
    fn is_busy_on_card(&self) -> bool {
        false
    }
}

struct Waiter<L> {
    pick: Pick,
    /// Each waiter has its own, so that a lane wakes one thread. It also identifies the waiter.
    signal: Arc<Condvar>,
    granted: Option<Box<Lane<L>>>,
}

pub(super) struct Queue<L> {
    /// In the order in which they came back.
    pub free: VecDeque<Box<Lane<L>>>,
    /// In the order in which they asked.
    waiters: VecDeque<Waiter<L>>,
    counts: LanesStats,
}

impl<L> Queue<L> {
    pub fn new() -> Self {
        Self { free: VecDeque::new(), waiters: VecDeque::new(), counts: LanesStats::default() }
    }

    pub fn lanes(&self) -> usize {
        self.counts.lanes
    }

    pub fn add(&mut self, buffers: L) -> usize {
        let index = self.counts.lanes;
        self.counts.lanes += 1;
        self.give_back(Box::new(Lane {
            index,
            abandoned: false,
            buffers,
            #[cfg(feature = "cuda")]
            fence: pinlane_driver::Fence::passed(),
        }));
        index
    }

    pub fn take(&mut self, pick: Pick) -> Option<Box<Lane<L>>> {
        let accepted = self.free.iter().enumerate().filter(|(_, lane)| pick.accepts(lane.index));
        // Of lanes that are all still busy on the card, the first to come back will end first.
        let rank = |lane: &Lane<L>| match lane.is_busy_on_card() {
            false if pick.lane() == Some(lane.index) => 0,
            false => 1,
            true => 2,
        };
        let (place, _) = accepted.min_by_key(|(_, lane)| rank(lane))?;
        self.counts.leases += 1;
        self.free.remove(place)
    }

    pub fn give_back(&mut self, lane: Box<Lane<L>>) {
        let wants = |w: &&mut Waiter<L>| w.granted.is_none() && w.pick.accepts(lane.index);
        match self.waiters.iter_mut().find(wants) {
            Some(waiter) => {
                waiter.granted = Some(lane);
                waiter.signal.notify_one();
                self.counts.leases += 1;
            }
            None => self.free.push_back(lane),
        }
    }

    /// Joins the end of the queue, and returns the signal to wait for.
    pub fn join(&mut self, pick: Pick) -> Arc<Condvar> {
        let signal = Arc::new(Condvar::new());
        self.waiters.push_back(Waiter { pick, signal: Arc::clone(&signal), granted: None });
        self.counts.waits += 1;
        signal
    }

    pub fn is_granted(&self, signal: &Arc<Condvar>) -> bool {
        self.waiters[self.place_of(signal)].granted.is_some()
    }

    /// Leaves the queue, with the lane that was granted, however late.
    pub fn leave(&mut self, signal: &Arc<Condvar>) -> Option<Box<Lane<L>>> {
        let lane = self.waiters.remove(self.place_of(signal))?.granted;
        self.counts.timeouts += u64::from(lane.is_none());
        lane
    }

    fn place_of(&self, signal: &Arc<Condvar>) -> usize {
        let place = self.waiters.iter().position(|waiter| Arc::ptr_eq(&waiter.signal, signal));
        place.expect("only the waiter itself leaves the queue")
    }

    pub fn stats(&self) -> LanesStats {
        let waiting = self.waiters.iter().filter(|waiter| waiter.granted.is_none()).count();
        LanesStats { leased: self.counts.lanes - self.free.len(), waiting, ..self.counts }
    }
}
