//! Every policy against exhaustive search, on small sets of mixed cards.
//!
//! - A plan is the best by its policy's measure, and there is none only if no layout is allowed.
//! - It keeps within every budget and cap, keeps what is resident, and its figures are exact.
//! - More memory never makes it worse.
//! - Under a cap on all slots, lanes are shared only once no card could give a slot its own.
//! - Re-planning ends with a plan that the cards really hold, and takes no working slot away.

#![cfg(not(loom))]

use pinlane_lane_planner::{
    CardBudget, Part, Parts, Plan, PlanError, Planner, Policy, Resident, ThroughputModel,
};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Slots and lanes.
type Layout = (usize, usize);

#[derive(Clone, Debug)]
struct Card {
    budget: u64,
    free: Option<u64>,
    cap: Option<usize>,
    resident: Layout,
}

#[derive(Clone, Debug)]
struct Case {
    engine: u64,
    lane: u64,
    shared: u64,
    reserve: u64,
    granularity: u64,
    policy: Policy,
    cap: Option<usize>,
    cap_per_card: usize,
    cards: Vec<Card>,
}

fn policy() -> impl Strategy<Value = Policy> {
    let model = |(share, slowdown)| {
        ThroughputModel::new(f64::from(share) / 10.0, f64::from(slowdown) / 10.0).unwrap()
    };
    prop_oneof![
        Just(Policy::MostLanes),
        Just(Policy::MostSlots),
        Just(Policy::LaneEach),
        (1..=10, 0..=10).prop_map(model).prop_map(Policy::Throughput),
    ]
}

prop_compose! {
    fn card()(
        budget in 0..70_u64,
        free in weighted(0.2, 0..50_u64),
        cap in weighted(0.2, 0..5_usize),
        resident in weighted(0.15, (1..3_usize, 1..3_usize)),
    ) -> Card {
        let resident = resident.map_or((0, 0), |(slots, lanes)| (slots, lanes.min(slots)));
        Card { budget, free, cap, resident }
    }
}

prop_compose! {
    fn case()(
        (engine, lane, shared, reserve) in (0..12_u64, 0..16_u64, 0..8_u64, 0..5_u64),
        granularity in 1..4_u64,
        policy in policy(),
        cap in weighted(0.6, 0..14_usize),
        cap_per_card in 3..8_usize,
        cards in vec(card(), 1..=3),
    ) -> Case {
        Case { engine, lane, shared, reserve, granularity, policy, cap, cap_per_card, cards }
    }
}

impl Case {
    fn plan(&self) -> Result<Plan, PlanError> {
        let parts = Parts::new(self.engine, self.lane).shared(self.shared).reserve(self.reserve);
        let planner = Planner::new(parts.granularity(self.granularity))
            .policy(self.policy)
            .max_slots_per_card(self.cap_per_card);
        self.cap.map_or(planner, |cap| planner.max_slots(cap)).plan(self.cards.iter().map(|card| {
            let (slots, lanes) = card.resident;
            let resident = Resident::new(slots, lanes, slots > 0);
            let budget = CardBudget::new(card.budget).resident(resident);
            let budget = card.free.map_or(budget, |free| budget.free_bytes(free));
            card.cap.map_or(budget, |cap| budget.max_slots(cap))
        }))
    }

