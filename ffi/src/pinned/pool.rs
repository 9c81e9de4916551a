//! Creating, configuring and trimming pinned pools.

use std::time::Duration;

use ::pinlane_pinned_pool::{AtLimit, Backing, Config, PinnedPool};

use crate::args::{self, Out};
use crate::barrier::barrier;
use crate::growable::{self, Growable};
use crate::status::{Error, Result, pinlane_status};

/// A pool of pinned host memory, for any number of threads and cards.
pub struct pinlane_pinned_pool(PinnedPool);

/// Where pinned memory comes from: one of the PINLANE_BACKING_ values.
pub type pinlane_backing = u32;
/// Huge pages, registered. Pins fastest; unpinning waits for running kernels and stalls launches.
pub const PINLANE_BACKING_HUGE_PAGES: pinlane_backing = 0;
/// Host memory from cuMemCreate. Pins more slowly, and stalls nobody.
pub const PINLANE_BACKING_NO_STALL: pinlane_backing = 1;
/// cuMemHostAlloc, which is also the fallback where the others are not possible.
pub const PINLANE_BACKING_HOST_ALLOC: pinlane_backing = 2;

/// What a call does when no more can be pinned: one of the PINLANE_AT_LIMIT_ values.
pub type pinlane_at_limit = u32;
/// Fail at once.
pub const PINLANE_AT_LIMIT_FAIL: pinlane_at_limit = 0;
/// Wait for buffers to come back, for `timeout_ns` at most.
pub const PINLANE_AT_LIMIT_WAIT: pinlane_at_limit = 1;
/// Give pageable memory, for which pinlane_host_is_pinned says no.
pub const PINLANE_AT_LIMIT_PAGEABLE: pinlane_at_limit = 2;

const BACKINGS: [(pinlane_backing, Backing); 3] = [
    (PINLANE_BACKING_HUGE_PAGES, Backing::HugePages),
    (PINLANE_BACKING_NO_STALL, Backing::NoStall),
    (PINLANE_BACKING_HOST_ALLOC, Backing::HostAlloc),
];

/// A pinned pool's settings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pinlane_pinned_config {
    /// Set by pinlane_pinned_config_init.
    pub struct_size: usize,
    /// The most memory kept idle, thread caches included. 512 MiB by default.
    pub max_idle_bytes: usize,
    /// The largest buffer worth keeping; larger ones are not rounded to a power of two. 64 MiB.
    pub max_buffer_bytes: usize,
    /// A hard limit on live, waiting, idle and registered bytes. SIZE_MAX, the default, is none.
    pub limit_bytes: usize,
    /// Where the memory comes from.
    pub backing: pinlane_backing,
    /// What happens at the limit, or when the system refuses to pin more.
    pub at_limit: pinlane_at_limit,
    /// How long PINLANE_AT_LIMIT_WAIT waits. UINT64_MAX, the default, never gives up.
    pub timeout_ns: u64,
    /// 1 poisons freed buffers and reports writes to them.
    pub debug: u64,
}

impl Default for pinlane_pinned_config {
    fn default() -> Self {
        write_config(Config::new())
    }
}

// SAFETY: integers without padding, the size first.
unsafe impl Growable for pinlane_pinned_config {}

fn write_config(config: Config) -> pinlane_pinned_config {
    let (at_limit, timeout) = match config.at_limit {
        AtLimit::Wait(timeout) => (PINLANE_AT_LIMIT_WAIT, timeout),
        AtLimit::Pageable => (PINLANE_AT_LIMIT_PAGEABLE, Duration::MAX),
        _ => (PINLANE_AT_LIMIT_FAIL, Duration::MAX),
    };
    pinlane_pinned_config {
        struct_size: size_of::<pinlane_pinned_config>(),
        max_idle_bytes: config.max_idle_bytes,
        max_buffer_bytes: config.max_buffer_bytes,
        limit_bytes: config.limit_bytes.unwrap_or(usize::MAX),
        backing: BACKINGS
            .iter()
            .find(|(_, backing)| *backing == config.backing)
            .map_or(0, |found| found.0),
        at_limit,
        timeout_ns: timeout.as_nanos().try_into().unwrap_or(u64::MAX),
        debug: config.debug.into(),
    }
}

