//! The standard library's locks, or loom's under `--cfg loom`.
//!
//! Poisoning is ignored: callers' code runs under a lock only where a panic leaves our state whole.

#[cfg(loom)]
pub(super) use loom::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::sync::PoisonError;
#[cfg(not(loom))]
pub(super) use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for `signal` with `mutex` unlocked, and says whether the deadline has passed.
#[cfg_attr(not(loom), expect(unused_variables, reason = "only loom's time-out locks `mutex`"))]
pub(super) fn wait<'a, T>(
    signal: &Condvar,
    mutex: &'a Mutex<T>,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
) -> (MutexGuard<'a, T>, bool) {
    match deadline {
        None => (signal.wait(guard).unwrap_or_else(PoisonError::into_inner), false),
        #[cfg(not(loom))]
        Some(deadline) => {
            let left = deadline.saturating_duration_since(Instant::now());
            let (guard, _) =
                signal.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner);
            (guard, Instant::now() >= deadline)
        }
        // loom has no clock, so here a time-out may strike between any two steps of other threads.
        #[cfg(loom)]
        Some(_) => {
            drop(guard);
            (lock(mutex), true)
        }
    }
}
