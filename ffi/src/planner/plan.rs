//! Making a plan, and reading it.

use std::ffi::c_char;

use pinlane_lane_planner::{CardPlan, Limit, Part, Plan, Resident, Slot, ThroughputModel};

use super::not_among;
use super::request::{pinlane_card_budget, pinlane_planner_config, read_budgets};
use crate::args::{self, Out};
use crate::barrier::{barrier, barrier_or};
use crate::growable::{self, Growable};
use crate::status::{Error, pinlane_status};

/// How many slots and lanes each card gets. It never changes, so any thread may read it.
pub struct pinlane_plan(Plan);

/// Why a card has no further slot: a PINLANE_PLAN_LIMIT_ value.
pub type pinlane_plan_limit = u32;
/// It would pass the budget.
pub const PINLANE_PLAN_LIMIT_BUDGET: pinlane_plan_limit = 0;
/// Less memory is free than the budget allows.
pub const PINLANE_PLAN_LIMIT_FREE_MEMORY: pinlane_plan_limit = 1;
/// An allocation on this card has failed.
pub const PINLANE_PLAN_LIMIT_FAILED_ALLOCATION: pinlane_plan_limit = 2;
/// The card has as many slots as its cap allows.
pub const PINLANE_PLAN_LIMIT_CARD_CAP: pinlane_plan_limit = 3;
/// The cards together have as many slots as their cap allows.
pub const PINLANE_PLAN_LIMIT_TOTAL_CAP: pinlane_plan_limit = 4;
/// It would fit, but add no throughput.
pub const PINLANE_PLAN_LIMIT_THROUGHPUT: pinlane_plan_limit = 5;

/// One of the things that a program allocates on a card: a PINLANE_PART_ value.
pub type pinlane_part = u32;
/// What each slot has to itself.
pub const PINLANE_PART_ENGINE: pinlane_part = 0;
/// The working buffers of one evaluation.
pub const PINLANE_PART_LANE: pinlane_part = 1;
/// What all slots of a card have in common.
pub const PINLANE_PART_SHARED: pinlane_part = 2;

/// One card's layout. The five sizes after `budget_bytes` add up to it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct pinlane_card_plan {
    /// Set by pinlane_card_plan_init.
    pub struct_size: usize,
    /// The slots on this card.
    pub slots: usize,
    /// Its lanes: no more than its slots, and at least one if it has a slot.
    pub lanes: usize,
    /// Why it has no further slot.
    pub limit: pinlane_plan_limit,
    /// Its budget, lowered to what its free memory and any failed allocation allow.
    pub budget_bytes: u64,
    /// Left for the rest of the program.
    pub reserve_bytes: u64,
    /// The shared part.
    pub shared_bytes: u64,
    /// All engines.
    pub engines_bytes: u64,
    /// All lanes.
    pub lanes_bytes: u64,
    /// What is left over.
    pub unused_bytes: u64,
    /// The bytes by which one more slot passes the budget, or 0 if it fits.
    pub next_slot_needs: u64,
    /// The same for one more lane, with an engine if every slot has a lane already.
    pub next_lane_needs: u64,
}

// SAFETY: integers only, the size first and a word last.
unsafe impl Growable for pinlane_card_plan {}

impl From<&CardPlan> for pinlane_card_plan {
    fn from(card: &CardPlan) -> Self {
        Self {
            struct_size: size_of::<Self>(),
            slots: card.slots,
            lanes: card.lanes,
            limit: match card.limit {
                Limit::FreeMemory => PINLANE_PLAN_LIMIT_FREE_MEMORY,
                Limit::FailedAllocation => PINLANE_PLAN_LIMIT_FAILED_ALLOCATION,
                Limit::CardCap => PINLANE_PLAN_LIMIT_CARD_CAP,
                Limit::TotalCap => PINLANE_PLAN_LIMIT_TOTAL_CAP,
                Limit::Throughput => PINLANE_PLAN_LIMIT_THROUGHPUT,
                _ => PINLANE_PLAN_LIMIT_BUDGET,
            },
            budget_bytes: card.budget,
            reserve_bytes: card.bytes.reserve,
            shared_bytes: card.bytes.shared,
            engines_bytes: card.bytes.engines,
            lanes_bytes: card.bytes.lanes,
            unused_bytes: card.bytes.unused,
            next_slot_needs: card.next_slot_needs,
            next_lane_needs: card.next_lane_needs,
        }
    }
}

/// Where one slot runs.
#[repr(C)]
pub struct pinlane_slot {
    /// The card's place in the plan.
    pub card: usize,
    /// The slot's number on its card.
    pub index_on_card: usize,
    /// Its planned lane on that card: its own, or else the least used one.
    pub lane: usize,
    /// Whether it is that lane's first slot, and so the one to allocate it.
    pub makes_lane: bool,
}

