//! Times each policy on 1,000 mixed cards, and fails if one takes 10 ms or more.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use pinlane_lane_planner::{CardBudget, Parts, PlanError, Planner, Policy, ThroughputModel};

const TARGET: Duration = Duration::from_millis(10);
const MB: u64 = 1_000_000;

fn main() -> Result<ExitCode, PlanError> {
    let cards: Vec<_> = (0..1000).map(|n| CardBudget::new((8000 + 137 * n) * MB)).collect();
    let large = Parts::new(2020 * MB, 1480 * MB).shared(1730 * MB).reserve(910 * MB);
    let throughput = Policy::Throughput(ThroughputModel::new(0.6, 0.09)?);

    let mut slowest = Duration::ZERO;
    println!("{:<12}{:<14}{:>16}{:>12}{:>12}", "policy", "parts", "slots", "no cap", "capped");
    for policy in [Policy::MostLanes, Policy::MostSlots, Policy::LaneEach, throughput] {
        for (name, parts) in [("gigabytes", large), ("a few bytes", Parts::new(3, 2))] {
            let planner = Planner::new(parts).policy(policy);
            let slots = planner.plan(cards.iter().copied())?.slot_count();
            // A cap that only just binds makes every stage of the policy search.
            let capped = planner.max_slots(slots - slots / 20);
            let [free, capped] = [planner, capped].map(|planner| median_time(&planner, &cards));
            println!("{policy:<12}{name:<14}{slots:>16}{free:>12.2?}{capped:>12.2?}");
            slowest = slowest.max(free).max(capped);
        }
    }
    println!("slowest: {slowest:.2?}; target: under {TARGET:?}");
    Ok(if slowest < TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn median_time(planner: &Planner, cards: &[CardBudget]) -> Duration {
    let mut times = [(); 21].map(|()| {
        let start = Instant::now();
        black_box(planner.plan(black_box(cards).iter().copied())).expect("the cards have room");
        start.elapsed()
    });
    times.sort();
    times[times.len() / 2]
}
