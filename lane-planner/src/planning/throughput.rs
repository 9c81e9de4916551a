//! Predicts how much work a layout gets done.

use super::PlanError;

/// Predicts a card's throughput from two figures that a program can measure.
///
/// Every slot repeats evaluations of one length, part of each in a lane. With `k` lanes busy,
/// that part takes `1 + slowdown * (k - 1)` times as long. The time outside a lane does not change,
/// so each slot is taken to have a CPU core of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThroughputModel {
    lane_share: f64,
    slowdown: f64,
}

impl ThroughputModel {
    /// `lane_share` is the share of its time that a lone slot spends in its lane, above 0 and at
    /// most 1. `slowdown` is how much longer that part takes beside a second one: 0 if lanes do
    /// not disturb each other, 1 if they take turns.
    pub fn new(lane_share: f64, slowdown: f64) -> Result<Self, PlanError> {
        if !(lane_share > 0.0 && lane_share <= 1.0) {
            return Err(PlanError::BadLaneShare { lane_share });
        }
        if !(0.0..=1.0).contains(&slowdown) {
            return Err(PlanError::BadSlowdown { slowdown });
        }
        Ok(Self { lane_share, slowdown })
    }

    /// The throughput of one card, as a multiple of a lone slot's.
    pub fn predict(&self, slots: usize, lanes: usize) -> f64 {
        self.with_free_lanes(slots).min(self.with_busy_lanes(lanes))
    }

    /// The throughput if no slot ever waits. Each further slot adds no more than the one before.
    pub(super) fn with_free_lanes(&self, slots: usize) -> f64 {
        // At throughput x, Little's law puts x (1 - share) slots outside a lane and the other k
        // inside, where k = x share (1 + slowdown (k - 1)). This is the smaller root for x.
        let (n, share) = (slots as f64, self.lane_share);
        let a = self.slowdown * share * (1.0 - share);
        let b = 1.0 + self.slowdown * share * (n - 1.0);
        let root = 2.0 * n / (b + (b * b - 4.0 * a * n).max(0.0).sqrt());
        // Fewer than one busy lane is no faster than one.
        root.min(n)
    }

    /// The throughput if no lane is ever idle.
    pub(super) fn with_busy_lanes(&self, lanes: usize) -> f64 {
        let Some(others) = lanes.checked_sub(1) else { return 0.0 };
        lanes as f64 / (self.lane_share * (1.0 + self.slowdown * others as f64))
    }
}
