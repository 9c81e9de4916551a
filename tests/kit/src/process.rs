//! Waiting for other threads, and forking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until `condition` holds, and panics if it has not within 20 seconds.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition did not hold within {PATIENCE:?}");
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// Runs `child` in a forked process and waits for it. Panics if it panics, crashes or takes 20
/// seconds. What it captured by value is dropped in both processes.
///
/// The simulated driver counts any driver call in the child as a violation of this test.
#[track_caller]
pub fn fork(child: impl FnOnce()) {
    // SAFETY: the child leaves by `_exit`. If it meets a lock that another thread held, which is
    // what such tests look for, the alarm ends it.
    let status = unsafe {
        let process = libc::fork();
        assert!(process >= 0, "cannot fork: {}", std::io::Error::last_os_error());
        if process == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(process, &mut status, 0), process);
        status
    };
    match libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)) {
        Some(libc::SIGALRM) => panic!("the forked child hung"),
        Some(signal) => panic!("the forked child died of signal {signal}"),
        None => assert!(libc::WEXITSTATUS(status) == 0, "the forked child panicked"),
    }
}
