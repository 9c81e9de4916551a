//! The part that a card's first slot makes and its last one takes away.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pinlane_lane_planner::{Share, SharedPart};

use super::owned::{Owned, pinlane_part_destroy_fn};
use crate::args::{self, Out};
use crate::barrier::{barrier, barrier_or};
use crate::status::{Error, PINLANE_ERROR_CALLBACK, PINLANE_OK, Result, pinlane_status};

/// The place for one card's shared part. Any thread may use it.
#[derive(Default)]
pub struct pinlane_shared_part {
    place: SharedPart<Owned>,
    /// Lets a slot learn the part's address without waiting for its lock. Joining orders the accesses.
    latest: AtomicPtr<c_void>,
}

/// One slot's share in a shared part.
pub struct pinlane_share {
    share: Share<Owned>,
    part: *mut c_void,
}

/// Makes a shared part, and returns PINLANE_OK if it could. It must not throw.
pub type pinlane_part_make_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, part: *mut *mut c_void) -> pinlane_status>;

/// Uses a shared part, and returns PINLANE_OK if it could. It must not throw.
pub type pinlane_part_use_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, part: *mut c_void) -> pinlane_status>;

/// Makes a place with no part in it yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_shared_part_create(
    out: *mut *mut pinlane_shared_part,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or a valid pointer.
        unsafe { Out::new(out, "out") }?.write_handle(pinlane_shared_part::default());
        Ok(())
    })
}

/// Gives up the handle. Shares stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_shared_part_destroy(
    place: *mut pinlane_shared_part,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        drop(unsafe { args::take_handle(place) });
        Ok(())
    })
}

/// Takes a share in the part, and calls `make` if nobody has one; if that fails, the next slot
/// tries. Other slots wait meanwhile, so neither `make` nor `destroy` may use this place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_shared_part_join(
    place: *const pinlane_shared_part,
    make: pinlane_part_make_fn,
    destroy: pinlane_part_destroy_fn,
    user: *mut c_void,
    out: *mut *mut pinlane_share,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (place, out) = unsafe { (args::reference(place, "place")?, Out::new(out, "out")?) };
        let make = make.ok_or_else(|| args::null("make"))?;
        let share = place.place.try_join(|| -> Result<Owned> {
            let mut part = ptr::null_mut();
            // SAFETY: the caller passes a `user` that suits `make`.
            succeeded(unsafe { make(user, &mut part) }, "make")?;
            place.latest.store(part, Relaxed);
            // SAFETY: the caller passes a `destroy` that suits what `make` makes.
            Ok(unsafe { Owned::new(part, destroy) })
        })?;
        out.write_handle(pinlane_share { share, part: place.latest.load(Relaxed) });
        Ok(())
    })
}

/// The part without its lock, for what no slot changes; NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_share_ptr(share: *const pinlane_share) -> *mut c_void {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(ptr::null_mut(), || Ok(unsafe { args::reference(share, "share") }?.part))
}

/// Calls `body` with the sole use of the part. The lock is apart from any lane's, and `body` must
/// not take it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_share_with_lock(
    share: *const pinlane_share,
    body: pinlane_part_use_fn,
    user: *mut c_void,
) -> pinlane_status {
    barrier(|| {
        let body = body.ok_or_else(|| args::null("body"))?;
        // SAFETY: the caller passes NULL or a valid handle.
        let part = unsafe { args::reference(share, "share") }?.share.lock();
        // SAFETY: the caller passes a `user` that suits `body`.
        succeeded(unsafe { body(user, part.ptr) }, "body")
    })
}

/// Gives up a share. The last one destroys the part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_share_release(share: *mut pinlane_share) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        drop(unsafe { args::take_handle(share) });
        Ok(())
    })
}

fn succeeded(status: pinlane_status, callback: &str) -> Result {
    if status == PINLANE_OK {
        return Ok(());
    }
    let message = format!("the shared part's `{callback}` callback returned status {status}");
    Err(Error::new(PINLANE_ERROR_CALLBACK, message))
}
