//! The sizes of the things that a plan places.

use super::PlanError;

/// One of the things that a program allocates on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// What each slot has to itself.
    Engine,
    /// The working buffers of one evaluation.
    Lane,
    /// What all slots of a card have in common.
    Shared,
}

/// The size of each part in bytes, the same on every card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Parts {
    pub(super) engine: u64,
    pub(super) lane: u64,
    pub(super) shared: u64,
    pub(super) reserve: u64,
    granularity: u64,
}

impl Parts {
    /// An engine and a lane of these sizes, with no shared part and no reserve.
    ///
    /// Lanes of no size give every slot its own. Engines of no size need a cap on slots.
    pub fn new(engine: u64, lane: u64) -> Self {
        Self { engine, lane, shared: 0, reserve: 0, granularity: 1 }
    }

    /// Sets the size of the part that a card holds once, if it has any slot.
    pub fn shared(self, bytes: u64) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Leaves this much of every budget for the rest of the program.
    pub fn reserve(self, bytes: u64) -> Self {
        Self { reserve: bytes, ..self }
    }

    /// Counts each engine, lane and shared part as a whole number of such units.
    /// `cudaMalloc` hands out large buffers in units of 2 MiB.
    pub fn granularity(self, bytes: u64) -> Self {
        Self { granularity: bytes, ..self }
    }

    /// The sizes as the allocator will count them. Their sum fits in a `u64`.
    pub(super) fn rounded(self) -> Result<Self, PlanError> {
        if self.granularity == 0 {
            return Err(PlanError::ZeroGranularity);
        }
        let sizes = [self.engine, self.lane, self.shared]
            .map(|bytes| u128::from(bytes).next_multiple_of(self.granularity.into()));
        let needs = sizes.iter().sum::<u128>() + u128::from(self.reserve);
        if u64::try_from(needs).is_err() {
            return Err(PlanError::PartsOverflow { needs });
        }
        let [engine, lane, shared] = sizes.map(|bytes| bytes as u64);
        Ok(Self { engine, lane, shared, ..self })
    }

    pub(super) fn size_of(&self, part: Part) -> u64 {
        match part {
            Part::Engine => self.engine,
            Part::Lane => self.lane,
            Part::Shared => self.shared,
        }
    }

    /// The bytes of these parts, without the reserve. Wide, so that sums of them are exact too.
    pub(super) fn bytes(&self, slots: usize, lanes: usize, shared: bool) -> u128 {
        // No count can overflow this, because the three sizes together fit in a `u64`.
        slots as u128 * u128::from(self.engine)
            + lanes as u128 * u128::from(self.lane)
            + u128::from(shared) * u128::from(self.shared)
    }

    /// The budget that so many slots and lanes need.
    pub(super) fn needs(&self, slots: usize, lanes: usize) -> u128 {
        self.bytes(slots, lanes, true) + u128::from(self.reserve)
    }
}
