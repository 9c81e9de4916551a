//! Size classes, the idle cap, trimming, prewarming and backings.

use std::sync::Barrier;

use pinlane_pinned_pool::{Backing, Config, ErrorKind, PinnedPool, raw};
use pinlane_testkit::{KIB, MIB, bind, eventually};

use crate::rig::*;

#[test]
fn only_a_buffer_worth_keeping_is_rounded_to_a_power_of_two() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config);
        for (asked, locked) in [
            (129 * MIB + MIB / 2, 129 * MIB + MIB / 2..=130 * MIB),
            (64 * MIB + 1, 64 * MIB + 1..=66 * MIB),
            (33 * MIB, 64 * MIB..=64 * MIB),
        ] {
            let (buffer, held) = (Buffer::take(&pool, asked), stats(&pool));
            assert_eq!((held.asked_bytes, held.live_bytes), (asked, held.locked_bytes));
            assert!(locked.contains(&held.locked_bytes), "{held}");
            assert!(raw::is_pinned(buffer.ptr(), asked).unwrap());
            buffer.free_idle();
            pool.trim(0).unwrap();
        }
        assert!(raw::alloc(&pool, 0).unwrap().is_null());
        assert_eq!((stats(&pool).locked_bytes, stats(&pool).pin_calls), (0, 3));
    });
}

#[test]
fn buffers_are_aligned_pinned_and_disjoint() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config);
        let lens = [1, 255, 256, 257, 4095, 70_001, MIB, MIB + 1].repeat(5);
        let mut buffers: Vec<_> =
            lens.into_iter().map(|len| Buffer::filled(&pool, len, 1)).collect();
        buffers.sort_by_key(|buffer| buffer.address);
        assert!(buffers.windows(2).all(|pair| pair[0].address + pair[0].len <= pair[1].address));
        for buffer in buffers {
            assert!(buffer.address % 256 == 0 && raw::is_pinned(buffer.ptr(), buffer.len).unwrap());
        }
    });
}

#[test]
fn a_buffer_too_big_to_keep_is_unpinned_with_no_further_call() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config.max_buffer_bytes(MIB));
        for free in [Buffer::free, Buffer::free_idle] {
            free(Buffer::take(&pool, 3 * MIB));
            eventually(|| stats(&pool).locked_bytes == 0);
        }
    });
}

#[test]
fn a_cache_full_of_one_size_comes_to_hold_another() {
    with_pool(|pool| {
        let cycle = |len, count| {
            let buffers: Vec<_> = (0..count).map(|_| Buffer::take(pool, len)).collect();
            for buffer in buffers {
                buffer.free_idle();
                assert!(stats(pool).idle_bytes <= 512 * MIB);
            }
        };
        cycle(64 * MIB, 8);
        assert_eq!(stats(pool).idle_bytes, 512 * MIB);
        cycle(16 * MIB, 6);
        let misses = stats(pool).misses;
        (0..5).for_each(|_| cycle(16 * MIB, 6));
        assert_eq!(stats(pool).misses, misses);
        eventually(|| stats(pool).locked_bytes <= 512 * MIB);
    });
}

/// Runs `check` while eight threads, which have each freed buffers of three sizes, are still there.
fn beside_warm_threads(pool: &PinnedPool, check: impl FnOnce()) {
    let barrier = Barrier::new(9);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                bind(0);
                let buffers = [4 * KIB, MIB, 4 * MIB].map(|len| Buffer::take(pool, len));
                barrier.wait();
                buffers.into_iter().for_each(Buffer::free_idle);
                barrier.wait();
                barrier.wait();
            });
        }
        barrier.wait();
        barrier.wait();
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
        barrier.wait();
        checked.unwrap();
    });
}

#[test]
fn the_idle_cap_covers_the_threads_caches() {
    on_card(|| {
        let pool = PinnedPool::new(Config::new().max_idle_bytes(16 * MIB));
        beside_warm_threads(&pool, || eventually(|| stats(&pool).locked_bytes <= 16 * MIB));
    });
}

