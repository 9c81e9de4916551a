//! Why there is no plan.

use pinlane_units::DecimalBytes;

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum PlanError {
    /// No card has room for one slot with its lane. `card` comes closest.
    #[error(
        "nothing fits: one slot needs {} with its lane, the shared part and the reserve, and the \
         roomiest card (card {card}) offers {}, which is {} ({short} bytes) too little; \
         raise the budget or shrink a part",
        DecimalBytes(*needs), DecimalBytes(*budget), DecimalBytes(*short)
    )]
    #[non_exhaustive]
    NothingFits { card: usize, needs: u64, budget: u64, short: u64 },

    /// The list of cards is empty.
    #[error("there is no card to plan for; give at least one budget")]
    NoCards,

    /// The caps leave room for no slot.
    #[error("a cap of 0 slots leaves nothing to plan; raise it to 1 or more")]
    ZeroCap,

    /// Engines take no memory, and no cap stands in for it.
    #[error(
        "engines of 0 bytes put no bound on the slots of card {card}; \
         give the engine's size or cap the slots"
    )]
    #[non_exhaustive]
    Unbounded { card: usize },

    /// The granularity is 0.
    #[error("the granularity cannot be 0 bytes; use 1 for no rounding")]
    ZeroGranularity,

    /// One of each part is more than a `u64` counts.
    #[error(
        "the sizes overflow: engine, lane, shared part and reserve come to {needs} bytes, \
         and the most is {}; check their units",
        u64::MAX
    )]
    #[non_exhaustive]
    PartsOverflow { needs: u128 },

    /// The slots are more than a `usize` counts.
    #[error("the number of slots overflows; check the units of the sizes or cap the slots")]
    SlotsOverflow,

    /// What is resident on a card does not fit in its budget.
    #[error(
        "the resident parts of card {card} need {needs} bytes with the reserve, and its budget is \
         {budget} bytes; the budget must cover them too"
    )]
    #[non_exhaustive]
    ResidentOverBudget { card: usize, needs: u128, budget: u64 },

    /// More slots are resident than a cap allows.
    #[error("{resident} slots are resident where the cap is {cap}; raise the cap")]
    #[non_exhaustive]
    ResidentOverCap { resident: u128, cap: usize },

    /// Re-planning named a card that the plan does not have.
    #[error("there is no card {card} in this plan: its cards are 0 to {}", cards - 1)]
    #[non_exhaustive]
    NoSuchCard { card: usize, cards: usize },

    /// The fraction of a [`BudgetRule`](crate::BudgetRule) is out of range.
    #[error(
        "the fraction of a card's memory must be above 0 and at most 1, not {fraction}; \
         write 80% as 0.8"
    )]
    #[non_exhaustive]
    BadFraction { fraction: f64 },

    /// The lane share of a [`ThroughputModel`](crate::ThroughputModel) is out of range.
    #[error(
        "the share of time in a lane must be above 0 and at most 1, not {lane_share}; \
         write 60% as 0.6"
    )]
    #[non_exhaustive]
    BadLaneShare { lane_share: f64 },

    /// The slow-down of a [`ThroughputModel`](crate::ThroughputModel) is out of range.
    #[error(
        "the slow-down must be from 0 to 1, not {slowdown}; \
         write 9% as 0.09, and 1 for lanes that gain nothing side by side"
    )]
    #[non_exhaustive]
    BadSlowdown { slowdown: f64 },
}
