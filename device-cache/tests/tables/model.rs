//! Random programs against a plain model. After every step:
//!
//! 1. a request builds exactly when the model has the table neither held nor lingering;
//! 2. every held table has its own contents, so no two overlap;
//! 3. the counts and sizes in the statistics are the model's.
//!
//! And in the end all memory is back on the card.

use std::collections::BTreeMap;

use pinlane_device_cache::{ALIGNMENT, Table, TableCache};
use pinlane_testkit::{MIB, Stream, read_device};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::{named, release_on, wait_until_empty, with_cache};

/// The length of each table; its place here is its name.
const LENGTHS: [usize; 8] = [0, 1, 256, 257, 5000, 700_000, MIB, MIB + 1];
const BUDGETS: [usize; 5] = [0, 600, 6000, 2 * MIB, usize::MAX];

#[derive(Clone, Debug)]
enum Step {
    Request(usize),
    Clone(usize),
    Drop(usize),
    ReleaseOnStream(usize),
    SetBudget(usize),
    Trim(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let budget = || proptest::sample::select(&BUDGETS[..]);
    prop_oneof![
        6 => (0..LENGTHS.len()).prop_map(Step::Request),
        1 => (0..64usize).prop_map(Step::Clone),
        4 => (0..64usize).prop_map(Step::Drop),
        3 => (0..64usize).prop_map(Step::ReleaseOnStream),
        2 => budget().prop_map(Step::SetBudget),
        1 => budget().prop_map(Step::Trim),
    ]
}

#[derive(Default)]
struct Model {
    handles: Vec<(usize, Table<u8>)>,
    /// What each table that is held or lingering was filled with.
    values: BTreeMap<usize, u8>,
    /// The least recently used first.
    lingering: Vec<usize>,
    budget: usize,
    builds: u64,
}

fn cost(name: usize) -> usize {
    LENGTHS[name].max(ALIGNMENT)
}

impl Model {
    fn run(&mut self, cache: &TableCache, stream: &Stream, step: Step) {
        let count = self.handles.len();
        match step {
            Step::Request(name) => {
                let fresh = self.builds as u8 + 1;
                self.builds += u64::from(*self.values.entry(name).or_insert(fresh) == fresh);
                self.lingering.retain(|&other| other != name);
                self.handles.push((name, named(cache, &name.to_string(), LENGTHS[name], fresh)));
            }
            Step::Clone(_) | Step::Drop(_) | Step::ReleaseOnStream(_) if count == 0 => {}
            Step::Clone(which) => self.handles.push(self.handles[which % count].clone()),
            Step::Drop(which) => drop(self.let_go(which % count)),
            Step::ReleaseOnStream(which) => release_on(self.let_go(which % count), stream),
            Step::SetBudget(bytes) => {
                cache.set_linger_bytes(bytes).unwrap();
                self.budget = bytes;
                self.evict(bytes);
            }
            Step::Trim(bytes) => {
                cache.trim(bytes).unwrap();
                self.evict(bytes);
            }
        }
    }

    fn let_go(&mut self, which: usize) -> Table<u8> {
        let (name, table) = self.handles.swap_remove(which);
        if self.handles.iter().all(|(other, _)| *other != name) {
            if cost(name) <= self.budget {
                self.lingering.push(name);
                self.evict(self.budget);
            } else {
                self.values.remove(&name);
            }
        }
        table
    }

    fn evict(&mut self, keep: usize) {
        while self.lingering.iter().copied().map(cost).sum::<usize>() > keep {
            self.values.remove(&self.lingering.remove(0));
        }
    }

    fn check(&self, cache: &TableCache) {
        for (name, table) in self.handles.iter().filter(|(_, table)| !table.is_empty()) {
            // Tables that overlap have an end of one inside the other.
            for end in [table.address(), table.address() + table.bytes() as u64 - 1] {
                assert_eq!(read_device(end, 1), [self.values[name]]);
            }
        }
        let stats = cache.stats().unwrap();
        let lingering: usize = self.lingering.iter().map(|&name| LENGTHS[name]).sum();
        let live = self.values.keys().map(|&name| LENGTHS[name]).sum::<usize>() - lingering;
        let unshared: usize = self.handles.iter().map(|(_, table)| table.bytes()).sum();
        assert_eq!((stats.builds, stats.handles), (self.builds, self.handles.len()));
        assert_eq!((stats.live_bytes, stats.saved_bytes), (live, unshared - live));
        assert_eq!(
            (stats.lingering_tables, stats.lingering_bytes),
            (self.lingering.len(), lingering)
        );
    }
}

#[test]
fn random_programs_agree_with_the_model() {
    with_cache(|_| {
        let stream = Stream::new();
        let config = Config { cases: 48, failure_persistence: None, ..Config::default() };
        let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let programs = proptest::collection::vec(step(), 1..60);
        let outcome = TestRunner::new_with_rng(config, seeded).run(&programs, |steps| {
            let (cache, mut model) = (TableCache::new(), Model::default());
            for step in steps {
                model.run(&cache, &stream, step);
                model.check(&cache);
            }
            drop(model);
            cache.trim(0).unwrap();
            wait_until_empty(&cache);
            Ok(())
        });
        outcome.unwrap();
    });
}
