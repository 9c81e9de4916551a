//! The kit's own checks must be able to fail.

use std::time::Duration;

use pinlane_testkit::*;

#[test]
fn gates_stall_several_streams_and_open_one_by_one() {
    isolated(|| {
        bind(0);
        let streams = [(); 8].map(|()| Stream::new());
        let gates = streams.each_ref().map(Gate::stall);
        for (stream, gate) in streams.iter().zip(gates).rev() {
            assert!(!stream.is_idle());
            gate.open();
            stream.synchronize();
        }
    });
}

#[test]
fn gates_work_again_after_a_reset_and_old_objects_drop_quietly() {
    isolated(|| {
        let mut old = Vec::new();
        for _ in 0..2 {
            bind(0);
            let (stream, buffer) = (Stream::new(), DeviceBuffer::with_contents(&[1, 2, 3]));
            let opened = Gate::stall(&stream).open_after(Duration::from_millis(20));
            stream.synchronize();
            assert!(opened());
            assert_eq!(buffer.read(), [1, 2, 3]);
            old.push((stream, buffer));
            reset(0);
        }
    });
}

#[test]
fn each_body_of_a_test_gets_its_own_process_and_settings() {
    for value in ["one", "two"] {
        let body = || eprint!("{}", std::env::var("KIT_SETTING").unwrap());
        let isolated = Isolated::new().env("KIT_SETTING", value);
        isolated.run_and_inspect(body, |printed| assert_eq!(printed, value));
    }
}

#[test]
#[should_panic = "the body's own message"]
fn a_panic_fails_the_test_and_is_shown() {
    isolated(|| panic!("the body's own message"));
}

#[test]
#[should_panic = "still running"]
fn a_hang_fails_the_test() {
    let hang = || std::thread::sleep(Duration::from_secs(60));
    Isolated::new().timeout(Duration::from_millis(100)).run(hang);
}

#[test]
#[should_panic = "ended before its body did"]
fn an_early_exit_fails_the_test() {
    isolated(|| std::process::exit(0));
}

#[test]
#[should_panic = "the forked child panicked"]
fn a_panic_in_a_forked_child_fails_the_test() {
    isolated(|| fork(|| panic!("in the child")));
}

mod simulated {
    use super::*;

    #[test]
    #[should_panic = "cuCtxSynchronize in a forked child"]
    fn a_violation_fails_the_test() {
        isolated(|| {
            bind(0);
            // SAFETY: no preconditions.
            fork(|| _ = unsafe { sys::cuCtxSynchronize() });
        });
    }

    #[test]
    fn gates_pin_nothing_that_is_counted() {
        Isolated::new().sim("NO_REGISTER", 1).sim("PIN_LIMIT", 0).run(|| {
            bind(0);
            let _gate = Gate::stall(&Stream::legacy());
            assert!(!Stream::legacy().is_idle());
            assert_eq!(sim::pinned_bytes(), 0);
        });
    }

    #[test]
    fn the_driver_can_be_taken_away() {
        Isolated::new().without_driver().run(|| assert!(!sim::is_active()));
    }

    #[test]
    #[should_panic = "cuDeviceGetCount"]
    fn a_symbol_can_be_taken_away() {
        Isolated::new().without_symbol("cuDeviceGetCount").run(|| {
            bind(0);
            card_count();
        });
    }
}
