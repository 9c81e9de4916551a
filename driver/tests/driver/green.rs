//! Green contexts are refused and never kept, and a fence on all work covers theirs.

use std::fmt::Debug;

use pinlane_driver::{Card, ErrorKind, Fence, RawStream, Result};
use pinlane_testkit::{Gate, GreenContext, OwnContext, Stream, bind, isolated};

use crate::fences::on;

#[track_caller]
fn refused(result: Result<impl Debug>) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("green contexts"), "{error}");
}

#[test]
fn a_green_context_and_its_streams_are_refused() {
    isolated(|| {
        bind(0);
        let green = GreenContext::new();
        let (ordinary, stream) = (Stream::new(), green.enter(Stream::new));
        refused(Fence::after(&on(&stream)));
        // SAFETY: the stream outlives the attempt.
        refused(unsafe { pinlane_driver::Stream::attach_handle(stream.handle().cast()) });
        green.enter(|| {
            refused(Card::current());
            refused(pinlane_driver::Stream::new());
            refused(Fence::after(&RawStream::LEGACY));
            Fence::after(&on(&ordinary)).unwrap().wait().unwrap();
        });
    });
}

#[test]
fn a_fence_after_everything_covers_a_green_context_and_does_not_keep_it() {
    isolated(|| {
        bind(0);
        let green = GreenContext::new();
        let stream = green.enter(Stream::new);
        let gate = Gate::stall(&stream);
        let fence = green.enter(Fence::after_everything).unwrap();
        assert!(!fence.has_passed().unwrap());
        gate.open();
        fence.wait().unwrap();
        drop((stream, green));
        Fence::after_everything().unwrap().wait().unwrap();
    });
}

#[test]
fn telling_a_green_context_from_another_leaves_a_capture_alone() {
    fn during_a_capture(make: fn() -> Stream) -> Result<Card> {
        let stream = make();
        let capture = stream.begin_capture();
        let card = Card::current();
        capture.end().unwrap();
        card
    }
    isolated(|| {
        bind(0);
        for make in [Stream::new, Stream::blocking] {
            refused(GreenContext::new().enter(|| during_a_capture(make)));
            let _own = OwnContext::new(0);
            assert_eq!(during_a_capture(make).unwrap().index(), 0);
        }
    });
}

mod simulated {
    use pinlane_testkit::{Isolated, sim};

    use super::*;

    #[test]
    fn a_refusal_pins_nothing_and_leaves_no_stream() {
        isolated(|| {
            GreenContext::new().enter(|| {
                let stream = Stream::blocking();
                refused(Card::current());
                assert_eq!(sim::calls("cuStreamCreate"), 1);
                let capture = stream.begin_capture();
                refused(Card::current());
                capture.end().unwrap();
            });
            assert_eq!((sim::calls("cuMemHostAlloc"), sim::calls("cuStreamDestroy")), (0, 2));
        });
    }

    #[test]
    fn a_driver_without_context_events_cannot_fence_everything_from_a_green_context() {
        Isolated::new().sim("DRIVER_VERSION", 12040).run(|| {
            refused(GreenContext::new().enter(Fence::after_everything));
        });
    }

    #[test]
    fn a_driver_without_green_contexts_still_serves_a_programs_own() {
        Isolated::new().without_symbol("cuStreamGetGreenCtx").run(|| {
            let _own = OwnContext::new(1);
            assert_eq!(Card::current().unwrap().index(), 1);
        });
    }
}
