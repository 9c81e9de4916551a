//! Fences pass when their work has ended, and not before.

use std::time::Duration;

use pinlane_driver::{
    ErrorKind, Fence, RawStream, collect, release_graph_buffers, set_capture_safe,
};
use pinlane_testkit::{Gate, OwnContext, Stream, bind, eventually, fork, isolated};

const MOMENT: Duration = Duration::from_millis(50);

pub fn on(stream: &Stream) -> RawStream<'_> {
    // SAFETY: the result borrows the stream.
    unsafe { RawStream::from_handle(stream.handle().cast()) }
}

#[test]
fn a_fence_covers_the_work_before_it_and_outlives_its_stream() {
    isolated(|| {
        bind(0);
        for stream in [Stream::new(), Stream::legacy(), Stream::per_thread()] {
            let gate = Gate::stall(&stream);
            let fences = [Fence::after(&on(&stream)).unwrap(), Fence::after_everything().unwrap()];
            let _later = Gate::stall(&stream);
            drop(stream);
            assert!(fences.iter().all(|fence| !fence.has_passed().unwrap()));
            let opened = gate.open_after(MOMENT);
            for fence in fences {
                fence.wait().unwrap();
                assert!(opened() && fence.has_passed().unwrap());
            }
        }
    });
}

#[test]
fn a_fence_recorded_again_covers_the_new_work_and_its_clones_do_not() {
    isolated(|| {
        bind(0);
        let stream = Stream::new();
        let context = on(&stream).context().unwrap();
        let mut fence = Fence::passed();
        for keeps_a_clone in [false, false, true] {
            let clone = keeps_a_clone.then(|| fence.clone());
            let gate = Gate::stall(&stream);
            fence.record_again(on(&stream), context).unwrap();
            assert!(!fence.has_passed().unwrap());
            assert!(clone.is_none_or(|clone| clone.has_passed().unwrap()));
            gate.open();
            fence.wait().unwrap();
        }
    });
}

#[test]
fn a_thread_that_knows_a_stream_sees_it_attached_and_detached() {
    isolated(|| {
        bind(0);
        let stream = Stream::new();
        let id = on(&stream).id().unwrap().unwrap();
        let is_late = || Fence::deferred_if_attached(on(&stream), id).unwrap().is_open();
        for _ in 0..2 {
            assert!(!is_late());
            // SAFETY: the stream outlives the attachment.
            let _attached =
                unsafe { pinlane_driver::Stream::attach_handle(stream.handle().cast()) };
            assert!(is_late());
        }
    });
}

#[test]
fn a_fence_orders_another_stream_without_blocking_the_caller() {
    isolated(|| {
        bind(0);
        let (first, second) = (Stream::new(), Stream::new());
        let gate = Gate::stall(&first);
        Fence::after(&on(&first)).unwrap().order_before(&on(&second)).unwrap();
        assert!(!second.is_idle());
        gate.open();
        eventually(|| second.is_idle());
    });
}

#[test]
fn a_fence_passes_when_its_context_is_destroyed() {
    isolated(|| {
        let own = OwnContext::new(0);
        let stream = Stream::new();
        let _opened = Gate::stall(&stream).open_after(MOMENT);
        let fences = [Fence::after(&on(&stream)).unwrap(), Fence::after_everything().unwrap()];
        drop(own);
        assert!(fences.iter().all(|fence| fence.has_passed().unwrap()));
    });
}

#[test]
fn fences_made_during_a_capture_leave_it_alone_and_the_graphs_is_held() {
    isolated(|| {
        bind(0);
        set_capture_safe(true);
        let stream = Stream::new();
        let capture = stream.begin_capture();
        let (graph, all) =
            (Fence::after(&on(&stream)).unwrap(), Fence::after_everything().unwrap());
        all.wait().unwrap();
        assert!(!graph.has_passed().unwrap());
        assert_eq!(graph.wait().unwrap_err().kind(), ErrorKind::Capturing);
        // SAFETY: the stream outlives the attempt.
        let attached = unsafe { pinlane_driver::Stream::attach_handle(stream.handle().cast()) };
        assert_eq!(attached.unwrap_err().kind(), ErrorKind::Capturing);
        let _kept = capture.end().unwrap();
        collect().unwrap();
        assert!(!graph.has_passed().unwrap());
        // SAFETY: the graph is never launched.
        unsafe { release_graph_buffers() }.unwrap();
        graph.wait().unwrap();
        set_capture_safe(false);
    });
}

#[test]
fn a_forked_child_is_refused_and_may_drop_its_streams_and_fences() {
    isolated(|| {
        bind(0);
        let stream = pinlane_driver::Stream::new().unwrap();
        let fence = Fence::after(&stream).unwrap();
        fork(move || {
            for refused in [fence.wait(), stream.synchronize(), collect()] {
                assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forked);
            }
        });
    });
}

mod simulated {
    use pinlane_testkit::{Isolated, sim};

    use super::*;

    #[test]
    fn a_fence_after_everything_covers_other_cards_on_old_drivers_too() {
        for version in [13000, 12040] {
            Isolated::new().sim("DRIVER_VERSION", version).run(|| {
                bind(1);
                let opened = Gate::stall(&Stream::new()).open_after(MOMENT);
                bind(0);
                Fence::after_everything().unwrap().wait().unwrap();
                assert!(opened());
            });
        }
    }

    fn attached_with_open_fence(stream: &Stream) -> (pinlane_driver::Stream, Fence) {
        // SAFETY: the tests keep the stream for longer than the attachment.
        let attached = unsafe { pinlane_driver::Stream::attach_handle(stream.handle().cast()) };
        let id = on(stream).id().unwrap().unwrap();
        (attached.unwrap(), Fence::deferred_if_attached(on(stream), id).unwrap())
    }

