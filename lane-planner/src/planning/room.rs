//! What fits on one card. Everything is in closed form, so no count makes it slow.

use super::{CardBudget, Limit, Parts, PlanError};

/// A card's budget, with what earlier plans and failures have added to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Card {
    pub budget: CardBudget,
    /// The slots and lanes that the plan may not take away.
    pub kept: (usize, usize),
    /// The most that the card can hold, as a failed allocation has shown.
    pub found: Option<u128>,
}

impl From<CardBudget> for Card {
    fn from(budget: CardBudget) -> Self {
        Self { budget, kept: budget.resident.working(), found: None }
    }
}

/// The layouts that one card allows: from what is kept up to its budget and its cap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    parts: Parts,
    /// The tightest bound on the card's bytes, and which one it is.
    pub budget: u64,
    pub bound: Limit,
    pub cap: usize,
    pub kept_slots: usize,
    pub fewest_lanes: usize,
}

impl Room {
    pub fn new(index: usize, card: &Card, parts: Parts, cap: usize) -> Result<Self, PlanError> {
        let CardBudget { bytes, free_bytes: free, max_slots, resident } = card.budget;
        let (kept_slots, kept_lanes) = card.kept;
        let cap = max_slots.map_or(cap, |own| own.min(cap));
        if kept_slots > cap {
            return Err(PlanError::ResidentOverCap { resident: kept_slots as u128, cap });
        }
        let kept = if kept_slots == 0 { 0 } else { parts.needs(kept_slots, kept_lanes) };
        if kept > bytes.into() {
            return Err(PlanError::ResidentOverBudget { card: index, needs: kept, budget: bytes });
        }

        let allocated = parts.bytes(resident.slots, resident.lanes, resident.shared);
        let reachable = free.map(|free| allocated + u128::from(free));
        let (mut budget, mut bound) = (bytes, Limit::Budget);
        for (most, why) in [(reachable, Limit::FreeMemory), (card.found, Limit::FailedAllocation)] {
            // What is kept needs no new memory, however little is left.
            if let Some(most) = most.map(|most| most.max(kept))
                && most < budget.into()
            {
                (budget, bound) = (most as u64, why);
            }
        }
        Ok(Self { parts, budget, bound, cap, kept_slots, fewest_lanes: kept_lanes.max(1) })
    }

    /// The bytes by which a layout is too big: 0 if it fits.
    pub fn shortfall(&self, slots: usize, lanes: usize) -> u64 {
        let short = self.parts.needs(slots, lanes).saturating_sub(self.budget.into());
        short.try_into().unwrap_or(u64::MAX)
    }

    /// The most slots that can have a lane each, or the kept ones if they are more.
    pub fn slots_with_own_lanes(&self) -> usize {
        self.count(self.parts.engine + self.parts.lane, 0, 0).min(self.cap).max(self.kept_slots)
    }

    /// The most slots that fit beside so many lanes, or beside the fewest allowed.
    pub fn slots_beside(&self, lanes: usize) -> usize {
        self.count(self.parts.engine, 0, lanes.max(self.fewest_lanes)).min(self.cap)
    }

    /// The most lanes that fit beside so many slots and that these can use.
    pub fn lanes_beside(&self, slots: usize) -> usize {
        self.count(self.parts.lane, slots, 0).min(slots)
    }

    /// How many things of one size fit beside a layout.
    fn count(&self, size: u64, slots: usize, lanes: usize) -> usize {
        let Some(left) = u128::from(self.budget).checked_sub(self.parts.needs(slots, lanes)) else {
            return 0;
        };
        (left as u64).checked_div(size).and_then(|n| n.try_into().ok()).unwrap_or(usize::MAX)
    }
}
