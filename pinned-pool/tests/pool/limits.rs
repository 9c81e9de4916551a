//! Budgets, the answers at the limit, and the system's own limits.

use std::time::Duration;

use pinlane_pinned_pool::{AtLimit, Backing, Budget, Config, ErrorKind, PinnedPool, raw};
use pinlane_testkit::{DeviceBuffer, Gate, Isolated, KIB, MIB, Stream, bind, eventually};

use crate::rig::*;

const PATIENT: AtLimit = AtLimit::Wait(Duration::from_secs(20));

/// Fills a limit of 64 MiB with eight buffers that wait behind a gate, and runs `ninth`.
fn at_the_limit(at_limit: AtLimit, ninth: impl Fn(&PinnedPool, &dyn Fn(Buffer), Gate)) {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config.limit_bytes(64 * MIB).at_limit(at_limit));
        let (stream, device) = (Stream::new(), DeviceBuffer::new(8 * MIB));
        let gate = Gate::stall(&stream);
        let copy_and_free = |buffer: Buffer| {
            // SAFETY: both are longer than the copy, and the pool keeps the source.
            unsafe { stream.upload(device.address(), buffer.ptr(), 4 * KIB) };
            buffer.free_on(&stream);
            let now = stats(&pool);
            let held = now.live_bytes + now.waiting_bytes + now.idle_bytes;
            assert!(held - now.pageable_bytes.min(held) <= 64 * MIB, "{now}");
        };
        (0..8).for_each(|_| copy_and_free(Buffer::take(&pool, 8 * MIB)));
        ninth(&pool, &copy_and_free, gate);
        stream.synchronize();
        assert_eq!(stats(&pool).peak_locked_bytes, 64 * MIB);
    });
}

#[test]
fn at_the_limit_a_take_fails_and_says_why() {
    at_the_limit(AtLimit::Fail, |pool, _, _gate| {
        let words = ["8 MiB", "64 MiB limit", "64 MiB waiting", "raise the limit"];
        (8..1000).for_each(|_| refused(raw::alloc(pool, 8 * MIB), ErrorKind::Limit, &words));
    });
}

#[test]
fn at_the_limit_a_take_waits_for_the_gpu() {
    at_the_limit(PATIENT, |pool, copy_and_free, gate| {
        let opened = gate.open_after(Duration::from_millis(50));
        for _ in 8..1000 {
            copy_and_free(Buffer::take(pool, 8 * MIB));
            assert!(opened());
        }
    });
}

#[test]
fn a_wait_at_the_limit_times_out() {
    at_the_limit(AtLimit::Wait(Duration::from_millis(20)), |pool, _, _gate| {
        refused(raw::alloc(pool, 8 * MIB), ErrorKind::Timeout, &["20ms", "64 MiB limit"]);
    });
}

#[test]
fn at_the_limit_a_take_gets_pageable_memory_that_says_so() {
    at_the_limit(AtLimit::Pageable, |pool, _, gate| {
        let mut buffer = pool.alloc::<u8>(8 * MIB).unwrap();
        buffer[8 * MIB - 1] = 1;
        assert!(!buffer.is_pinned() && !raw::is_pinned(buffer.as_ptr(), 1).unwrap());
        assert_eq!(stats(pool).pageable_bytes, 8 * MIB);
        // SAFETY: no GPU work was given it.
        unsafe { buffer.free_idle() }.unwrap();
        (9..1000).for_each(|_| Buffer::take(pool, 8 * MIB).free_idle());
        eventually(|| stats(pool).pageable_bytes == 0);
        gate.open();
        eventually(|| pool.alloc::<u8>(8 * MIB).unwrap().is_pinned());
    });
}

#[test]
fn a_waiter_gets_what_another_thread_frees_in_another_size() {
    on_card(|| {
        let pool = PinnedPool::new(Config::new().limit_bytes(8 * MIB).at_limit(PATIENT));
        let all = Buffer::take(&pool, 8 * MIB);
        refused(raw::alloc_with(&pool, 1, AtLimit::Fail), ErrorKind::Limit, &[]);
        refused(raw::alloc(&pool, 9 * MIB), ErrorKind::Limit, &["9 MiB"]);
        std::thread::scope(|scope| {
            scope.spawn(|| Buffer::filled(&pool, 2 * MIB, 1));
            std::thread::sleep(Duration::from_millis(20));
            all.free_idle();
        });
        assert_eq!(stats(&pool).locked_bytes, 2 * MIB);
    });
}

