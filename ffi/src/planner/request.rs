//! What a caller asks the planner for: the parts, the policy and each card's budget.

use pinlane_lane_planner::{
    BudgetRule, CardBudget, Parts, Planner, Policy, Resident, ThroughputModel,
};

use super::not_among;
use crate::args;
use crate::barrier::barrier;
use crate::growable::{self, Growable};
use crate::status::{Error, Result, pinlane_status};

/// What a plan makes the most of: a PINLANE_POLICY_ value.
pub type pinlane_policy = u32;
/// The most lanes, then the most slots: the greedy rule, and the default.
pub const PINLANE_POLICY_MOST_LANES: pinlane_policy = 0;
/// The most slots, then the most lanes on each card.
pub const PINLANE_POLICY_MOST_SLOTS: pinlane_policy = 1;
/// The most slots that can have a lane each.
pub const PINLANE_POLICY_LANE_EACH: pinlane_policy = 2;
/// The best throughput, given lane_share and slowdown.
pub const PINLANE_POLICY_THROUGHPUT: pinlane_policy = 3;

/// The sizes of the parts, and how to lay them out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pinlane_planner_config {
    /// Set by pinlane_planner_config_init.
    pub struct_size: usize,
    /// What each slot needs for itself.
    pub engine_bytes: u64,
    /// The working buffers of one evaluation.
    pub lane_bytes: u64,
    /// What a card holds once, if it has any slot.
    pub shared_bytes: u64,
    /// What to leave of every budget for the rest of the program.
    pub reserve_bytes: u64,
    /// Engines, lanes and the shared part are rounded up to a multiple of this. Default 1.
    pub granularity: u64,
    /// What the plan makes the most of.
    pub policy: pinlane_policy,
    /// The most slots on all cards together. Default SIZE_MAX: no cap.
    pub max_slots: usize,
    /// The most slots on any one card. Default SIZE_MAX: no cap.
    pub max_slots_per_card: usize,
    /// For PINLANE_POLICY_THROUGHPUT: the share of its time that a lone slot spends in its lane.
    pub lane_share: f64,
    /// For PINLANE_POLICY_THROUGHPUT: how much longer that takes beside a second lane, 0 to 1.
    pub slowdown: f64,
}

impl Default for pinlane_planner_config {
    fn default() -> Self {
        Self {
            struct_size: size_of::<Self>(),
            engine_bytes: 0,
            lane_bytes: 0,
            shared_bytes: 0,
            reserve_bytes: 0,
            granularity: 1,
            policy: PINLANE_POLICY_MOST_LANES,
            max_slots: usize::MAX,
            max_slots_per_card: usize::MAX,
            lane_share: 0.0,
            slowdown: 0.0,
        }
    }
}

// SAFETY: numbers only, the size first and a word last.
unsafe impl Growable for pinlane_planner_config {}

impl pinlane_planner_config {
    pub(super) fn planner(&self) -> Result<Planner> {
        let policy = match self.policy {
            PINLANE_POLICY_MOST_LANES => Policy::MostLanes,
            PINLANE_POLICY_MOST_SLOTS => Policy::MostSlots,
            PINLANE_POLICY_LANE_EACH => Policy::LaneEach,
            PINLANE_POLICY_THROUGHPUT => {
                Policy::Throughput(ThroughputModel::new(self.lane_share, self.slowdown)?)
            }
            other => return Err(not_among("policy", other, "PINLANE_POLICY_")),
        };
        let parts = Parts::new(self.engine_bytes, self.lane_bytes)
            .shared(self.shared_bytes)
            .reserve(self.reserve_bytes)
            .granularity(self.granularity);
        let mut planner = Planner::new(parts).policy(policy);
        if self.max_slots != usize::MAX {
            planner = planner.max_slots(self.max_slots);
        }
        if self.max_slots_per_card != usize::MAX {
            planner = planner.max_slots_per_card(self.max_slots_per_card);
        }
        Ok(planner)
    }
}

/// Fills `config` with the defaults. `size` is its sizeof.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_planner_config_init(
    config: *mut pinlane_planner_config,
    size: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a struct of this size.
    barrier(|| unsafe { growable::init(config, size, "config") })
}

