//! What a pool holds and has done.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pinlane_units::Bytes;

pub(crate) fn size(bytes: usize) -> Bytes {
    Bytes(bytes as u64)
}

/// What a pool holds and has done. `Display` gives a report to read.
///
/// While no other thread uses the pool every figure is exact, except the peaks of asked, live,
/// waiting and idle bytes: those miss what happens within one thread's cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// What callers asked for, in the buffers that they hold.
    pub asked_bytes: usize,
    /// The same buffers after rounding.
    pub live_bytes: usize,
    /// Freed, and waiting for the GPU.
    pub waiting_bytes: usize,
    /// Ready to be handed out.
    pub idle_bytes: usize,
    /// All that the pool has page-locked for its own blocks, also while it is being unpinned.
    pub locked_bytes: usize,
    /// The most `asked_bytes` seen.
    pub peak_asked_bytes: usize,
    /// The most `live_bytes` seen.
    pub peak_live_bytes: usize,
    /// The most `waiting_bytes` seen.
    pub peak_waiting_bytes: usize,
    /// The most `idle_bytes` seen.
    pub peak_idle_bytes: usize,
    /// The most `locked_bytes` ever.
    pub peak_locked_bytes: usize,
    /// Callers' own memory that was registered through this pool.
    pub registered_bytes: usize,
    /// Pageable memory given at the limit. It is live or waiting, and not locked.
    pub pageable_bytes: usize,
    /// Never to be used again, because the driver failed to say when that would be safe.
    pub set_aside_bytes: usize,
    /// Buffers made from memory that the pool had.
    pub hits: u64,
    /// Buffers that needed new memory.
    pub misses: u64,
    /// Times that memory was pinned, registrations included.
    pub pin_calls: u64,
    /// Times that memory was unpinned.
    pub unpin_calls: u64,
    /// Time spent pinning, over all threads.
    pub pin_time: Duration,
    /// Time spent unpinning, over all threads.
    pub unpin_time: Duration,
    /// Freed buffers that the debug setting found written.
    pub writes_after_free: u64,
}

impl Stats {
    /// One JSON object with the fields' names, and the times as `pin_seconds` and `unpin_seconds`.
    pub fn to_json(&self) -> String {
        macro_rules! fields {
            ($($field:ident)*) => { [$(format!("\"{}\": {}", stringify!($field), self.$field)),*] };
        }
        let counts = fields!(
            asked_bytes live_bytes waiting_bytes idle_bytes locked_bytes
            peak_asked_bytes peak_live_bytes peak_waiting_bytes peak_idle_bytes peak_locked_bytes
            registered_bytes pageable_bytes set_aside_bytes
            hits misses pin_calls unpin_calls writes_after_free
        );
        format!(
            "{{{}, \"pin_seconds\": {:.9}, \"unpin_seconds\": {:.9}}}",
            counts.join(", "),
            self.pin_time.as_secs_f64(),
            self.unpin_time.as_secs_f64()
        )
    }

    pub(crate) fn note_peaks(&mut self) {
        self.peak_asked_bytes = self.peak_asked_bytes.max(self.asked_bytes);
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        self.peak_waiting_bytes = self.peak_waiting_bytes.max(self.waiting_bytes);
        self.peak_idle_bytes = self.peak_idle_bytes.max(self.idle_bytes);
        self.peak_locked_bytes = self.peak_locked_bytes.max(self.locked_bytes);
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<12}{:>12}{:>12}", "pinned pool", "now", "peak")?;
        for (name, now, peak) in [
            ("asked", self.asked_bytes, self.peak_asked_bytes),
            ("live", self.live_bytes, self.peak_live_bytes),
            ("waiting", self.waiting_bytes, self.peak_waiting_bytes),
            ("idle", self.idle_bytes, self.peak_idle_bytes),
            ("locked", self.locked_bytes, self.peak_locked_bytes),
        ] {
            writeln!(f, "{name:<12}{:>12}{:>12}", size(now), size(peak))?;
        }
        let unusual = [
            ("registered", self.registered_bytes),
            ("pageable", self.pageable_bytes),
            ("set aside", self.set_aside_bytes),
        ];
        for (name, now) in unusual.into_iter().filter(|&(_, now)| now > 0) {
            writeln!(f, "{name:<12}{:>12}", size(now))?;
        }
        if self.writes_after_free > 0 {
            writeln!(f, "writes after free: {}", self.writes_after_free)?;
        }
        write!(
            f,
            "hits: {}, misses: {}, pins: {} in {:.1?}, unpins: {} in {:.1?}",
            self.hits,
            self.misses,
            self.pin_calls,
            self.pin_time,
            self.unpin_calls,
            self.unpin_time
        )
    }
}

/// Counts and times one kind of driver call.
#[derive(Default)]
pub(crate) struct Stopwatch {
    calls: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Stopwatch {
    pub fn time<R>(&self, call: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = call();
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.calls.fetch_add(1, Relaxed);
        result
    }

    pub fn read(&self) -> (u64, Duration) {
        (self.calls.load(Relaxed), Duration::from_nanos(self.nanoseconds.load(Relaxed)))
    }
}
