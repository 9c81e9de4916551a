//! A pool's figures.

use std::fmt;

use pinlane_units::Bytes;

/// A pool's figures, over all cards. Sizes count whole multiples of [`ALIGNMENT`](crate::ALIGNMENT).
///
/// When no call is under way, `held_bytes` is the sum of the live, waiting, idle and set-aside bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Buffers that are out.
    pub live_buffers: usize,
    /// Their size.
    pub live_bytes: usize,
    /// Memory that waits for a fence: freed on another stream than it was taken on, held for a
    /// graph, or on its way back to the card.
    pub waiting_bytes: usize,
    /// Memory that its stream can take at once.
    pub idle_bytes: usize,
    /// Memory that is never used again, because its fence failed.
    pub set_aside_bytes: usize,
    /// All the device memory that the pool holds: what the limit counts.
    pub held_bytes: usize,
    /// The most that each card's `held_bytes` has been, added up.
    pub peak_held_bytes: usize,
    /// Takes served from memory that the pool held.
    pub hits: u64,
    /// Takes that needed a block from the driver.
    pub misses: u64,
    /// Blocks given back to the driver.
    pub releases: u64,
    /// How often, for lack of room, a stream or a thread had to wait for another stream.
    pub waits: u64,
}

impl Stats {
    /// The figures as one JSON object, with the fields' names.
    pub fn to_json(&self) -> String {
        let fields = [
            ("live_buffers", self.live_buffers as u64),
            ("live_bytes", self.live_bytes as u64),
            ("waiting_bytes", self.waiting_bytes as u64),
            ("idle_bytes", self.idle_bytes as u64),
            ("set_aside_bytes", self.set_aside_bytes as u64),
            ("held_bytes", self.held_bytes as u64),
            ("peak_held_bytes", self.peak_held_bytes as u64),
            ("hits", self.hits),
            ("misses", self.misses),
            ("releases", self.releases),
            ("waits", self.waits),
        ];
        format!("{{{}}}", fields.map(|(name, value)| format!("\"{name}\":{value}")).join(","))
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| Bytes(bytes as u64);
        let Self { live_buffers, hits, misses, releases, waits, .. } = self;
        let (held, peak) = (size(self.held_bytes), size(self.peak_held_bytes));
        writeln!(f, "scratch pool: {held} held (peak {peak})")?;
        writeln!(f, "  live       {} in {live_buffers} buffers", size(self.live_bytes))?;
        writeln!(f, "  waiting    {}", size(self.waiting_bytes))?;
        writeln!(f, "  idle       {}", size(self.idle_bytes))?;
        writeln!(f, "  set aside  {}", size(self.set_aside_bytes))?;
        write!(f, "  {hits} hits, {misses} misses, {releases} releases, {waits} waits")
    }
}
