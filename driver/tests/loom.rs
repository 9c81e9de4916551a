//! Every interleaving of the two locks of the warm paths. loom fails a model in which two threads
//! reach the value without one coming before the other.

#![cfg(loom)]

use std::sync::Arc;

use loom::thread;
use pinlane_driver::internal::sync::{OwnerLock, Visits};

fn model(check: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(check);
}

#[test]
fn an_owner_and_a_visitor_take_turns_and_see_each_others_changes() {
    model(|| {
        let mut visits = Visits::default();
        let owner = visits.add(0);
        let visitor = thread::spawn(move || visits.for_each(|count| *count += 10));
        owner.with(|count| *count += 1);
        owner.with(|count| *count += 1);
        visitor.join().unwrap();
        assert_eq!(owner.with(|count| *count), 12);
    });
}

#[test]
fn an_owner_lock_admits_one_thread_at_a_time() {
    model(|| {
        let lock = Arc::new(OwnerLock::new(0));
        let theirs = lock.clone();
        let other = thread::spawn(move || theirs.with(|count| *count += 10));
        lock.with(|count| *count += 1);
        other.join().unwrap();
        assert_eq!(lock.with(|count| *count), 11);
    });
}
