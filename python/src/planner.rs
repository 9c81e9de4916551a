//! The lane planner, in plain values that `pinlane._planner` gives names to.

use pinlane_lane_planner::{
    self as planner, BudgetRule, CardBudget, Part, Parts, Planner, Policy, Resident,
    ThroughputModel,
};
use pyo3::prelude::*;

use crate::error::{PlanError, raise};

/// The attributes of `pinlane.Resident`.
#[derive(FromPyObject)]
struct Built {
    slots: usize,
    lanes: usize,
    shared: bool,
}

impl From<Built> for Resident {
    fn from(Built { slots, lanes, shared }: Built) -> Self {
        Self::new(slots, lanes, shared)
    }
}

/// Bytes, free bytes, the cap on slots, and what is resident.
type Budget = (u64, Option<u64>, Option<usize>, Built);
/// Slots, lanes, budget, usage, limit, and what the next slot and the next lane need.
type Layout = (usize, usize, u64, [u64; 5], String, u64, u64);

#[pyclass(frozen, module = "pinlane._native")]
pub struct Plan(planner::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn new(
        sizes: [u64; 5],
        budgets: Vec<Budget>,
        policy: &str,
        model: Option<(f64, f64)>,
        max_slots: Option<usize>,
        max_slots_per_card: Option<usize>,
    ) -> PyResult<Self> {
        let [engine, lane, shared, reserve, granularity] = sizes;
        let parts = Parts::new(engine, lane).shared(shared).reserve(reserve);
        let planner = Planner::new(parts.granularity(granularity));
        let planner = planner.policy(policy_named(policy, model)?);
        let planner = max_slots.map_or(planner, |cap| planner.max_slots(cap));
        let planner = max_slots_per_card.map_or(planner, |cap| planner.max_slots_per_card(cap));
        planner.plan(budgets.into_iter().map(card_budget)).map(Self).map_err(refuse)
    }

    fn cards(&self) -> Vec<Layout> {
        let layout = |card: &planner::CardPlan| {
            let used = card.bytes;
            (
                card.slots,
                card.lanes,
                card.budget,
                [used.reserve, used.shared, used.engines, used.lanes, used.unused],
                card.limit.to_string().replace(' ', "-"),
                card.next_slot_needs,
                card.next_lane_needs,
            )
        };
        self.0.cards().iter().map(layout).collect()
    }

    fn slot(&self, index: usize) -> Option<(usize, usize, usize, bool)> {
        self.0.slot(index).map(|slot| (slot.card, slot.index_on_card, slot.lane, slot.makes_lane))
    }

    fn throughput(&self, lane_share: f64, slowdown: f64) -> PyResult<f64> {
        Ok(self.0.throughput(&ThroughputModel::new(lane_share, slowdown).map_err(refuse)?))
    }

    fn replan(&self, card: usize, built: Built, failed: &str) -> PyResult<Self> {
        let failed = match failed {
            "engine" => Part::Engine,
            "lane" => Part::Lane,
            "shared" => Part::Shared,
            _ => {
                return Err(refuse(format!(
                    "expected 'engine', 'lane' or 'shared', got '{failed}'"
                )));
            }
        };
        self.0.replan(card, built.into(), failed).map(Self).map_err(refuse)
    }

    fn explain(&self) -> String {
        self.0.to_string()
    }
}

fn card_budget((bytes, free, max_slots, resident): Budget) -> CardBudget {
    let budget = CardBudget::new(bytes).resident(resident.into());
    let budget = free.map_or(budget, |free| budget.free_bytes(free));
    max_slots.map_or(budget, |cap| budget.max_slots(cap))
}

fn policy_named(name: &str, model: Option<(f64, f64)>) -> PyResult<Policy> {
    match (name, model) {
        ("throughput", Some((lane_share, slowdown))) => {
            ThroughputModel::new(lane_share, slowdown).map(Policy::Throughput).map_err(refuse)
        }
        ("throughput", None) => Err(refuse("the throughput policy needs lane_share and slowdown")),
        (_, Some(_)) => {
            Err(refuse(format!("lane_share and slowdown need the throughput policy, got '{name}'")))
        }
        ("most-lanes", _) => Ok(Policy::MostLanes),
        ("most-slots", _) => Ok(Policy::MostSlots),
        ("lane-each", _) => Ok(Policy::LaneEach),
        _ => Err(refuse(format!(
            "expected the policy 'most-lanes', 'most-slots', 'lane-each' or 'throughput', \
             got '{name}'"
        ))),
    }
}

/// The budget and the free memory of each of the machine's cards.
#[pyfunction]
pub fn card_budgets(
    py: Python<'_>,
    fraction: f64,
    margin: u64,
) -> PyResult<Vec<(u64, Option<u64>)>> {
    let rule = BudgetRule::new(fraction, margin).map_err(refuse)?;
    let budgets = py.detach(|| rule.for_all_cards()).map_err(raise)?;
    Ok(budgets.iter().map(|budget| (budget.bytes, budget.free_bytes)).collect())
}

fn refuse(why: impl ToString) -> PyErr {
    PlanError::new_err(why.to_string())
}