/// What a plan may use on one card.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pinlane_card_budget {
    /// Set by pinlane_card_budget_init.
    pub struct_size: usize,
    /// The budget for everything that the plan puts on the card, the reserve included.
    pub bytes: u64,
    /// A bound on the reserve and what is yet to be allocated. Default UINT64_MAX: none.
    pub free_bytes: u64,
    /// The most slots on this card; 0 leaves it out. Default SIZE_MAX: no cap.
    pub max_slots: usize,
    /// The engines that exist already. Resident parts count against bytes but not free_bytes.
    pub resident_slots: usize,
    /// The lanes that exist already.
    pub resident_lanes: usize,
    /// Not 0 if the shared part exists already.
    pub resident_shared: usize,
}

impl Default for pinlane_card_budget {
    fn default() -> Self {
        Self {
            struct_size: size_of::<Self>(),
            bytes: 0,
            free_bytes: u64::MAX,
            max_slots: usize::MAX,
            resident_slots: 0,
            resident_lanes: 0,
            resident_shared: 0,
        }
    }
}

// SAFETY: integers only, the size first and a word last.
unsafe impl Growable for pinlane_card_budget {}

impl pinlane_card_budget {
    fn budget(&self) -> CardBudget {
        let (slots, lanes) = (self.resident_slots, self.resident_lanes);
        let resident = Resident::new(slots, lanes, self.resident_shared != 0);
        let budget = CardBudget::new(self.bytes).free_bytes(self.free_bytes).resident(resident);
        if self.max_slots == usize::MAX { budget } else { budget.max_slots(self.max_slots) }
    }
}

/// Fills `budget` with the defaults. `size` is its sizeof.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_card_budget_init(
    budget: *mut pinlane_card_budget,
    size: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a struct of this size.
    barrier(|| unsafe { growable::init(budget, size, "budget") })
}

/// The usual fraction of a card's total memory to plan with.
pub const PINLANE_DEFAULT_BUDGET_FRACTION: f64 = 0.8;
/// The usual margin to keep from the end of a card's free memory: 256 MiB.
pub const PINLANE_DEFAULT_BUDGET_MARGIN: u64 = 268_435_456;

// cbindgen needs literals.
const _: () = assert!(
    PINLANE_DEFAULT_BUDGET_FRACTION == BudgetRule::DEFAULT_FRACTION
        && PINLANE_DEFAULT_BUDGET_MARGIN == BudgetRule::DEFAULT_MARGIN
);

/// Sets the `bytes` of an initialised budget to a fraction of a card's total memory, and its
/// `free_bytes` to what is free, less a margin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_card_budget_from_memory(
    total_bytes: u64,
    free_bytes: u64,
    fraction: f64,
    margin_bytes: u64,
    budget: *mut pinlane_card_budget,
) -> pinlane_status {
    barrier(|| {
        let new = BudgetRule::new(fraction, margin_bytes)?.budget(total_bytes, free_bytes);
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { set_memory(budget, new) }
    })
}

/// `budget` is NULL or has the size that it states.
pub(super) unsafe fn set_memory(budget: *mut pinlane_card_budget, new: CardBudget) -> Result {
    let (bytes, free_bytes) = (new.bytes, new.free_bytes.unwrap_or(u64::MAX));
    // SAFETY: this function's contract.
    unsafe {
        let old = growable::read(budget, "budget")?;
        growable::write(budget, "budget", pinlane_card_budget { bytes, free_bytes, ..old })
    }
}

/// Reads an array whose stride is the caller's `sizeof`, which need not be ours.
/// `cards` is NULL or has `count` elements of the size that the first states.
pub(super) unsafe fn read_budgets(
    cards: *const pinlane_card_budget,
    count: usize,
) -> Result<Vec<CardBudget>> {
    args::check_range(cards, count, "cards")?;
    let (mut budgets, mut stride) = (Vec::new(), 0);
    for index in 0..count {
        // SAFETY: this function's contract.
        let card = unsafe { growable::read(cards.byte_add(index * stride), "cards") }?;
        if index > 0 && card.struct_size != stride {
            return Err(Error::invalid_argument(format_args!(
                "`cards[{index}]` has a struct_size of {}, and `cards[0]` of {stride}; \
                 pass each to pinlane_card_budget_init",
                card.struct_size
            )));
        }
        stride = card.struct_size;
        budgets.push(card.budget());
    }
    Ok(budgets)
}