#[test]
fn a_trim_reaches_the_caches_of_other_threads() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config);
        beside_warm_threads(&pool, || {
            pool.trim(20 * MIB).unwrap();
            assert!((16 * MIB..=20 * MIB).contains(&stats(&pool).locked_bytes));
            pool.trim(0).unwrap();
            assert_eq!((stats(&pool).locked_bytes, pool.budget().used_bytes()), (0, 0));
        });
    });
}

#[test]
fn a_large_block_in_another_threads_cache_is_used_before_pinning_more() {
    with_pool(|pool| {
        beside_warm_threads(pool, || {
            let pins = stats(pool).pin_calls;
            let _all = [(); 8].map(|()| Buffer::take(pool, 4 * MIB));
            assert_eq!(stats(pool).pin_calls, pins);
        });
    });
}

#[test]
fn prewarmed_buffers_serve_any_thread_without_pinning() {
    with_pool(|pool| {
        for len in [3 * MIB, 100 * KIB] {
            pool.prewarm(len, 20).unwrap();
            let pins = stats(pool).pin_calls;
            elsewhere(|| [(); 20].map(|()| Buffer::take(pool, len)));
            assert_eq!(stats(pool).pin_calls, pins);
        }
        refused(pool.prewarm(65 * MIB, 1), ErrorKind::InvalidArgument, &["max_buffer_bytes"]);
        refused(pool.prewarm(MIB, 513), ErrorKind::InvalidArgument, &["513 MiB", "max_idle_bytes"]);
        refused(pool.prewarm(MIB, usize::MAX), ErrorKind::InvalidArgument, &[]);
    });
}

#[test]
fn new_settings_release_what_they_leave_no_room_for() {
    with_pool(|pool| {
        pool.prewarm(8 * MIB, 2).unwrap();
        pool.prewarm(2 * MIB, 3).unwrap();
        pool.configure(Config::new().max_buffer_bytes(4 * MIB)).unwrap();
        eventually(|| stats(pool).locked_bytes == 6 * MIB);
        pool.configure(Config::new().limit_bytes(4 * MIB)).unwrap();
        eventually(|| stats(pool).locked_bytes == 4 * MIB);
        pool.configure(Config::new().max_idle_bytes(0)).unwrap();
        eventually(|| stats(pool).locked_bytes == 0);
    });
}

mod simulated {
    use pinlane_testkit::{Isolated, Stream, sim};

    use super::*;

    const PINS: [&str; 3] = ["cuMemHostRegister", "cuMemCreate", "cuMemHostAlloc"];
    const UNPINS: [&str; 3] = ["cuMemHostUnregister", "cuMemUnmap", "cuMemFreeHost"];

    #[test]
    fn each_card_gets_memory_on_its_own_node_and_none_is_write_combined() {
        for backing in BACKINGS {
            Isolated::new().sim("NUMA_NODES", "0,1").run(|| {
                let pool = PinnedPool::new(Config::new().backing(backing));
                for (card, len) in [0, 1, 0].into_iter().flat_map(|c| [(c, KIB), (c, 4 * MIB)]) {
                    bind(card);
                    let buffer = Buffer::take(&pool, len);
                    assert_eq!(sim::numa_node(buffer.ptr()), Some(card as u32));
                    assert!(!sim::is_write_combined(buffer.ptr()));
                    bind(1 - card);
                    buffer.free_idle();
                }
            });
        }
    }

    #[test]
    fn a_backing_that_the_machine_lacks_gives_way_to_the_next() {
        for (lacks, asked, used) in [
            (&[][..], Backing::HugePages, "cuMemHostRegister"),
            (&[], Backing::NoStall, "cuMemCreate"),
            (&[], Backing::HostAlloc, "cuMemHostAlloc"),
            (&["NO_REGISTER"], Backing::HugePages, "cuMemCreate"),
            (&["NO_REGISTERED_HOST_POINTER"], Backing::HugePages, "cuMemCreate"),
            (&["NO_REGISTERED_HOST_POINTER", "NO_VMM"], Backing::NoStall, "cuMemHostAlloc"),
            (&["NO_HOST_VMM"], Backing::NoStall, "cuMemHostRegister"),
            (&["NO_REGISTER", "NO_VMM"], Backing::HugePages, "cuMemHostAlloc"),
            (&["NO_REGISTER", "NO_HOST_VMM"], Backing::NoStall, "cuMemHostAlloc"),
        ] {
            lacks.iter().fold(Isolated::new(), |machine, lack| machine.sim(lack, 1)).run(|| {
                let pool = PinnedPool::new(Config::new().backing(asked));
                Buffer::filled(&pool, 4 * MIB, 1).free_idle();
                assert!(PINS.iter().all(|&call| (sim::calls(call) > 0) == (call == used)));
                pool.trim(0).unwrap();
                assert_eq!(sim::pinned_bytes(), 0);
            });
        }
    }