#[test]
fn idle_memory_makes_room_whatever_the_answer_at_the_limit() {
    for_each_backing(|config| {
        for at_limit in [AtLimit::Fail, AtLimit::Pageable, PATIENT, AtLimit::Wait(Duration::ZERO)] {
            let pool = PinnedPool::new(config.clone().limit_bytes(8 * MIB).at_limit(at_limit));
            elsewhere(|| Buffer::take(&pool, 4 * MIB)).free_idle();
            Buffer::take(&pool, KIB).free_idle();
            assert!(pool.alloc::<u8>(8 * MIB).unwrap().is_pinned(), "{at_limit:?}");
        }
    });
}

#[test]
fn a_buffer_that_fits_only_unrounded_is_granted() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config.limit_bytes(40 * MIB));
        let _first = Buffer::take(&pool, 33 * MIB);
        let _second = Buffer::take(&pool, 5 * MIB);
        assert!(stats(&pool).locked_bytes <= 40 * MIB);
    });
}

#[test]
fn pools_that_share_a_budget_take_each_others_idle_memory() {
    on_card(|| {
        let budget = Budget::new(8 * MIB);
        let [first, second] = [Backing::HugePages, Backing::NoStall].map(|backing| {
            PinnedPool::with_budget(Config::new().backing(backing), &budget).unwrap()
        });
        let all = Buffer::take(&first, 8 * MIB);
        refused(raw::alloc(&second, 1), ErrorKind::Limit, &["8 MiB limit"]);
        refused(second.register(vec![0u8; KIB]), ErrorKind::Limit, &[]);
        all.free_idle();
        let _half = Buffer::take(&second, 4 * MIB);
        let registered = first.register(vec![0u8; 4 * MIB]).unwrap();
        assert_eq!((stats(&first).locked_bytes, budget.used_bytes()), (0, 8 * MIB));
        refused(raw::alloc(&second, 1), ErrorKind::Limit, &[]);
        drop(registered);
        assert_eq!(budget.used_bytes(), 4 * MIB);
        let own_limit = PinnedPool::with_budget(Config::new().limit_bytes(MIB), &budget);
        refused(own_limit, ErrorKind::InvalidArgument, &["1 MiB"]);
    });
}

#[test]
fn threads_that_fight_over_a_limit_neither_pass_it_nor_share_a_buffer() {
    on_card(|| {
        let pool = &PinnedPool::new(Config::new().limit_bytes(8 * MIB).at_limit(PATIENT));
        std::thread::scope(|scope| {
            for worker in 1..=6u8 {
                scope.spawn(move || {
                    bind(0);
                    let (stream, device) = (Stream::new(), DeviceBuffer::new(4 * MIB));
                    let _attached = (worker % 2 == 0).then(|| attach(&stream));
                    for round in 0..30 {
                        let len = [KIB, 300 * KIB, 2 * MIB, 3 * MIB][(round + worker as usize) % 4];
                        let buffer = Buffer::filled(pool, len, worker);
                        buffer.upload(&device, &stream);
                        if round % 3 == 0 {
                            buffer.free()
                        } else {
                            buffer.free_on(&stream)
                        }
                        stream.synchronize();
                        assert_filled(&pinlane_testkit::read_device(device.address(), len), worker);
                    }
                });
            }
        });
        assert!(stats(pool).peak_locked_bytes <= 8 * MIB);
    });
}

