//! Cards, and the contexts that asking about them leaves behind.

use pinlane_driver::{Card, ErrorKind, Stream};
use pinlane_testkit::{OwnContext, bind, card_count, current_context, isolated, reset};

#[test]
fn a_card_describes_itself_and_leaves_the_thread_unbound() {
    isolated(|| {
        let card = Card::new(0).unwrap();
        let (properties, memory) = (card.properties().unwrap(), card.memory().unwrap());
        assert!(!properties.name.is_empty() && properties.multiprocessors > 0);
        assert!(0 < memory.free && memory.free <= memory.total);
        assert!(current_context().is_null());
        assert_eq!(Card::new(card_count()).unwrap_err().kind(), ErrorKind::InvalidArgument);
    });
}

#[test]
fn workers_go_round_the_cards() {
    isolated(|| {
        for worker in 0..5 {
            let card = Card::bind_worker(worker).unwrap();
            assert_eq!((card.index(), Card::current().unwrap()), (worker % card_count(), card));
            assert_eq!(current_context(), bind(card.index()));
        }
    });
}

#[test]
fn a_stream_may_outlive_its_context() {
    isolated(|| {
        let own = OwnContext::new(0);
        let of_destroyed = Stream::new().unwrap();
        drop(own);
        bind(0);
        let of_reset = Stream::new().unwrap();
        reset(0);
        let fresh = Stream::new().unwrap();
        drop((of_destroyed, of_reset));
        fresh.synchronize().unwrap();
    });
}

mod simulated {
    use pinlane_testkit::{sim, unbind};

    use super::*;

    #[test]
    fn asking_about_cards_leaves_no_context() {
        isolated(|| {
            for card in Card::all().unwrap() {
                card.properties().and(card.memory()).unwrap();
                assert_eq!(sim::active_contexts(card.index()), 0);
            }
        });
    }

    #[test]
    fn a_thread_without_a_context_gets_a_card_only_if_there_is_no_doubt() {
        isolated(|| {
            assert_eq!(Card::current().unwrap_err().kind(), ErrorKind::NoContext);
            bind(1);
            unbind();
            assert_eq!(Card::current().unwrap().index(), 1);
            bind(0);
            unbind();
            assert_eq!(Card::current().unwrap_err().kind(), ErrorKind::NoContext);
        });
    }

    #[test]
    fn a_stream_is_destroyed_in_its_own_context_from_another() {
        isolated(|| {
            bind(0);
            let (stream, other) = (Stream::new().unwrap(), bind(1));
            drop(stream);
            assert_eq!((sim::live_streams(), current_context()), (0, other));
        });
    }
}
