//! Living beside graph captures.

use std::thread;

use pinlane_scratch_pool::{Config, ErrorKind, ScratchPool, release_graph_buffers};
use pinlane_testkit::{KIB, MIB, bind, eventually};

use crate::rig::*;

#[test]
fn a_capture_survives_another_thread_that_misses_polls_trims_and_wants_its_block() {
    attached_and_raw(|attached| {
        let (pool, capturing) = (ScratchPool::default(), TestStream::new(attached));
        let other = TestStream::new(attached);
        capturing.use_once(&pool, 4 * MIB);
        let capture = capturing.begin_capture();
        thread::scope(|scope| {
            scope.spawn(|| {
                bind(0);
                other.use_once(&pool, 4 * MIB);
                other.use_once(&pool, 64 * MIB);
                pool.trim(0).unwrap();
            });
        });
        capture.end().unwrap();
    });
}

#[test]
fn a_buffer_freed_in_a_capture_is_held_until_the_graph_is_given_up() {
    for (warm, debug) in [(false, false), (true, false), (true, true)] {
        attached_and_raw(|attached| {
            let pool = ScratchPool::new(Config::new().debug(debug));
            let stream = TestStream::new(attached);
            if warm {
                stream.use_once(&pool, 2 * MIB);
                stream.synchronize();
            }
            let capture = stream.begin_capture();
            let address = stream.use_once(&pool, 2 * MIB);
            let graph = capture.end().unwrap();

            assert_ne!(stream.use_once(&pool, 2 * MIB), address);
            pool.trim(0).unwrap();
            // SAFETY: the pool holds the graph's buffer.
            unsafe { graph.launch(&stream) };
            stream.synchronize();
            assert!(holds(address, 0xAA));
            eventually(|| pool.stats().unwrap().held_bytes == 2 * MIB);

            // SAFETY: the graph is not launched again.
            unsafe { release_graph_buffers() }.unwrap();
            eventually(|| pool.trim(0).is_ok() && pool.stats().unwrap().held_bytes == 0);
        });
    }
}

#[test]
fn a_take_at_the_limit_does_not_wait_for_what_a_graph_holds() {
    attached_and_raw(|attached| {
        let (pool, stream) = (limited_to(2 * MIB), TestStream::new(attached));
        let refusal = || pool.on(&stream).alloc::<u8>(KIB).unwrap_err().kind();
        let capture = stream.begin_capture();
        stream.use_once(&pool, 2 * MIB);
        assert_eq!(refusal(), ErrorKind::Limit);
        let _graph = capture.end().unwrap();
        assert_eq!(refusal(), ErrorKind::Limit);
    });
}