    #[test]
    fn a_backing_that_is_announced_and_then_refused_gives_way_too() {
        for (backing, call) in BACKINGS.into_iter().zip(PINS).take(2) {
            for code in [sim::NOT_SUPPORTED, sim::NOT_PERMITTED] {
                on_card(|| {
                    sim::fail(call).code(code).always();
                    let pool = PinnedPool::new(Config::new().backing(backing));
                    assert!(raw::is_pinned(Buffer::take(&pool, MIB).ptr(), MIB).unwrap());
                });
            }
        }
    }

    #[test]
    fn a_small_take_whose_backing_is_refused_frees_nothing_and_so_waits_for_nothing() {
        on_card(|| {
            sim::fail("cuMemHostRegister").code(sim::NOT_SUPPORTED).always();
            let pool = PinnedPool::new(Config::new().limit_bytes(MIB));
            let buffer = Buffer::filled(&pool, 64 * KIB, 1);
            assert!(raw::is_pinned(buffer.ptr(), 64 * KIB).unwrap());
            assert_eq!(sim::calls("cuMemFreeHost"), 0);
        });
    }

    #[test]
    fn a_free_never_unpins_on_the_callers_thread() {
        for (backing, unpin) in BACKINGS.into_iter().zip(UNPINS) {
            on_card(|| {
                let pool = PinnedPool::new(Config::new().backing(backing).max_idle_bytes(0));
                let [plain, named, idle] = [(); 3].map(|()| Buffer::take(&pool, 2 * MIB));
                let (stream, hold) = (Stream::new(), sim::hold(unpin));
                idle.free_idle();
                hold.wait_until_held();
                plain.free();
                named.free_on(&stream);
                drop(pool);
                hold.release();
                eventually(|| sim::pinned_bytes() == 0);
            });
        }
    }

    #[test]
    fn threads_go_on_getting_hits_while_one_is_stuck_in_the_driver() {
        for (backing, calls) in BACKINGS.into_iter().zip(PINS.into_iter().zip(UNPINS)) {
            for call in [calls.0, calls.1] {
                on_card(|| {
                    let pool = &PinnedPool::new(Config::new().backing(backing));
                    pool.prewarm(256, 4096).unwrap();
                    let hits = stats(pool).hits;
                    let hold = sim::hold(call);
                    std::thread::scope(|scope| {
                        scope.spawn(|| Buffer::take(pool, 65 * MIB).free_idle());
                        hold.wait_until_held();
                        let rounds = || (0..100).for_each(|_| Buffer::take(pool, 256).free_idle());
                        let others: Vec<_> = (0..31).map(|_| scope.spawn(rounds)).collect();
                        eventually(|| others.iter().all(|other| other.is_finished()));
                        assert_eq!(stats(pool).hits - hits, 3100);
                        hold.release();
                    });
                });
            }
        }
    }

    #[test]
    fn a_failed_unpin_is_counted_and_reported_by_a_trim() {
        with_pool(|pool| {
            Buffer::take(pool, 2 * MIB).free_idle();
            sim::fail("cuMemHostUnregister").once();
            refused(pool.trim(0), ErrorKind::Driver, &["cannot unpin 2 MiB"]);
            assert_eq!(
                (stats(pool).set_aside_bytes, pool.budget().used_bytes()),
                (2 * MIB, 2 * MIB)
            );
            pool.trim(0).unwrap();
        });
    }
}
