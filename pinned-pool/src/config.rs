//! A pool's settings.

use std::time::Duration;

use pinlane_driver::internal::env;
use pinlane_driver::{Backing, Result};

/// What a call does when the pool cannot pin more, even after reclaiming all that it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtLimit {
    /// Fail at once.
    #[default]
    Fail,
    /// Wait up to this long for buffers to come back, then fail. Idle memory that is being unpinned
    /// to make room gets a second at least.
    Wait(Duration),
    /// Give pageable memory, which says so when asked `is_pinned`.
    Pageable,
}

/// A pool's settings.
///
/// ```
/// # use pinlane_pinned_pool::{AtLimit, Config};
/// let config = Config::new().limit_bytes(2 << 30).at_limit(AtLimit::Pageable);
/// assert_eq!(config.max_idle_bytes, 512 << 20);
/// ```
// Neither `Copy` nor `Eq`, so that a later setting may be a string or a fraction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Config {
    /// The most memory kept idle, thread caches included. 512 MiB by default.
    pub max_idle_bytes: usize,
    /// The largest buffer worth keeping. A larger one is not rounded to a power of two, and is
    /// unpinned once freed. 64 MiB by default.
    pub max_buffer_bytes: usize,
    /// A hard limit on live, waiting, idle and registered bytes together. None by default.
    pub limit_bytes: Option<usize>,
    /// What happens at the limit, or when the system refuses to pin more.
    pub at_limit: AtLimit,
    /// Where the memory comes from.
    pub backing: Backing,
    /// Poisons freed buffers and reports writes to them. Slow.
    pub debug: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_idle_bytes: 512 << 20,
            max_buffer_bytes: 64 << 20,
            limit_bytes: None,
            at_limit: AtLimit::default(),
            backing: Backing::default(),
            debug: false,
        }
    }
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, changed by `PINLANE_PINNED_LIMIT`, `_MAX_IDLE`, `_MAX_BUFFER`, `_BACKING` and
    /// `_DEBUG`. The process-wide pool starts with these.
    pub fn from_env() -> Result<Self> {
        let backings = [
            ("huge-pages", Backing::HugePages),
            ("no-stall", Backing::NoStall),
            ("host-alloc", Backing::HostAlloc),
        ];
        let default = Self::default();
        Ok(Self {
            max_idle_bytes: env::bytes("PINLANE_PINNED_MAX_IDLE")?
                .unwrap_or(default.max_idle_bytes),
            max_buffer_bytes: env::bytes("PINLANE_PINNED_MAX_BUFFER")?
                .unwrap_or(default.max_buffer_bytes),
            limit_bytes: env::bytes("PINLANE_PINNED_LIMIT")?,
            backing: env::choice("PINLANE_PINNED_BACKING", &backings)?.unwrap_or(default.backing),
            debug: env::flag("PINLANE_PINNED_DEBUG")?.unwrap_or(default.debug),
            ..default
        })
    }

    /// Sets [`max_idle_bytes`](#structfield.max_idle_bytes).
    pub fn max_idle_bytes(self, max_idle_bytes: usize) -> Self {
        Self { max_idle_bytes, ..self }
    }

    /// Sets [`max_buffer_bytes`](#structfield.max_buffer_bytes).
    pub fn max_buffer_bytes(self, max_buffer_bytes: usize) -> Self {
        Self { max_buffer_bytes, ..self }
    }

    /// Sets [`limit_bytes`](#structfield.limit_bytes).
    pub fn limit_bytes(self, limit_bytes: impl Into<Option<usize>>) -> Self {
        Self { limit_bytes: limit_bytes.into(), ..self }
    }

    /// Sets [`at_limit`](#structfield.at_limit).
    pub fn at_limit(self, at_limit: AtLimit) -> Self {
        Self { at_limit, ..self }
    }

    /// Sets [`backing`](#structfield.backing).
    pub fn backing(self, backing: Backing) -> Self {
        Self { backing, ..self }
    }

    /// Sets [`debug`](#structfield.debug).
    pub fn debug(self, debug: bool) -> Self {
        Self { debug, ..self }
    }
}