#[test]
fn more_than_the_machine_holds_is_refused_before_a_page_is_touched() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total = meminfo.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * KIB;
    for_each_backing(|config| {
        let pool = PinnedPool::new(config);
        for at_limit in [AtLimit::Fail, AtLimit::Pageable] {
            refused(
                raw::alloc_with(&pool, 2 * total, at_limit),
                ErrorKind::OutOfMemory,
                &["to spare"],
            );
        }
        refused(raw::alloc(&pool, usize::MAX), ErrorKind::OutOfMemory, &[]);
        assert_eq!((stats(&pool).pin_calls, pool.budget().used_bytes()), (0, 0));
        Buffer::filled(&pool, 32 * MIB, 1);
    });
}

#[test]
fn the_process_wide_pool_takes_its_settings_from_the_environment() {
    let settings = Isolated::new()
        .env("PINLANE_PINNED_LIMIT", "1.5 GB")
        .env("PINLANE_PINNED_MAX_IDLE", "2g")
        .env("PINLANE_PINNED_MAX_BUFFER", "512MiB")
        .env("PINLANE_PINNED_BACKING", "No_Stall")
        .env("PINLANE_PINNED_DEBUG", "on");
    settings.run(|| {
        let expected = Config::new().limit_bytes(1_500_000_000).max_idle_bytes(2 << 30);
        let expected = expected.max_buffer_bytes(512 * MIB).backing(Backing::NoStall).debug(true);
        assert_eq!(PinnedPool::global().unwrap().config().unwrap(), expected);
    });
}

#[test]
fn a_bad_setting_is_an_error_that_names_the_variable() {
    for name in ["LIMIT", "MAX_IDLE", "MAX_BUFFER", "BACKING", "DEBUG"] {
        let name = format!("PINLANE_PINNED_{name}");
        Isolated::new()
            .env(&name, "plenty")
            .run(|| refused(PinnedPool::global(), ErrorKind::BadSetting, &[&name, "plenty"]));
    }
}

mod simulated {
    use pinlane_testkit::sim;

    use super::*;

    #[test]
    fn a_take_at_the_limit_does_not_queue_behind_another_pools_unpinning() {
        on_card(|| {
            let unpinning = sim::hold("cuMemHostUnregister");
            Buffer::take(&PinnedPool::new(Config::new()), 2 * MIB).free_idle();
            unpinning.wait_until_held();

            let (pool, stream) = (PinnedPool::new(Config::new().limit_bytes(MIB)), Stream::new());
            let _gate = Gate::stall(&stream);
            Buffer::take(&pool, MIB).free_on(&stream);
            let briefly = AtLimit::Wait(Duration::from_millis(5));
            refused(raw::alloc_with(&pool, MIB, AtLimit::Fail), ErrorKind::Limit, &[]);
            refused(raw::alloc_with(&pool, MIB, briefly), ErrorKind::Timeout, &[]);
            assert_eq!(unpinning.held(), 1);
        });
    }

    #[test]
    fn a_wait_times_out_while_the_memory_that_would_make_room_is_still_being_unpinned() {
        on_card(|| {
            let config = Config::new().limit_bytes(4 * MIB).at_limit(AtLimit::Wait(Duration::ZERO));
            let (pool, unpinning) = (PinnedPool::new(config), sim::hold("cuMemHostUnregister"));
            Buffer::take(&pool, 2 * MIB).free_idle();
            refused(raw::alloc(&pool, 4 * MIB), ErrorKind::Timeout, &["1s"]);
            unpinning.wait_until_held();
            unpinning.release();
            eventually(|| raw::alloc(&pool, 4 * MIB).is_ok());
        });
    }

    #[test]
    fn when_the_driver_pins_no_more_the_pool_trims_and_then_explains() {
        for_each_backing(|config| {
            sim::set_pin_limit(512 * MIB);
            let pool = PinnedPool::new(config);
            let _live = Buffer::take(&pool, 256 * MIB);
            pool.prewarm(64 * MIB, 3).unwrap();
            let _more = Buffer::take(&pool, 128 * MIB);
            let words = ["512 MiB", "host pinning failed", "384 MiB live", "0 B idle"];
            refused(raw::alloc(&pool, 512 * MIB), ErrorKind::OutOfMemory, &words);
            assert_eq!((sim::pinned_bytes(), pool.budget().used_bytes()), (384 * MIB, 384 * MIB));
        });
    }
}