/// # Safety
/// `config` is NULL or an initialised struct.
unsafe fn read_config(config: *const pinlane_pinned_config) -> Result<Config> {
    // SAFETY: the caller's promise.
    let given = unsafe { growable::read_or_default(config, "config") }?;
    let backing = BACKINGS.iter().find(|(code, _)| *code == given.backing).ok_or_else(|| {
        Error::invalid_argument(format_args!(
            "`backing` must be a PINLANE_BACKING_ value, not {}",
            given.backing
        ))
    })?;
    if given.debug > 1 {
        return Err(Error::invalid_argument(format_args!(
            "`debug` must be 0 or 1, not {}",
            given.debug
        )));
    }
    Ok(Config::new()
        .max_idle_bytes(given.max_idle_bytes)
        .max_buffer_bytes(given.max_buffer_bytes)
        .limit_bytes(Some(given.limit_bytes).filter(|&limit| limit != usize::MAX))
        .backing(backing.1)
        .at_limit(read_at_limit(given.at_limit, given.timeout_ns)?)
        .debug(given.debug == 1))
}

pub(super) fn read_at_limit(at_limit: pinlane_at_limit, timeout_ns: u64) -> Result<AtLimit> {
    match at_limit {
        PINLANE_AT_LIMIT_FAIL => Ok(AtLimit::Fail),
        PINLANE_AT_LIMIT_WAIT => Ok(AtLimit::Wait(Duration::from_nanos(timeout_ns))),
        PINLANE_AT_LIMIT_PAGEABLE => Ok(AtLimit::Pageable),
        _ => Err(Error::invalid_argument(format_args!(
            "`at_limit` must be a PINLANE_AT_LIMIT_ value, not {at_limit}"
        ))),
    }
}

/// A pool argument.
///
/// # Safety
/// `pool` is NULL or a handle that outlives the result.
#[inline]
pub(super) unsafe fn resolve<'a>(pool: *const pinlane_pinned_pool) -> Result<&'a PinnedPool> {
    // SAFETY: the caller's promise.
    match unsafe { pool.as_ref() } {
        Some(pool) => Ok(&pool.0),
        None => Ok(PinnedPool::global()?),
    }
}

/// Fills `config`, whose sizeof is `size`, with the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_config_init(
    config: *mut pinlane_pinned_config,
    size: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a struct of `size` bytes.
    barrier(|| unsafe { growable::init(config, size, "config") })
}

/// An empty pool. A NULL `config` means the defaults. Does not start CUDA.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_pool_create(
    config: *const pinlane_pinned_config,
    out: *mut *mut pinlane_pinned_pool,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (config, out) = unsafe { (read_config(config)?, Out::new(out, "out")?) };
        out.write_handle(pinlane_pinned_pool(PinnedPool::new(config)));
        Ok(())
    })
}

/// An empty pool that shares one limit with `other`, and with every pool that shares with that.
/// `config` sets no limit of its own; configuring any of the pools changes it for all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_pool_create_sharing(
    other: *const pinlane_pinned_pool,
    config: *const pinlane_pinned_config,
    out: *mut *mut pinlane_pinned_pool,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (other, config, out) =
            unsafe { (resolve(other)?, read_config(config)?, Out::new(out, "out")?) };
        out.write_handle(pinlane_pinned_pool(PinnedPool::with_budget(config, other.budget())?));
        Ok(())
    })
}

/// Destroys the pool, without waiting. Its buffers stay valid until they are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_pool_destroy(
    pool: *mut pinlane_pinned_pool,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up NULL or a handle of ours.
        drop(unsafe { args::take_handle(pool) });
        Ok(())
    })
}

/// The settings in force. The process-wide pool starts with those of the PINLANE_PINNED_ variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_get_config(
    pool: *const pinlane_pinned_pool,
    out: *mut pinlane_pinned_config,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a handle of ours, and NULL or an initialised struct.
    barrier(|| unsafe { growable::write(out, "out", write_config(resolve(pool)?.config()?)) })
}

/// Changes the settings, at any time. Buffers that are out stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_configure(
    pool: *mut pinlane_pinned_pool,
    config: *const pinlane_pinned_config,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a handle of ours, and NULL or an initialised struct.
    barrier(|| unsafe { Ok(resolve(pool)?.configure(read_config(config)?)?) })
}

/// Pins `count` buffers of `bytes` ahead of time, for the calling thread's card.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_prewarm(
    pool: *mut pinlane_pinned_pool,
    bytes: usize,
    count: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a handle of ours.
    barrier(|| Ok(unsafe { resolve(pool) }?.prewarm(bytes, count)?))
}

/// Returns idle memory to the system, from every thread's cache too, until at most `keep_bytes` are
/// left. It has done so when it returns, and may block for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_pinned_trim(
    pool: *mut pinlane_pinned_pool,
    keep_bytes: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a handle of ours.
    barrier(|| Ok(unsafe { resolve(pool) }?.trim(keep_bytes)?))
}
