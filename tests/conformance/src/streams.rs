//! The order of work: streams, events and fences on a whole context.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;

use crate::raw::*;

/// An event that marks all the work submitted to the current context so far.
pub fn context_event() -> Event {
    let event = Event::new();
    ok!(cuCtxRecordEvent(current_context(), event.handle()));
    event
}

/// Whether work on `follower` is held back by a stall of `leader`.
#[track_caller]
fn assert_follows(follower: &Stream, leader: &Stream, link: impl FnOnce()) {
    let word = HostBuffer::filled(4, 0);
    let gate = Gate::stall(leader);
    link();
    ok!(cuStreamWriteValue32_v2(follower.handle(), word.as_ptr() as u64, 7, 0));
    sleep(A_WHILE);
    assert_eq!(word.read(), [0; 4]);
    gate.open();
    follower.synchronize();
    assert_eq!(word.read(), 7u32.to_ne_bytes());
}

#[test]
fn an_event_is_done_when_the_work_before_it_is() {
    on_card(|| {
        assert!(Event::new().is_done());
        let stream = Stream::new();
        let earlier = Gate::stall(&stream);
        let event = stream.record();
        let _later = Gate::stall(&stream);
        assert!(!event.is_done());
        let opened = earlier.open_after(A_WHILE);
        event.synchronize();
        assert!(opened() && event.is_done() && !stream.is_idle());
    });
}

#[test]
fn a_stream_waits_for_an_event_as_it_was_recorded_then() {
    on_card(|| {
        let (leader, follower, idle) = (Stream::new(), Stream::new(), Stream::new());
        assert_follows(&follower, &leader, || {
            let event = leader.record();
            follower.wait(&event);
            ok!(cuEventRecord(event.handle(), idle.handle()));
        });
    });
}

#[test]
fn the_legacy_stream_and_blocking_streams_wait_for_each_other() {
    on_card(|| {
        for blocking in [Stream::blocking(), Stream::per_thread()] {
            assert_follows(&Stream::legacy(), &blocking, || {});
            assert_follows(&blocking, &Stream::legacy(), || {});
        }
    });
}

#[test]
fn the_legacy_stream_and_non_blocking_streams_do_not() {
    on_card(|| {
        let (legacy, other, device) = (Stream::legacy(), Stream::new(), DeviceBuffer::new(4));
        for (stalled, free) in [(&legacy, &other), (&other, &legacy)] {
            let gate = Gate::stall(stalled);
            ok!(cuStreamWriteValue32_v2(free.handle(), device.address(), 1, 0));
            free.synchronize();
            assert!(!stalled.is_idle());
            gate.open();
            stalled.synchronize();
        }
    });
}

#[test]
fn an_event_on_the_legacy_stream_covers_blocking_streams() {
    on_card(|| {
        assert_waits_for(&Stream::blocking(), || Stream::legacy().record().synchronize());
    });
}

#[test]
fn host_functions_run_in_stream_order() {
    on_card(|| {
        let (stream, digits) = (Stream::new(), Arc::new(AtomicUsize::new(0)));
        let gate = Gate::stall(&stream);
        for digit in 1..=3 {
            let digits = Arc::clone(&digits);
            stream.launch(move || digits.store(digits.load(SeqCst) * 10 + digit, SeqCst));
        }
        assert_eq!(digits.load(SeqCst), 0);
        gate.open();
        stream.synchronize();
        assert_eq!(digits.load(SeqCst), 123);
    });
}

#[test]
fn a_busy_stream_is_destroyed_at_once_and_its_handle_comes_back_with_a_new_id() {
    on_card(|| {
        let old = Stream::new();
        let gate = Gate::stall(&old);
        let (handle, id, event) = (old.handle(), old.id(), old.record());
        drop(old);

        let new = Stream::new();
        assert_eq!(new.handle(), handle);
        assert_ne!(new.id(), id);
        assert!(!event.is_done());
        gate.open();
        event.synchronize();
    });
}

#[test]
fn default_streams_have_an_id_for_each_context_and_the_per_thread_one_for_each_thread() {
    on_card(|| {
        let (legacy, per_thread) = (Stream::legacy(), Stream::per_thread());
        assert_eq!(get!(|out| cuStreamGetId(1 as sys::CUstream, out)), legacy.id());
        assert_eq!(elsewhere(|| legacy.id()), legacy.id());
        assert_ne!(elsewhere(|| per_thread.id()), per_thread.id());
        assert_ne!(per_thread.id(), legacy.id());

        let _own = OwnContext::new(0);
        assert_ne!(Stream::legacy().id(), legacy.id());
    });
}

#[test]
fn a_context_event_covers_every_stream_and_blocks_nothing() {
    on_card(|| {
        let (stalled, other, device) = (Stream::new(), Stream::new(), DeviceBuffer::new(4));
        let gate = Gate::stall(&stalled);
        let event = context_event();
        ok!(cuStreamWriteValue32_v2(other.handle(), device.address(), 1, 0));
        other.synchronize();
        assert!(!event.is_done());

        let _later = Gate::stall(&other);
        gate.open();
        event.synchronize();
    });
}

#[test]
fn a_context_event_covers_a_destroyed_stream() {
    on_card(|| {
        let opened = Gate::stall(&Stream::new()).open_after(A_WHILE);
        context_event().synchronize();
        assert!(opened());
    });
}

#[test]
fn synchronising_a_context_waits_for_non_blocking_streams() {
    on_card(|| assert_waits_for(&Stream::new(), || ok!(cuCtxSynchronize())));
}