/// Plans `card_count` cards, without starting CUDA. A card too small for a slot gets none; if that
/// goes for every card, the status is PINLANE_ERROR_DOES_NOT_FIT and the message says by how much.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_create(
    config: *const pinlane_planner_config,
    cards: *const pinlane_card_budget,
    card_count: usize,
    out: *mut *mut pinlane_plan,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (config, cards, out) = unsafe {
            let config = growable::read(config, "config")?;
            (config, read_budgets(cards, card_count)?, Out::new(out, "out")?)
        };
        out.write_handle(pinlane_plan(config.planner()?.plan(cards)?));
        Ok(())
    })
}

/// Makes a new plan after allocating the part `failed` on `card` has failed, with the `built_` parts
/// in place there. That card keeps its working slots and is asked for less; the others keep theirs,
/// and take over slots if max_slots held them back. The old plan stays valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_replan(
    plan: *const pinlane_plan,
    card: usize,
    built_slots: usize,
    built_lanes: usize,
    built_shared: bool,
    failed: pinlane_part,
    out: *mut *mut pinlane_plan,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (plan, out) = unsafe { (args::reference(plan, "plan")?, Out::new(out, "out")?) };
        let failed = match failed {
            PINLANE_PART_ENGINE => Part::Engine,
            PINLANE_PART_LANE => Part::Lane,
            PINLANE_PART_SHARED => Part::Shared,
            other => return Err(not_among("failed", other, "PINLANE_PART_")),
        };
        let built = Resident::new(built_slots, built_lanes, built_shared);
        out.write_handle(pinlane_plan(plan.0.replan(card, built, failed)?));
        Ok(())
    })
}

/// Destroys a plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_destroy(plan: *mut pinlane_plan) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller gives up its handle.
        drop(unsafe { args::take_handle(plan) });
        Ok(())
    })
}

/// The number of cards; 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_card_count(plan: *const pinlane_plan) -> usize {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(0, || Ok(unsafe { args::reference(plan, "plan") }?.0.cards().len()))
}

/// The slots of all cards; 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_slot_count(plan: *const pinlane_plan) -> usize {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(0, || Ok(unsafe { args::reference(plan, "plan") }?.0.slot_count()))
}

/// The lanes of all cards; 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_lane_count(plan: *const pinlane_plan) -> usize {
    // SAFETY: the caller passes NULL or a valid handle.
    barrier_or(0, || Ok(unsafe { args::reference(plan, "plan") }?.0.lane_count()))
}

/// Prepares `card` for pinlane_plan_card. `size` is its sizeof.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_card_plan_init(
    card: *mut pinlane_card_plan,
    size: usize,
) -> pinlane_status {
    // SAFETY: the caller passes NULL or a struct of this size.
    barrier(|| unsafe { growable::init(card, size, "card") })
}

/// The layout of one card.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_card(
    plan: *const pinlane_plan,
    index: usize,
    out: *mut pinlane_card_plan,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or a valid handle.
        let cards = unsafe { args::reference(plan, "plan") }?.0.cards();
        let card = cards.get(index).ok_or_else(|| past_the_end("card", index, cards.len()))?;
        // SAFETY: the caller passes NULL or a struct of the size that it states.
        unsafe { growable::write(out, "out", card.into()) }
    })
}

/// Where a slot runs. Slots are numbered in the order in which to start them: round the cards, and
/// all that make a lane before any that shares one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_slot(
    plan: *const pinlane_plan,
    index: usize,
    out: *mut pinlane_slot,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (plan, out) = unsafe { (&args::reference(plan, "plan")?.0, Out::new(out, "out")?) };
        let Slot { card, index_on_card, lane, makes_lane, .. } =
            plan.slot(index).ok_or_else(|| past_the_end("slot", index, plan.slot_count()))?;
        out.write(pinlane_slot { card, index_on_card, lane, makes_lane });
        Ok(())
    })
}

/// The predicted throughput of all cards, as a multiple of a lone slot's. The two figures are those
/// of pinlane_planner_config.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_throughput(
    plan: *const pinlane_plan,
    lane_share: f64,
    slowdown: f64,
    out: *mut f64,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (plan, out) = unsafe { (args::reference(plan, "plan")?, Out::new(out, "out")?) };
        out.write(plan.0.throughput(&ThroughputModel::new(lane_share, slowdown)?));
        Ok(())
    })
}

/// The plan in words, with a bar for each card, in GB or with `binary_units` in GiB. As with
/// snprintf, `buffer` gets what fits, and `length`, unless NULL, the length of the whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_plan_explain(
    plan: *const pinlane_plan,
    binary_units: bool,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or a valid handle.
        let plan = &unsafe { args::reference(plan, "plan") }?.0;
        let text = if binary_units { format!("{plan:#}") } else { format!("{plan}") };
        // SAFETY: the caller passes NULL or valid pointers.
        unsafe { args::write_text(&text, buffer, capacity, length) }
    })
}

#[cold]
fn past_the_end(noun: &str, index: usize, count: usize) -> Error {
    let last = count - 1;
    Error::invalid_argument(format_args!(
        "there is no {noun} {index} in this plan: its {noun}s are 0 to {last}"
    ))
}
