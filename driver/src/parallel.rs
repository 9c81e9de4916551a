//! Helper threads that last for one call. A standing pool would not survive a fork, and would have
//! to be stopped at exit; the jobs here take milliseconds, and a thread starts in a fraction of one.

use std::num::NonZero;
use std::thread;

use once_cell::sync::Lazy;

/// Memory bandwidth runs out before this many threads do.
const MOST_THREADS: usize = 16;

/// How many threads `bytes` of work deserve, at no less than `share` bytes each.
pub fn threads_for(bytes: usize, share: usize) -> usize {
    static CORES: Lazy<usize> =
        Lazy::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    (bytes / share).clamp(1, MOST_THREADS.min(*CORES))
}

/// Runs `work` on up to `threads` threads, the caller's among them, and returns when all have
/// ended. Fewer may start, so `work` must draw its share from a common counter or queue.
pub fn run(threads: usize, work: impl Fn() + Sync) {
    if threads <= 1 {
        return work();
    }
    thread::scope(|scope| spread(scope, threads, &work));
}

/// Each new thread starts half of the rest, so that the last does not wait for all before it.
fn spread<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    mut threads: usize,
    work: &'scope (impl Fn() + Sync),
) {
    while threads > 1 {
        let half = threads / 2;
        let helper = thread::Builder::new().name("pinlane-helper".into());
        drop(helper.spawn_scoped(scope, move || spread(scope, half, work)));
        threads -= half;
    }
    work();
}
