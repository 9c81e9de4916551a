//! The part that a card's first slot makes and its last one takes away.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::sync::{Arc, Mutex, MutexGuard, lock};

struct State<S> {
    /// Held while the part is made or dropped, so that two never take up memory at once.
    shares: Mutex<usize>,
    /// A lock apart, so that slots come and go while another uses the part.
    part: Mutex<Option<S>>,
}

/// The place for one card's shared part, an `S` of the caller's. Clones are handles to one place.
///
/// ```
/// let place = pinlane_lane_planner::SharedPart::new();
/// let first = place.join(|| vec![1, 2]);
/// let second = place.join(|| unreachable!("the first slot has made it"));
/// first.lock().push(3);
/// assert_eq!(*second.lock(), [1, 2, 3]);
/// ```
pub struct SharedPart<S> {
    state: Arc<State<S>>,
}

impl<S> SharedPart<S> {
    /// A place with no part in it yet.
    pub fn new() -> Self {
        Self { state: Arc::new(State { shares: Mutex::new(0), part: Mutex::new(None) }) }
    }

    /// Takes a share in the part, and makes it if nobody has one. Other slots wait meanwhile, so
    /// neither `make` nor dropping an `S` may use this place.
    pub fn join(&self, make: impl FnOnce() -> S) -> Share<S> {
        let Ok(share) = self.try_join(|| Ok::<_, std::convert::Infallible>(make()));
        share
    }

    /// [`join`](Self::join), where making may fail. After an error or a panic, the next slot tries.
    pub fn try_join<E>(&self, make: impl FnOnce() -> Result<S, E>) -> Result<Share<S>, E> {
        let mut shares = lock(&self.state.shares);
        if *shares == 0 {
            let part = make()?;
            *lock(&self.state.part) = Some(part);
        }
        *shares += 1;
        Ok(Share { state: Arc::clone(&self.state) })
    }
}

impl<S> Clone for SharedPart<S> {
    fn clone(&self) -> Self {
        Self { state: Arc::clone(&self.state) }
    }
}

impl<S> Default for SharedPart<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> fmt::Debug for SharedPart<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPart").finish_non_exhaustive()
    }
}

/// One slot's share in its card's shared part, which is dropped with the last share.
#[must_use = "the part is dropped with its last share"]
pub struct Share<S> {
    state: Arc<State<S>>,
}

impl<S> Share<S> {
    /// Waits for the sole use of the part. The lock is apart from any lane's, and a holder that
    /// panics does not poison it.
    pub fn lock(&self) -> SharedGuard<'_, S> {
        SharedGuard(lock(&self.state.part))
    }
}

impl<S> Drop for Share<S> {
    fn drop(&mut self) {
        let mut shares = lock(&self.state.shares);
        *shares -= 1;
        if *shares == 0 {
            drop(lock(&self.state.part).take());
        }
    }
}

impl<S> fmt::Debug for Share<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Share").finish_non_exhaustive()
    }
}

/// The sole use of a shared part, until it is dropped.
#[derive(Debug)]
#[must_use = "the part is unlocked when the guard is dropped"]
pub struct SharedGuard<'a, S>(MutexGuard<'a, Option<S>>);

impl<S> Deref for SharedGuard<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.0.as_ref().expect("the part exists while it has a share")
    }
}

impl<S> DerefMut for SharedGuard<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        self.0.as_mut().expect("the part exists while it has a share")
    }
}