    fn size(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.granularity) * self.granularity
    }

    fn bytes(&self, (slots, lanes): Layout) -> u64 {
        let shared = if slots > 0 { self.size(self.shared) } else { 0 };
        shared + slots as u64 * self.size(self.engine) + lanes as u64 * self.size(self.lane)
    }

    fn allows(&self, card: &Card, layout @ (slots, lanes): Layout) -> bool {
        if slots < card.resident.0 || lanes < card.resident.1 {
            return false;
        }
        let needs = self.bytes(layout) + self.reserve;
        let new = self.bytes(layout) - self.bytes(card.resident);
        let is_free = |free| new + self.reserve <= free || (new == 0 && card.resident.0 > 0);
        layout == (0, 0)
            || ((1..=slots).contains(&lanes)
                && slots <= self.cap_per_card.min(card.cap.unwrap_or(usize::MAX))
                && needs <= card.budget
                && card.free.is_none_or(is_free))
    }

    /// Every allowed way to lay out the cards.
    fn all_plans(&self) -> Vec<Vec<Layout>> {
        let mut plans = vec![vec![]];
        for card in &self.cards {
            let layouts = (0..=self.cap_per_card).flat_map(|s| (0..=s).map(move |l| (s, l)));
            plans = layouts
                .filter(|&layout| self.allows(card, layout))
                .flat_map(|layout| plans.iter().map(move |plan| [&plan[..], &[layout]].concat()))
                .collect();
        }
        plans.retain(|plan| (1..=self.cap.unwrap_or(usize::MAX)).contains(&sum(plan).0));
        plans
    }

    /// The policy's own measure: larger is better, and the first figure counts first.
    fn measure(&self, plan: &[Layout]) -> (i64, i64) {
        let (slots, lanes) = (sum(plan).0 as i64, sum(plan).1 as i64);
        match self.policy {
            Policy::MostLanes => (lanes, slots),
            Policy::LaneEach => (lanes, -slots),
            Policy::MostSlots if self.cap.is_none() => (slots, lanes),
            Policy::MostSlots => (slots, 0),
            Policy::Throughput(model) => {
                let throughput: f64 = plan.iter().map(|&(s, l)| model.predict(s, l)).sum();
                // The offset keeps round throughputs away from where rounding could tip them.
                ((throughput * 1e7 + 0.123_457) as i64, -slots)
            }
            _ => unreachable!("no other policy is generated"),
        }
    }

    /// The most lanes that any one card has given up for slots.
    fn worst_loss(&self, plan: &[Layout]) -> usize {
        let loss = |(card, &(slots, lanes)): (&Card, &Layout)| {
            let most = (0..=slots).rfind(|&l| self.allows(card, (l.max(card.resident.0), l)));
            most.unwrap() - lanes
        };
        self.cards.iter().zip(plan).map(loss).max().unwrap()
    }
}

fn sum(plan: &[Layout]) -> Layout {
    plan.iter().fold((0, 0), |(slots, lanes), &(s, l)| (slots + s, lanes + l))
}

fn layouts(plan: &Plan) -> Vec<Layout> {
    plan.cards().iter().map(|card| (card.slots, card.lanes)).collect()
}