    fn capture_while_a_seal_is_in<'a>(
        call: &str,
        stream: &'a Stream,
        fence: &Fence,
    ) -> pinlane_testkit::Capture<'a> {
        let held = sim::hold(call);
        std::thread::scope(|threads| {
            threads.spawn(|| assert!(!fence.has_passed().unwrap()));
            held.wait_until_held();
            (stream.begin_capture(), held.release()).0
        })
    }

    #[test]
    fn the_fence_of_a_stream_that_is_detached_in_a_capture_passes_once_that_graph_has_gone() {
        isolated(|| {
            bind(0);
            let stream = Stream::new();
            let (attached, fence) = attached_with_open_fence(&stream);
            let gate = Gate::stall(&stream);
            let capture = stream.begin_capture();
            drop(attached);
            drop(capture.end().unwrap());
            std::thread::sleep(MOMENT);
            assert!(!fence.has_passed().unwrap());
            drop(gate);
            eventually(|| fence.has_passed().unwrap());
        });
    }

    #[test]
    fn a_fence_that_is_sealed_just_as_a_capture_begins_passes_after_that_capture() {
        isolated(|| {
            bind(0);
            let stream = Stream::new();
            let (_attached, fence) = attached_with_open_fence(&stream);
            let gate = Gate::stall(&stream);
            let capture = capture_while_a_seal_is_in("cuEventRecord", &stream, &fence);
            assert!(!fence.has_passed().unwrap());
            let _graph = capture.end().unwrap();
            assert!(!fence.has_passed().unwrap());
            drop(gate);
            fence.wait().unwrap();
        });
    }

    /// The real driver can crash in such a record.
    #[test]
    fn a_seal_that_is_held_up_until_a_capture_has_begun_records_nothing_in_it() {
        isolated(|| {
            bind(0);
            let stream = Stream::new();
            let (_attached, fence) = attached_with_open_fence(&stream);
            let capture = capture_while_a_seal_is_in("cuEventCreate", &stream, &fence);
            assert_eq!(sim::calls("cuEventRecord"), 0);
            let _graph = capture.end().unwrap();
            fence.wait().unwrap();
        });
    }

    #[test]
    fn a_stream_stops_deferring_once_another_thread_has_come_to_seal_during_its_capture() {
        isolated(|| {
            bind(0);
            for is_another_thread in [false, true] {
                let stream = Stream::new();
                let (_attached, fence) = attached_with_open_fence(&stream);
                let capture = stream.begin_capture();
                let seal = || assert!(!fence.has_passed().unwrap());
                match is_another_thread {
                    true => std::thread::scope(|threads| drop(threads.spawn(seal))),
                    false => seal(),
                }
                let _graph = capture.end().unwrap();
                let is_deferring = || attached_with_open_fence(&stream).1.is_open();
                assert!(fence.is_open());
                assert_eq!(is_deferring(), !is_another_thread);
                fence.wait().unwrap();
                assert_eq!(is_deferring(), !is_another_thread);
            }
        });
    }

    /// CUDA's graphs are not thread-safe.
    #[test]
    fn threads_in_one_capture_do_not_change_its_graph_at_once() {
        isolated(|| {
            bind(0);
            let stream = Stream::new();
            let capture = stream.begin_capture();
            let retaining = sim::hold("cuGraphRetainUserObject");
            std::thread::scope(|threads| {
                for _ in 0..2 {
                    threads.spawn(|| (bind(0), Fence::after(&on(&stream)).unwrap()).1);
                }
                retaining.wait_until_held();
                std::thread::sleep(MOMENT);
                retaining.release();
            });
            assert_eq!(sim::calls("cuGraphRetainUserObject"), 1);
            capture.end().unwrap();
        });
    }

    #[test]
    fn a_fence_whose_query_failed_never_passes() {
        isolated(|| {
            bind(0);
            let fence = Fence::after(&RawStream::LEGACY).unwrap();
            sim::fail("cuEventQuery").once();
            assert!(
                fence.has_passed().is_err() && fence.has_passed().is_err() && fence.wait().is_err()
            );
        });
    }

    #[test]
    fn a_fence_that_has_failed_stays_so_when_another_threads_wait_ends() {
        isolated(|| {
            bind(0);
            let fence = Fence::after(&RawStream::LEGACY).unwrap();
            std::thread::scope(|scope| {
                let hold = sim::hold_next("cuEventSynchronize");
                scope.spawn(|| fence.wait());
                hold.wait_until_held();
                sim::fail("cuEventQuery").once();
                assert!(fence.has_passed().is_err());
            });
            assert!(fence.has_passed().is_err());
        });
    }

    #[test]
    fn a_fence_that_could_not_be_recorded_again_never_passes() {
        isolated(|| {
            bind(0);
            let stream = RawStream::LEGACY;
            let mut fence = Fence::after(&stream).unwrap();
            sim::fail("cuEventRecord").once();
            assert!(fence.record_again(stream, stream.context().unwrap()).is_err());
            assert!(fence.has_passed().is_err());
        });
    }

    #[test]
    fn events_that_another_thread_drops_come_back_to_the_one_that_records() {
        isolated(|| {
            bind(0);
            for _ in 0..20 {
                let fence = Fence::after(&RawStream::LEGACY).unwrap();
                std::thread::spawn(move || drop(fence)).join().unwrap();
            }
            assert_eq!(sim::calls("cuEventCreate"), 1);
        });
    }

    #[test]
    fn events_are_recycled() {
        isolated(|| {
            bind(0);
            (0..100).for_each(|_| Fence::after(&RawStream::LEGACY).unwrap().wait().unwrap());
            assert_eq!(sim::calls("cuEventCreate"), 1);
        });
    }
}
