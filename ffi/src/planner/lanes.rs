//! One card's lanes, and leases on them.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

#[cfg(feature = "cuda")]
use pinlane_lane_planner::StreamLease;
use pinlane_lane_planner::{Lanes, LanesStats, Lease, Pick};

use super::not_among;
use super::owned::{Owned, pinlane_part_destroy_fn};
use crate::args::{self, Out};
use crate::barrier::{barrier, barrier_or};
use crate::growable::{self, Growable};
use crate::status::{Result, pinlane_status};

/// The lanes of one card, leased in the order of asking. Any thread may use them.
pub struct pinlane_lanes(pub(super) Lanes<Owned>);

/// The sole use of one lane.
pub struct pinlane_lease {
    buffers: *mut c_void,
    index: usize,
    was_abandoned: bool,
    held: Held,
}

enum Held {
    OnHost(Lease<Owned>),
    #[cfg(feature = "cuda")]
    OnStream(StreamLease<'static, Owned>),
}

impl From<Lease<Owned>> for pinlane_lease {
    fn from(lease: Lease<Owned>) -> Self {
        let (buffers, index, was_abandoned) = (lease.ptr, lease.index(), lease.was_abandoned());
        Self { buffers, index, was_abandoned, held: Held::OnHost(lease) }
    }
}

#[cfg(feature = "cuda")]
impl From<StreamLease<'static, Owned>> for pinlane_lease {
    fn from(lease: StreamLease<'static, Owned>) -> Self {
        let (buffers, index, was_abandoned) = (lease.ptr, lease.index(), lease.was_abandoned());
        Self { buffers, index, was_abandoned, held: Held::OnStream(lease) }
    }
}

/// Which lane a slot asks for: a PINLANE_PICK_ value.
pub type pinlane_pick = u32;
/// Any lane. The lane number is ignored.
pub const PINLANE_PICK_ANY: pinlane_pick = 0;
/// The numbered lane if it is free, and otherwise any, so that none idles while a slot waits.
pub const PINLANE_PICK_PREFER: pinlane_pick = 1;
/// The numbered lane and no other.
pub const PINLANE_PICK_ONLY: pinlane_pick = 2;

pub(super) fn pick_of(pick: pinlane_pick, lane: usize) -> Result<Pick> {
    match pick {
        PINLANE_PICK_ANY => Ok(Pick::Any),
        PINLANE_PICK_PREFER => Ok(Pick::Prefer(lane)),
        PINLANE_PICK_ONLY => Ok(Pick::Only(lane)),
        other => Err(not_among("pick", other, "PINLANE_PICK_")),
    }
}

pub(super) fn timeout_of(nanoseconds: u64) -> Duration {
    if nanoseconds == u64::MAX { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

/// How busy a card's lanes are.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct pinlane_lanes_stats {
    /// Set by pinlane_lanes_stats_init.
    pub struct_size: usize,
    /// The number of lanes.
    pub lanes: usize,
    /// The lanes on lease now.
    pub leased: usize,
    /// The slots waiting now.
    pub waiting: usize,
    /// The leases granted so far.
    pub leases: u64,
    /// The requests so far that found no lane free.
    pub waits: u64,
    /// Those of them that gave up.
    pub timeouts: u64,
}

// SAFETY: integers only, the size first and a word last.
unsafe impl Growable for pinlane_lanes_stats {}

/// Makes a set with no lane in it yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_create(out: *mut *mut pinlane_lanes) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or a valid pointer.
        unsafe { Out::new(out, "out") }?.write_handle(pinlane_lanes(Lanes::new()));
        Ok(())
    })
}

/// Gives up the handle. The lanes' buffers are destroyed once every lease has ended and the card
/// has finished what was handed over; the call that lets go of them last waits for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_destroy(lanes: *mut pinlane_lanes) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        drop(unsafe { args::take_handle(lanes) });
        Ok(())
    })
}

/// Adds a lane, even while others are in use. On success the set owns `buffers`, and `index`,
/// unless NULL, gets the lane's number: 0 for the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_add(
    lanes: *const pinlane_lanes,
    buffers: *mut c_void,
    destroy: pinlane_part_destroy_fn,
    index: *mut usize,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers, and a `destroy` that suits `buffers`.
        unsafe {
            let added = args::reference(lanes, "lanes")?.0.add(Owned::new(buffers, destroy));
            if !index.is_null() {
                index.write(added);
            }
        }
        Ok(())
    })
}

/// Waits for a lane, for `timeout_ns` at most: 0 only tries, and UINT64_MAX never gives up.
/// Keep the lease until the GPU has finished with the lane.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_lease(
    lanes: *const pinlane_lanes,
    pick: pinlane_pick,
    lane: usize,
    timeout_ns: u64,
    out: *mut *mut pinlane_lease,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (lanes, out) = unsafe { (args::reference(lanes, "lanes")?, Out::new(out, "out")?) };
        let lease = lanes.0.lease_timeout(pick_of(pick, lane)?, timeout_of(timeout_ns))?;
        out.write_handle(lease.into());
        Ok(())
    })
}

/// Prepares `stats` for pinlane_lanes_get_stats. `size` is its sizeof.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_stats_init(
    stats: *mut pinlane_lanes_stats,
    size: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a struct of this size.
    barrier(|| unsafe { growable::init(stats, size, "stats") })
}

/// How busy the lanes are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_get_stats(
    lanes: *const pinlane_lanes,
    out: *mut pinlane_lanes_stats,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or a valid handle.
        let LanesStats { lanes, leased, waiting, leases, waits, timeouts, .. } =
            unsafe { args::reference(lanes, "lanes") }?.0.stats();
        let struct_size = size_of::<pinlane_lanes_stats>();
        let stats =
            pinlane_lanes_stats { struct_size, lanes, leased, waiting, leases, waits, timeouts };
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { growable::write(out, "out", stats) }
    })
}

/// The buffers that the lane was added with; NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lease_buffers(lease: *const pinlane_lease) -> *mut c_void {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(ptr::null_mut(), || Ok(unsafe { args::reference(lease, "lease") }?.buffers))
}

/// The number of the lane; SIZE_MAX for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lease_index(lease: *const pinlane_lease) -> usize {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(usize::MAX, || Ok(unsafe { args::reference(lease, "lease") }?.index))
}

/// Whether the last holder abandoned the lane. Its work may then be half done, and unless its lease
/// was on a stream, what it launched may still be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lease_was_abandoned(lease: *const pinlane_lease) -> bool {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(false, || Ok(unsafe { args::reference(lease, "lease") }?.was_abandoned))
}

/// Ends a lease. It does not wait for the card.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lease_release(lease: *mut pinlane_lease) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        drop(unsafe { args::take_handle(lease) });
        Ok(())
    })
}

/// Ends a lease in the middle of an evaluation, and tells the next holder so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lease_abandon(lease: *mut pinlane_lease) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        match unsafe { args::take_handle(lease) }.map(|lease| lease.held) {
            Some(Held::OnHost(lease)) => lease.abandon(),
            #[cfg(feature = "cuda")]
            Some(Held::OnStream(lease)) => lease.abandon(),
            None => {}
        }
        Ok(())
    })
}
