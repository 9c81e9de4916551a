//! A pool's settings.

use pinlane_driver::Result;
use pinlane_driver::internal::env;

/// A pool's settings. The default has no limits. Limits hold for each card on its own, or to be
/// exact for each context.
///
/// ```
/// use pinlane_scratch_pool::{Config, ScratchPool};
///
/// let pool = ScratchPool::new(Config::new().limit_bytes(1 << 30).limit_buffers(100));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Config {
    /// The most device memory that the pool holds, in use or not. It comes in steps of 2 MiB.
    pub limit_bytes: Option<usize>,
    /// The most buffers that may be out at once. The error lists their holders.
    pub limit_buffers: Option<usize>,
    /// Synchronise the stream at each take and free, and fill new buffers with NaNs (0xFF bytes).
    pub debug: bool,
}

impl Config {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`limit_bytes`](#structfield.limit_bytes).
    pub fn limit_bytes(self, bytes: usize) -> Self {
        Self { limit_bytes: Some(bytes), ..self }
    }

    /// Sets [`limit_buffers`](#structfield.limit_buffers).
    pub fn limit_buffers(self, buffers: usize) -> Self {
        Self { limit_buffers: Some(buffers), ..self }
    }

    /// Sets [`debug`](#structfield.debug).
    pub fn debug(self, debug: bool) -> Self {
        Self { debug, ..self }
    }

    /// Lets `PINLANE_SCRATCH_LIMIT` and `PINLANE_SCRATCH_DEBUG` override these settings, as they do
    /// for the process-wide pool.
    pub fn with_environment(self) -> Result<Self> {
        Ok(Self {
            limit_bytes: env::bytes("PINLANE_SCRATCH_LIMIT")?.or(self.limit_bytes),
            debug: env::flag("PINLANE_SCRATCH_DEBUG")?.unwrap_or(self.debug),
            ..self
        })
    }
}
