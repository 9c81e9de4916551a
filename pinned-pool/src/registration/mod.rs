//! Page-locking the caller's own memory.

mod registry;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinlane_driver::internal::{Context, Pinning, mappings_of, pinned_range_at, process};
use pinlane_driver::{Error, ErrorKind, Result};

use self::registry::Claim;
use crate::PinnedPool;
use crate::budget::Charge;
use crate::pool::Shared;
use crate::stats::size;

/// What the card may do with registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Copies may read and write it.
    ReadWrite,
    /// Copies may only read it. A file mapping needs this.
    ReadOnly,
}

/// Keeps a range of the caller's memory page-locked. Dropping it is [`Registration::unregister`].
#[must_use]
pub struct Registration(Option<Arc<Pinned>>);

/// One registration with the driver, which the handles inside its range share.
struct Pinned {
    range: Range<usize>,
    access: Access,
    pinning: Pinning,
    pool: Arc<Shared>,
    charge: parking_lot::Mutex<Option<Charge>>,
}

static ANY_READ_ONLY: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever asked for a read-only registration.
pub(crate) fn any_has_been_read_only() -> bool {
    ANY_READ_ONLY.load(Relaxed)
}

impl Registration {
    /// # Safety
    ///
    /// See [`raw::register`](crate::raw::register).
    pub(crate) unsafe fn new(
        pool: &PinnedPool,
        range: Range<usize>,
        access: Access,
    ) -> Result<Self> {
        process::refuse_if_forked()?;
        if range.is_empty() {
            return Ok(Self(None));
        }
        ANY_READ_ONLY.fetch_or(access == Access::ReadOnly, Relaxed);
        let context = Context::for_host_memory()?;
        match registry::claim(range.clone(), access)? {
            Claim::Shared(pinned) => Ok(Self(Some(pinned))),
            Claim::First(_) if is_pinned_by_others(&range, access)? => Ok(Self(None)),
            Claim::First(first) => {
                // SAFETY: the caller's promise.
                let pinned = unsafe { Pinned::new(&pool.shared, context, range, access) }?;
                Ok(Self(Some(first.publish(pinned))))
            }
        }
    }

    /// Ends the registration. The last one on a range waits for the GPU, so that the memory may be
    /// freed on return.
    pub fn unregister(mut self) -> Result<()> {
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        let Some(pinned) = self.0.take().filter(|_| !process::is_forked()) else { return Ok(()) };
        registry::release(&pinned, || {
            let unpin = || pinned.pool.unpins.time(|| pinned.pinning.release());
            unpin().inspect(|()| pinned.uncharge()).map_err(|cause| {
                let range = Span(&pinned.range);
                cause.reworded(format_args!(
                    "cannot unregister {range}, which must stay allocated: {cause}"
                ))
            })
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}

impl Pinned {
    unsafe fn new(
        pool: &Arc<Shared>,
        context: &'static Context,
        range: Range<usize>,
        access: Access,
    ) -> Result<Self> {
        let writable = check_mappings(&range, access)?;
        let pin = |access| {
            // SAFETY: the caller keeps the range mapped.
            let pin =
                || unsafe { Pinning::new(context, range.clone(), access == Access::ReadOnly) };
            pool.pins.time(pin).map(|pinning| (pinning, access))
        };
        let bytes = range.len();
        let pinned = pool.make_room([bytes; 2], pool.config().at_limit, |_| {
            let charge = pool.budget.charge(bytes)?;
            let pinned = pin(access).or_else(|error| match (error.kind(), access) {
                // A card without read-only registration can still take ordinary memory.
                (ErrorKind::Unsupported, Access::ReadOnly) if writable => {
                    pin(Access::ReadWrite).or(Err(error))
                }
                _ => Err(error),
            });
            Ok((pinned?, charge))
        });
        let ((pinning, access), charge) = pinned.map_err(|cause| match cause.kind() {
            ErrorKind::Overlap => {
                refusal(cause.kind(), &range, "someone else has pinned a part of it")
            }
            ErrorKind::Unsupported if cause.driver_code().is_some() => {
                let hint = match access {
                    Access::ReadWrite => "a mapped file can only be registered read-only",
                    Access::ReadOnly => "this kind of memory is unsupported",
                };
                cause.reworded(refusal(cause.kind(), &range, format_args!("{cause}; {hint}")))
            }
            ErrorKind::Unsupported => {
                refusal(cause.kind(), &range, format_args!("{cause}; {STAGED}"))
            }
            _ => pool.explain(cause, bytes),
        })?;
        pool.registered_bytes.fetch_add(bytes, Relaxed);
        Ok(Self { range, access, pinning, pool: pool.clone(), charge: Some(charge).into() })
    }

    fn uncharge(&self) {
        if self.charge.lock().take().is_some() {
            self.pool.registered_bytes.fetch_sub(self.range.len(), Relaxed);
        }
    }
}

const STAGED: &str = "upload and download work without registering it";

/// Refuses memory that the driver cannot take, and says whether all of it is writable.
fn check_mappings(range: &Range<usize>, access: Access) -> Result<bool> {
    let mappings = mappings_of(range.clone());
    let writable = mappings.iter().all(|mapping| mapping.writable);
    if mappings.iter().any(|mapping| !mapping.readable) {
        Err(refusal(ErrorKind::InvalidArgument, range, "not all of it is mapped and readable"))
    } else if mappings.iter().any(|mapping| mapping.private_file && mapping.writable) {
        // The driver accepts such a mapping, and has been seen to hang on it afterwards.
        let cause = format!(
            "a private, writable file mapping, as static data can be, is unsupported; {STAGED}"
        );
        Err(refusal(ErrorKind::Unsupported, range, cause))
    } else if access == Access::ReadWrite && !writable {
        Err(refusal(ErrorKind::InvalidArgument, range, "it is not writable; register it read-only"))
    } else {
        Ok(writable)
    }
}

/// Whether all of `range` is pinned already, by a pool or another library, and so not ours to unpin.
fn is_pinned_by_others(range: &Range<usize>, access: Access) -> Result<bool> {
    let Some(other) = pinned_range_at(range.start)?
        .map_or_else(|| pinned_range_at(range.end - 1), |found| Ok(Some(found)))?
    else {
        return Ok(false);
    };
    let held = if other.read_only { Access::ReadOnly } else { Access::ReadWrite };
    check_inside(range, access, &other.range, held).map(|()| true)
}

/// Fails unless `range` can ride on `other`, a pinned range that it overlaps.
fn check_inside(
    range: &Range<usize>,
    access: Access,
    other: &Range<usize>,
    held: Access,
) -> Result<()> {
    let cause = if range.start < other.start || range.end > other.end {
        "it is not inside it; register the whole once, before any part"
    } else if access == Access::ReadWrite && held == Access::ReadOnly {
        "that is read-only"
    } else {
        return Ok(());
    };
    let cause = format!("it overlaps the pinned range {}, and {cause}", Span(other));
    Err(refusal(ErrorKind::Overlap, range, cause))
}

fn refusal(kind: ErrorKind, range: &Range<usize>, cause: impl std::fmt::Display) -> Error {
    Error::new(kind, format_args!("cannot register {}: {cause}", Span(range)))
}

struct Span<'a>(&'a Range<usize>);

impl std::fmt::Display for Span<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x}..{:#x} ({})", self.0.start, self.0.end, size(self.0.len()))
    }
}
