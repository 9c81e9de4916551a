//! Every interleaving of small uses of the shipped lanes and shared part. loom fails a model that
//! deadlocks, which is how a lost wake-up shows, and one that races on a cell.

#![cfg(loom)]

use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;
use pinlane_lane_planner::{Lanes, Pick, SharedPart};

/// Runs each job on a thread of its own.
fn side_by_side<T: Send + 'static, const N: usize>(
    inputs: [T; N],
    job: impl Fn(T) + Clone + Send + 'static,
) {
    let threads = inputs.map(|input| {
        let job = job.clone();
        thread::spawn(move || job(input))
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(check);
}

#[test]
fn a_lane_has_one_holder_at_a_time_and_every_waiter_wakes() {
    for (count, picks) in [
        (1, [Pick::Any, Pick::Only(0), Pick::Prefer(0)]),
        (2, [Pick::Only(0), Pick::Only(0), Pick::Prefer(0)]),
    ] {
        model(move || {
            // The cells stand for device memory, which a lane points to and does not contain.
            let memory = std::sync::Arc::new([(); 2].map(|()| Memory(UnsafeCell::new(()))));
            let lanes: Lanes<usize> = (0..count).collect();
            let shared = lanes.clone();
            side_by_side(picks, move |pick| {
                let lease = shared.lease(pick).unwrap();
                memory[*lease].0.with_mut(|_| ());
            });
            let stats = lanes.stats();
            assert_eq!((stats.leases, stats.leased, stats.waiting), (3, 0, 0));
        });
    }
}

struct Memory(UnsafeCell<()>);

// SAFETY: the cell holds nothing; it is there for loom to check the order of accesses.
unsafe impl Sync for Memory {}

#[test]
fn a_lane_granted_as_a_waiter_times_out_is_not_lost() {
    model(|| {
        let lanes: Lanes<_> = [()].into_iter().collect();
        let held = lanes.lease(Pick::Any).unwrap();
        let (hasty, patient) = (lanes.clone(), lanes.clone());
        let hasty =
            thread::spawn(move || hasty.lease_timeout(Pick::Any, Duration::from_secs(1)).is_ok());
        let patient = thread::spawn(move || drop(patient.lease(Pick::Any).unwrap()));
        drop(held);
        let served = u64::from(hasty.join().unwrap());
        patient.join().unwrap();
        let stats = lanes.stats();
        assert_eq!((stats.leased, stats.leases, stats.timeouts), (0, 2 + served, 1 - served));
    });
}

#[test]
fn a_lane_added_while_a_slot_starts_to_wait_wakes_it() {
    model(|| {
        let lanes: Lanes<_> = ['a'].into_iter().collect();
        let _held = lanes.lease(Pick::Any).unwrap();
        let shared = lanes.clone();
        let waiter = thread::spawn(move || *shared.lease(Pick::Any).unwrap());
        lanes.add('b');
        assert_eq!(waiter.join().unwrap(), 'b');
    });
}

/// Fails if two exist at once.
struct OneAtATime(Arc<AtomicUsize>);

impl OneAtATime {
    fn new(alive: &Arc<AtomicUsize>) -> Self {
        assert_eq!(alive.fetch_add(1, Relaxed), 0, "the part was made while one existed");
        Self(Arc::clone(alive))
    }
}

impl Drop for OneAtATime {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[test]
fn the_shared_part_exists_once_while_it_has_shares_even_if_a_maker_fails() {
    model(|| {
        let (place, alive) = (SharedPart::new(), Arc::new(AtomicUsize::new(0)));
        let (shared, counted) = (place.clone(), Arc::clone(&alive));
        side_by_side([true, false, true], move |can_make| {
            match shared.try_join(|| can_make.then(|| OneAtATime::new(&counted)).ok_or(())) {
                Ok(share) => assert_eq!(share.lock().0.load(Relaxed), 1),
                Err(()) => assert!(!can_make),
            }
        });
        assert_eq!(alive.load(Relaxed), 0);
        drop(place);
    });
}
