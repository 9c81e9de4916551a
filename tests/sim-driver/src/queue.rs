//! A stream's work, run in order and late by a thread of its own, and fences on that work.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crate::config::CONFIG;
use crate::state::ThisThread;
use crate::work::Work;

/// How long an idle queue keeps its thread.
const LINGER: Duration = Duration::from_millis(20);

/// How a stream is ordered against the others of its context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordering {
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Queue {
    pub ordering: Ordering,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    waiting: VecDeque<Work>,
    submitted: u64,
    finished: u64,
    has_thread: bool,
}

impl Queue {
    pub fn new(ordering: Ordering) -> Arc<Self> {
        Arc::new(Self { ordering, progress: Mutex::default(), changed: Condvar::new() })
    }

    pub fn is_idle(&self) -> bool {
        let progress = self.progress();
        progress.finished == progress.submitted
    }

    pub fn push(self: &Arc<Self>, work: Work) {
        let mut progress = self.progress();
        progress.waiting.push_back(work);
        progress.submitted += 1;
        if !std::mem::replace(&mut progress.has_thread, true) {
            let queue = Arc::clone(self);
            let builder = thread::Builder::new().name("sim stream".into());
            builder.spawn(move || queue.serve()).expect("a thread for a simulated stream");
        }
        self.changed.notify_all();
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    fn serve(&self) {
        ThisThread::with(|thread| thread.runs_a_stream.set(true));
        loop {
            // Gives a caller that forgot to wait the time to get ahead of its work.
            thread::sleep(CONFIG.latency);
            let mut progress = self.progress();
            while let Some(work) = progress.waiting.pop_front() {
                drop(progress);
                work.run();
                progress = self.progress();
                progress.finished += 1;
                self.changed.notify_all();
            }
            let empty = |progress: &mut Progress| progress.waiting.is_empty();
            let (mut progress, _) =
                self.changed.wait_timeout_while(progress, LINGER, empty).unwrap();
            if progress.waiting.is_empty() {
                progress.has_thread = false;
                return;
            }
        }
    }
}

/// The work that some queues had been given at one moment. On idle queues it is done at once.
#[derive(Clone, Default)]
pub struct Fence(Vec<(Arc<Queue>, u64)>);

impl<'a> FromIterator<&'a Arc<Queue>> for Fence {
    fn from_iter<I: IntoIterator<Item = &'a Arc<Queue>>>(queues: I) -> Self {
        let mark = |queue: &Arc<Queue>| (Arc::clone(queue), queue.progress().submitted);
        Self(queues.into_iter().map(mark).collect())
    }
}

impl Fence {
    pub fn is_done(&self) -> bool {
        self.0.iter().all(|(queue, mark)| queue.progress().finished >= *mark)
    }

    pub fn wait(&self) {
        for (queue, mark) in &self.0 {
            drop(queue.changed.wait_while(queue.progress(), |progress| progress.finished < *mark));
        }
    }
}
