//! A cache's figures.

use std::fmt;

use pinlane_units::Bytes;

/// A cache's figures over all cards. `Display` gives a short report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Tables that someone holds.
    pub live_tables: usize,
    /// Their size, each counted once.
    pub live_bytes: usize,
    /// Handles to them.
    pub handles: usize,
    /// The device memory that sharing saves now, against a copy for each handle.
    pub saved_bytes: usize,
    /// Unused tables that are kept.
    pub lingering_tables: usize,
    /// Their size.
    pub lingering_bytes: usize,
    /// How much may linger on each card.
    pub linger_limit_bytes: usize,
    /// Released tables that the GPU may still read.
    pub waiting_bytes: usize,
    /// Memory that is never used again, because a fence or a free failed.
    pub set_aside_bytes: usize,
    /// All the memory taken from the cards, with rounding and unused room in shared blocks.
    pub held_bytes: usize,
    /// The most that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// Requests served with a table that another request built.
    pub hits: u64,
    /// The size of those tables added up: what did not have to be built and uploaded.
    pub saved_upload_bytes: u64,
    /// Tables built or uploaded.
    pub builds: u64,
    /// Lingering tables given up.
    pub evictions: u64,
}

impl Stats {
    /// One JSON object with the fields' names and values.
    pub fn to_json(&self) -> String {
        macro_rules! members {
            ($($field:ident),*) => {{
                // Naming them all keeps a new field from being left out.
                let Self { $($field),* } = self;
                [$(format!("\"{}\":{}", stringify!($field), $field)),*]
            }};
        }
        let members = members![
            live_tables,
            live_bytes,
            handles,
            saved_bytes,
            lingering_tables,
            lingering_bytes,
            linger_limit_bytes,
            waiting_bytes,
            set_aside_bytes,
            held_bytes,
            peak_held_bytes,
            hits,
            saved_upload_bytes,
            builds,
            evictions
        ];
        format!("{{{}}}", members.join(","))
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| Bytes(bytes as u64);
        let Self { live_tables, handles, lingering_tables, hits, builds, evictions, .. } = self;
        let (live, saved) = (size(self.live_bytes), size(self.saved_bytes));
        writeln!(f, "live       {live} (tables: {live_tables}, handles: {handles})")?;
        writeln!(f, "saved      {saved} now, {} of uploads", Bytes(self.saved_upload_bytes))?;
        let (lingering, limit) = (size(self.lingering_bytes), size(self.linger_limit_bytes));
        writeln!(f, "lingering  {lingering} (tables: {lingering_tables}, limit: {limit} a card)")?;
        writeln!(f, "waiting    {}", size(self.waiting_bytes))?;
        writeln!(f, "set aside  {}", size(self.set_aside_bytes))?;
        let (device, peak) = (size(self.held_bytes), size(self.peak_held_bytes));
        writeln!(f, "on cards   {device} (peak: {peak})")?;
        write!(f, "requests   hits: {hits}, builds: {builds}, evictions: {evictions}")
    }
}
