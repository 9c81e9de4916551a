//! The planner's calls that need a card: its budget, and hand-over on the device.

use pinlane_lane_planner::{BudgetRule, Card};

use super::lanes::{pick_of, pinlane_lanes, pinlane_lease, pinlane_pick, timeout_of};
use super::request::{pinlane_card_budget, set_memory};
use crate::args::{self, Out};
use crate::barrier::barrier;
use crate::cuda::{self, CUstream_st};
use crate::status::pinlane_status;

/// pinlane_card_budget_from_memory for a real card as it is now. A card without a context gets one
/// only for the length of this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_card_budget_for_card(
    card: usize,
    fraction: f64,
    margin_bytes: u64,
    budget: *mut pinlane_card_budget,
) -> pinlane_status {
    barrier(|| {
        let new = BudgetRule::new(fraction, margin_bytes)?.for_card(Card::new(card)?)?;
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { set_memory(budget, new) }
    })
}

/// pinlane_lanes_lease with hand-over on the device: work queued on `stream` from now on runs after
/// the last holder's, and the lease may end right after the last launch. Use the lane only on
/// `stream`, which must outlive the lease and must not be capturing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_lanes_lease_on(
    lanes: *const pinlane_lanes,
    stream: *mut CUstream_st,
    pick: pinlane_pick,
    lane: usize,
    timeout_ns: u64,
    out: *mut *mut pinlane_lease,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (lanes, out) = unsafe { (args::reference(lanes, "lanes")?, Out::new(out, "out")?) };
        // SAFETY: the caller keeps the stream until the lease has ended.
        let stream = unsafe { cuda::stream(stream) };
        let lease = lanes.0.lease_on_raw(stream, pick_of(pick, lane)?, timeout_of(timeout_ns))?;
        out.write_handle(lease.into());
        Ok(())
    })
}
