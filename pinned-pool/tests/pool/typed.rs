//! Typed buffers, vectors and registrations, beside raw streams.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pinlane_pinned_pool::{Config, ErrorKind, PinnedPool, PinnedVec};
use pinlane_testkit::{DeviceBuffer, Gate, KIB, MIB, Stream, is_pinned};

use crate::rig::*;

#[derive(Clone, Copy)]
#[repr(C, align(8192))]
struct Page([u8; 8192]);
// SAFETY: it is bytes, with no padding.
unsafe impl bytemuck::Zeroable for Page {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Page {}

#[test]
fn a_buffer_shows_its_elements_and_none_of_its_class() {
    with_pool(|pool| {
        Buffer::filled(pool, 300, 0xFF).free_idle();
        assert_eq!(pool.alloc_zeroed::<u32>(75).unwrap()[..], [0; 75]);
        assert_eq!(pool.alloc_from_slice(&[1.5f64, 2.5]).unwrap()[..], [1.5, 2.5]);
        refused(pool.alloc::<u64>(usize::MAX / 4), ErrorKind::OutOfMemory, &["overflow"]);
        let buffer = pool.alloc::<u8>(300).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| _ = buffer.slice(..301))).is_err());
    });
}

#[test]
fn empty_and_zero_sized_elements_take_no_memory() {
    with_pool(|pool| {
        assert_eq!(pool.alloc::<()>(usize::MAX).unwrap().iter().len(), usize::MAX);
        assert!(pool.alloc::<Page>(0).unwrap().as_ptr().is_aligned());
        assert_eq!(pool.register(vec![(); 7]).unwrap().len(), 7);
        let mut units = PinnedVec::new(pool);
        units.extend_from_slice(&[(); 5]).unwrap();
        assert_eq!((units.len(), stats(pool).pin_calls), (5, 0));
        units.resize_for_overwrite(usize::MAX).unwrap();
        refused(units.push(()), ErrorKind::OutOfMemory, &[]);
    });
}

#[test]
fn over_aligned_elements_are_aligned() {
    with_pool(|pool| {
        let buffers = [1, 1, 3, 3, 300].map(|len| pool.alloc::<Page>(len).unwrap());
        assert!(buffers.iter().all(|buffer| buffer.as_ptr().is_aligned()));
    });
}

#[test]
fn a_vector_keeps_its_elements_as_it_grows_and_when_it_cannot() {
    on_card(|| {
        let pool = PinnedPool::new(Config::new().limit_bytes(4 * MIB));
        let mut numbers = PinnedVec::new(&pool);
        (0..5000u32).for_each(|number| numbers.push(number).unwrap());
        refused(numbers.resize(2 * MIB, 0), ErrorKind::Limit, &[]);
        refused(numbers.reserve(usize::MAX), ErrorKind::OutOfMemory, &[]);
        assert!(numbers.iter().copied().eq(0..5000) && is_pinned(numbers.as_ptr()));
        numbers.truncate(2);
        numbers.resize_for_overwrite(3).unwrap();
        numbers.resize(4, 9).unwrap();
        assert_eq!(numbers.into_buffer()[..], [0, 1, 2, 9]);
    });
}

#[test]
fn the_cpu_waits_for_marked_work_that_it_would_race_with() {
    with_pool(|pool| {
        let (stream, device) = (Stream::new(), DeviceBuffer::filled(KIB, 7));
        let (mut buffer, gate) = (pool.alloc_zeroed::<u8>(KIB).unwrap(), Gate::stall(&stream));
        buffer.mark_used(&on(&stream)).unwrap();
        assert_eq!(buffer[0], 0);
        let opened = gate.open_after(std::time::Duration::from_millis(50));
        buffer[0] = 1;
        assert!(opened());

        let _ = stall_briefly(&stream);
        // SAFETY: both outlive the copy, which the read waits for.
        unsafe { stream.download(buffer.as_mut_ptr(), device.address(), KIB) };
        buffer.mark_written(&on(&stream)).unwrap();
        assert_filled(&buffer, 7);
    });
}

#[test]
fn every_free_of_a_marked_buffer_waits_for_each_stream() {
    with_pool(|pool| {
        for idle in [false, true] {
            let (streams, buffer) =
                ([(); 4].map(|()| Stream::new()), pool.alloc::<u8>(MIB).unwrap());
            let (address, _gate) = (buffer.as_ptr() as usize, Gate::stall(&streams[1]));
            streams.iter().for_each(|stream| buffer.mark_used(&on(stream)).unwrap());
            let freed = if idle {
                // SAFETY: only the marked work uses it.
                unsafe { buffer.free_idle() }
            } else {
                buffer.free_async(&on(&streams[0]))
            };
            freed.unwrap();
            streams[0].synchronize();
            assert!(!hands_out(pool, address, MIB));
        }
    });
}

#[test]
fn a_leaked_registration_keeps_its_memory_and_a_refused_one_returns_it() {
    on_card(|| {
        let pool = PinnedPool::new(Config::new().limit_bytes(MIB));
        let registered = pool.register(pattern(MIB)).unwrap();
        let start = registered.as_ptr();
        std::mem::forget(registered);
        assert!(is_pinned(start));
        let failure = pool.register(pattern(KIB)).unwrap_err();
        assert_eq!((failure.error.kind(), failure.owner), (ErrorKind::Limit, pattern(KIB)));
    });
}

#[test]
fn borrowed_memory_is_unpinned_when_its_scope_ends_or_panics() {
    with_pool(|pool| {
        let mut memory = pattern(KIB);
        assert!(pool.with_registered(&mut memory, |pinned| is_pinned(pinned.as_ptr())).unwrap());
        assert!(!is_pinned(memory.as_ptr()));
        let scope =
            AssertUnwindSafe(|| pool.with_registered(&mut memory, |_| panic!("on purpose")));
        assert!(catch_unwind(scope).is_err());
        assert!(!is_pinned(memory.as_ptr()));
    });
}