/// Allocates a plan's parts in order, and returns the first card and part that find no room.
fn build(case: &Case, plan: &Plan, built: &mut [Resident], room: &[u64]) -> Option<(usize, Part)> {
    for (card, (planned, built)) in plan.cards().iter().zip(built).enumerate() {
        built.slots = built.slots.min(planned.slots);
        built.lanes = built.lanes.min(planned.lanes);
        while (built.slots, built.lanes) != (planned.slots, planned.lanes) {
            let (part, next) = if !built.shared {
                (Part::Shared, Resident::new(built.slots, built.lanes, true))
            } else if built.lanes < planned.lanes && built.lanes <= built.slots {
                (Part::Lane, Resident::new(built.slots, built.lanes + 1, built.shared))
            } else {
                (Part::Engine, Resident::new(built.slots + 1, built.lanes, built.shared))
            };
            let engines = next.slots as u64 * case.size(case.engine);
            if case.size(case.shared) + engines + case.bytes((0, next.lanes)) > room[card] {
                return Some((card, part));
            }
            *built = next;
        }
    }
    None
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_allowed_plan_is_better_by_the_policys_measure(case in case()) {
        let all = case.all_plans();
        let Ok(plan) = case.plan() else {
            prop_assert!(all.is_empty(), "{:?}, but {:?} is allowed", case.plan(), all[0]);
            return Ok(());
        };
        let plan = layouts(&plan);
        prop_assert!(all.contains(&plan), "{plan:?} is not allowed");
        let best = all.iter().map(|other| case.measure(other)).max();
        prop_assert_eq!(Some(case.measure(&plan)), best, "{:?}", plan);

        for (card, &(slots, lanes)) in case.cards.iter().zip(&plan) {
            prop_assert!(!case.allows(card, (slots, lanes + 1)), "another lane fits in {plan:?}");
        }
        if case.policy == Policy::MostSlots {
            let as_many = all.iter().filter(|other| sum(other).0 == sum(&plan).0);
            let least = as_many.map(|other| case.worst_loss(other)).min();
            prop_assert_eq!(Some(case.worst_loss(&plan)), least, "{:?}", plan);
        }
    }

    #[test]
    fn more_memory_never_makes_a_plan_worse(case in case(), more in vec(0..20_u64, 3)) {
        let Ok(before) = case.plan() else { return Ok(()) };
        let mut richer = case.clone();
        for (card, more) in richer.cards.iter_mut().zip(more) {
            card.budget += more;
            card.free = card.free.map(|free| free + more);
        }
        let after = richer.plan().unwrap();
        prop_assert!(case.measure(&layouts(&after)) >= case.measure(&layouts(&before)));
    }

    #[test]
    fn the_explanation_is_exact_to_the_byte(case in case()) {
        let Ok(plan) = case.plan() else { return Ok(()) };
        for (card, asked) in plan.cards().iter().zip(&case.cards) {
            let (slots, lanes, bytes) = (card.slots, card.lanes, card.bytes);
            prop_assert!(card.budget <= asked.budget);
            prop_assert_eq!(bytes.shared + bytes.engines + bytes.lanes, case.bytes((slots, lanes)));
            prop_assert_eq!(bytes.reserve + case.bytes((slots, lanes)) + bytes.unused, card.budget);

            let short = |layout| (case.bytes(layout) + case.reserve).saturating_sub(card.budget);
            let next_lanes = if case.policy == Policy::LaneEach { slots + 1 } else { lanes.max(1) };
            prop_assert_eq!(card.next_slot_needs, short((slots + 1, next_lanes)));
            prop_assert_eq!(card.next_lane_needs, short((slots.max(lanes + 1), lanes + 1)));
        }
    }

    #[test]
    fn slots_are_spread_evenly_and_before_lanes_are_shared(mut case in case()) {
        case.cards.iter_mut().for_each(|card| card.resident = (0, 0));
        let Ok(plan) = case.plan() else { return Ok(()) };
        let plan = layouts(&plan);
        for (card, &(slots, _)) in case.cards.iter().zip(&plan) {
            if case.allows(card, (slots + 1, slots + 1)) {
                prop_assert!(plan.iter().all(|&(s, _)| s <= slots + 1), "{plan:?} is uneven");
                // A shared lane that costs no throughput is that policy's to choose.
                let may_share = matches!(case.policy, Policy::Throughput(_));
                prop_assert!(may_share || plan.iter().all(|&(s, l)| s == l), "{plan:?} shares");
            }
        }
    }

    #[test]
    fn every_slot_is_listed_once_and_takes_the_least_used_lane(case in case()) {
        let Ok(plan) = case.plan() else { return Ok(()) };
        let mut users: Vec<_> = plan.cards().iter().map(|card| vec![0; card.lanes]).collect();
        for (index, slot) in plan.slots().enumerate() {
            let users = &mut users[slot.card];
            prop_assert_eq!(slot.index_on_card, users.iter().sum::<usize>());
            prop_assert_eq!(Some(&users[slot.lane]), users.iter().min());
            prop_assert_eq!(slot.makes_lane, users[slot.lane] == 0);
            prop_assert_eq!(slot.makes_lane, index < plan.lane_count());
            users[slot.lane] += 1;
        }
        let listed: Vec<_> = users.iter().map(|users| (users.iter().sum(), users.len())).collect();
        prop_assert_eq!(listed, layouts(&plan));
        prop_assert_eq!(plan.slot(plan.slot_count()), None);
    }

    #[test]
    fn replanning_ends_with_what_the_cards_really_hold(mut case in case(), room in vec(0..60_u64, 3)) {
        case.cards.iter_mut().for_each(|card| card.resident = (0, 0));
        let Ok(mut plan) = case.plan() else { return Ok(()) };
        let mut built = vec![Resident::default(); case.cards.len()];
        let mut failures = 0;
        while let Some((card, part)) = build(&case, &plan, &mut built, &room) {
            failures += 1;
            prop_assert!(failures < 30, "no end to re-planning");
            let Ok(next) = plan.replan(card, built[card], part) else {
                prop_assert!(built.iter().all(|card| card.slots.min(card.lanes) == 0));
                return Ok(());
            };
            for (built, (slots, lanes)) in built.iter().zip(layouts(&next)) {
                let working = built.lanes.min(built.slots);
                prop_assert!(working == 0 || (slots >= built.slots && lanes >= working));
            }
            prop_assert!(next.slot_count() <= case.cap.unwrap_or(usize::MAX));
            plan = next;
        }
        for (card, layout) in case.cards.iter().zip(layouts(&plan)) {
            prop_assert!(case.allows(card, layout));
        }
    }
}
