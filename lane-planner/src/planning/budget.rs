//! What a plan may use on one card.

use super::PlanError;

/// The parts that the program has already allocated on a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resident {
    /// The engines that exist.
    pub slots: usize,
    /// The lanes that exist.
    pub lanes: usize,
    /// Whether the shared part exists.
    pub shared: bool,
}

impl Resident {
    /// So many engines and lanes, with or without the shared part.
    pub fn new(slots: usize, lanes: usize, shared: bool) -> Self {
        Self { slots, lanes, shared }
    }

    /// The slots and lanes that may be at work, and so cannot be taken away.
    pub(super) fn working(self) -> (usize, usize) {
        match self.lanes {
            0 => (0, 0),
            lanes => (self.slots, lanes.min(self.slots)),
        }
    }
}

/// What a plan may use on one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct CardBudget {
    /// For everything that the plan puts on the card, the reserve included.
    pub bytes: u64,
    /// A bound on the reserve and what is yet to be allocated.
    pub free_bytes: Option<u64>,
    /// The most slots on this card.
    pub max_slots: Option<usize>,
    /// The parts that exist already.
    pub resident: Resident,
}

impl CardBudget {
    /// A budget for everything that the plan puts on the card, the reserve included.
    pub fn new(bytes: u64) -> Self {
        Self { bytes, free_bytes: None, max_slots: None, resident: Resident::default() }
    }

    /// Also keeps the reserve and what is yet to be allocated within this much free memory.
    pub fn free_bytes(self, bytes: u64) -> Self {
        Self { free_bytes: Some(bytes), ..self }
    }

    /// Caps the slots on this card. A cap of 0 leaves the card out.
    pub fn max_slots(self, slots: usize) -> Self {
        Self { max_slots: Some(slots), ..self }
    }

    /// Names the parts that already exist. They count once: against the budget, and not against
    /// the free memory, which they have left already.
    ///
    /// The plan keeps them. The exceptions cannot be at work, and may have to be freed: lanes
    /// that outnumber the slots, and engines on a card with no lane.
    pub fn resident(self, resident: Resident) -> Self {
        Self { resident, ..self }
    }
}

/// Makes a budget from a card's memory: a fraction of the total, but never more than is free,
/// less a margin. The default is 80% and 256 MiB.
///
/// A fraction of the total comes out the same whichever process asks first, so four MPI ranks
/// that share a card can each take 20%.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetRule {
    fraction: f64,
    margin: u64,
}

impl BudgetRule {
    /// The fraction of the default rule.
    pub const DEFAULT_FRACTION: f64 = 0.8;
    /// The margin of the default rule.
    pub const DEFAULT_MARGIN: u64 = 256 << 20;

    /// A rule with a fraction above 0 and at most 1, and a margin in bytes.
    pub fn new(fraction: f64, margin: u64) -> Result<Self, PlanError> {
        if fraction > 0.0 && fraction <= 1.0 {
            Ok(Self { fraction, margin })
        } else {
            Err(PlanError::BadFraction { fraction })
        }
    }

    /// The budget of a card with this much memory in all, and this much of it free.
    pub fn budget(&self, total: u64, free: u64) -> CardBudget {
        // In billionths, a decimal fraction is exact although its `f64` is not.
        const BILLION: u32 = 1_000_000_000;
        let billionths = (self.fraction * f64::from(BILLION)).round() as u128;
        let bytes = u128::from(total) * billionths / u128::from(BILLION);
        CardBudget::new(bytes as u64).free_bytes(free.saturating_sub(self.margin))
    }
}

#[cfg(feature = "cuda")]
impl BudgetRule {
    /// The budget of a real card as it is now. A card without a context gets one only for the
    /// length of this call, and its memory is counted as used, as it will be when slots run there.
    pub fn for_card(&self, card: crate::Card) -> Result<CardBudget, crate::CudaError> {
        let memory = card.memory()?;
        Ok(self.budget(memory.total as u64, memory.free as u64))
    }

    /// [`for_card`](Self::for_card) for each of the machine's cards, in CUDA's order.
    pub fn for_all_cards(&self) -> Result<Vec<CardBudget>, crate::CudaError> {
        crate::Card::all()?.map(|card| self.for_card(card)).collect()
    }
}

impl Default for BudgetRule {
    fn default() -> Self {
        Self { fraction: Self::DEFAULT_FRACTION, margin: Self::DEFAULT_MARGIN }
    }
}
