//! Leases and the shared part, on real threads.

#![cfg(not(loom))]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pinlane_lane_planner::{Lanes, LeaseError, Pick, SharedPart};

fn until_waiting<L>(lanes: &Lanes<L>, slots: usize) {
    let start = Instant::now();
    while lanes.stats().waiting != slots {
        assert!(start.elapsed() < Duration::from_secs(60), "{lanes:?}");
        thread::yield_now();
    }
}

#[test]
fn a_slot_gets_its_planned_lane_or_else_any_free_one() {
    let lanes: Lanes<_> = "ab".chars().collect();
    let planned = lanes.lease(Pick::Prefer(1)).unwrap();
    assert_eq!((planned.index(), *planned), (1, 'b'));
    assert!(lanes.lease_timeout(Pick::Only(1), Duration::ZERO).is_err());
    assert_eq!(*lanes.lease(Pick::Prefer(1)).unwrap(), 'a');
}

#[test]
fn slots_are_served_in_the_order_of_asking() {
    let lanes: Lanes<_> = [vec![]].into_iter().collect();
    thread::scope(|scope| {
        let held = lanes.lease(Pick::Any).unwrap();
        for slot in 0..6 {
            let (lanes, pick) = (&lanes, [Pick::Any, Pick::Only(0), Pick::Prefer(0)][slot % 3]);
            scope.spawn(move || lanes.lease(pick).unwrap().push(slot));
            until_waiting(lanes, slot + 1);
        }
        drop(held);
        // The last holder asks again at once, and still comes last.
        assert_eq!(*lanes.lease(Pick::Any).unwrap(), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_slot_that_waits_for_one_lane_does_not_hold_up_the_others() {
    let lanes: Lanes<_> = [(), ()].into_iter().collect();
    thread::scope(|scope| {
        let [first, second] = [0, 1].map(|lane| lanes.lease(Pick::Only(lane)).unwrap());
        let choosy = scope.spawn(|| lanes.lease(Pick::Only(0)).unwrap().index());
        until_waiting(&lanes, 1);
        let easy = scope.spawn(|| lanes.lease(Pick::Prefer(0)).unwrap().index());
        until_waiting(&lanes, 2);
        drop(second);
        assert_eq!(easy.join().unwrap(), 1);
        drop(first);
        assert_eq!(choosy.join().unwrap(), 0);
    });
}

#[test]
fn a_new_lane_goes_to_a_waiting_slot() {
    let lanes: Lanes<_> = ['a'].into_iter().collect();
    let _held = lanes.lease(Pick::Any).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| *lanes.lease(Pick::Any).unwrap());
        until_waiting(&lanes, 1);
        assert_eq!(lanes.add('b'), 1);
        assert_eq!(waiter.join().unwrap(), 'b');
    });
}

#[test]
fn a_time_out_leaves_the_queue_and_gives_the_figures() {
    let lanes: Lanes<_> = [()].into_iter().collect();
    let held = lanes.lease(Pick::Any).unwrap();
    let (start, timeout) = (Instant::now(), Duration::from_millis(5));
    let message = lanes.lease_timeout(Pick::Any, timeout).unwrap_err().to_string();
    assert!(start.elapsed() >= timeout);
    assert!(message.contains("within 5ms, with 1 of 1 on lease"), "{message}");
    drop(held);
    let stats = lanes.stats();
    assert_eq!((stats.leased, stats.waiting), (0, 0));
    assert_eq!((stats.leases, stats.waits, stats.timeouts), (1, 1, 1));
}

#[test]
fn asking_for_a_lane_that_does_not_exist_fails_at_once() {
    let lanes = Lanes::new();
    assert!(matches!(lanes.lease(Pick::Any), Err(LeaseError::NoLanes)));
    lanes.add(());
    assert!(matches!(
        lanes.lease(Pick::Only(1)),
        Err(LeaseError::NoSuchLane { lane: 1, lanes: 1, .. })
    ));
}

#[test]
fn a_lane_survives_a_panicking_holder_and_the_next_one_is_told() {
    let lanes: Lanes<_> = [0].into_iter().collect();
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let mut lease = lanes.lease(Pick::Any).unwrap();
        *lease = 7;
        panic!("in the middle of an evaluation");
    }));
    assert!(panicked.is_err());

    let lease = lanes.lease(Pick::Any).unwrap();
    assert_eq!((*lease, lease.was_abandoned()), (7, true));
    drop(lease);
    let lease = lanes.lease(Pick::Any).unwrap();
    assert!(!lease.was_abandoned());
    lease.abandon();
    assert!(lanes.lease(Pick::Any).unwrap().was_abandoned());
}

#[test]
fn buffers_last_until_the_last_lease_has_ended() {
    let buffers = Arc::new(());
    let lanes: Lanes<_> = [Arc::clone(&buffers)].into_iter().collect();
    let lease = lanes.lease(Pick::Any).unwrap();
    drop(lanes);
    assert_eq!(Arc::strong_count(&buffers), 2);
    drop(lease);
    assert_eq!(Arc::strong_count(&buffers), 1);
}

#[test]
fn the_shared_part_comes_with_the_first_slot_and_goes_with_the_last() {
    let (place, memory) = (SharedPart::new(), Arc::new(()));
    for _ in 0..2 {
        let [first, second] = [(); 2].map(|()| place.join(|| Arc::clone(&memory)));
        // Slots come and go while another has the lock.
        let locked = second.lock();
        drop((first, place.join(|| unreachable!())));
        assert_eq!(Arc::strong_count(&locked), 2);
        drop(locked);
        drop(second);
        assert_eq!(Arc::strong_count(&memory), 1);
    }
}

#[test]
fn the_shared_part_survives_a_failed_maker_and_a_panicking_holder() {
    let place = SharedPart::new();
    assert_eq!(place.try_join(|| Err("no room")).unwrap_err(), "no room");
    assert!(catch_unwind(AssertUnwindSafe(|| place.join(|| panic!("while making")))).is_err());
    let share = place.join(|| 1);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        let mut part = share.lock();
        *part += 1;
        panic!("while holding");
    }));
    assert_eq!((panicked.is_err(), *share.lock()), (true, 2));
}
