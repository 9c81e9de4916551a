//! Page-locking the caller's own memory.

use std::os::fd::AsRawFd;
use std::sync::Barrier;

use pinlane_pinned_pool::raw::{self, Access, Registration};
use pinlane_pinned_pool::{ErrorKind, PinnedPool, Result};
use pinlane_testkit::{DeviceBuffer, HostBuffer, KIB, MIB, Stream, is_pinned};

use crate::copies::{download, upload};
use crate::rig::*;

fn register_as(pool: &PinnedPool, memory: &[u8], access: Access) -> Result<Registration> {
    // SAFETY: every test ends its registrations before it frees their memory.
    unsafe { raw::register(pool, memory.as_ptr(), memory.len(), access) }
}

fn register(pool: &PinnedPool, memory: &[u8]) -> Result<Registration> {
    register_as(pool, memory, Access::ReadWrite)
}

/// Maps a new file of `pattern(len)` for the rest of the process.
fn map_file(len: usize, access: i32, sharing: i32) -> &'static [u8] {
    let path = std::env::temp_dir().join(format!("pinlane-mapped-{}", std::process::id()));
    std::fs::write(&path, pattern(len)).unwrap();
    let file = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    // SAFETY: a new mapping of a file that nobody else can open, never unmapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), len, access, sharing, file.as_raw_fd(), 0);
        assert_ne!(start, libc::MAP_FAILED);
        std::slice::from_raw_parts(start.cast(), len)
    }
}

fn assert_uploads(pool: &PinnedPool, memory: &[u8]) {
    let (stream, device) = (Stream::new(), DeviceBuffer::new(memory.len()));
    upload(pool, &device, memory, &stream);
    stream.synchronize();
    assert!(device.read() == memory);
}

#[test]
fn one_driver_registration_lasts_until_the_last_handle_ends() {
    with_pool(|pool| {
        let memory = pattern(16 * KIB);
        let handles = [&memory[..], &memory, &memory[100..200]].map(|part| register(pool, part));
        assert_eq!((stats(pool).pin_calls, stats(pool).registered_bytes), (1, 16 * KIB));
        for handle in handles {
            assert!(raw::is_pinned(memory.as_ptr(), 16 * KIB).unwrap());
            handle.unwrap().unregister().unwrap();
        }
        assert!(!is_pinned(memory.as_ptr()));
        assert_eq!((stats(pool).unpin_calls, stats(pool).registered_bytes), (1, 0));
    });
}

#[test]
fn threads_that_race_for_one_range_share_one_registration() {
    with_pool(|pool| {
        let (memory, barrier) = (pattern(16 * KIB), Barrier::new(16));
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    barrier.wait();
                    let handle = register(pool, &memory);
                    barrier.wait();
                    let pins = stats(pool).pin_calls;
                    barrier.wait();
                    assert_eq!(pins, 1);
                    drop(handle.unwrap());
                    for _ in 0..10 {
                        let _handle = register(pool, &memory).unwrap();
                        assert!(is_pinned(memory.as_ptr()));
                    }
                });
            }
        });
        assert!(!is_pinned(memory.as_ptr()));
    });
}

#[test]
fn a_range_that_straddles_or_encloses_a_registered_one_is_refused_by_name() {
    with_pool(|pool| {
        let memory = pattern(48 * KIB);
        let name = |part: &[u8]| format!("{:?}", part.as_ptr_range());
        let first = &memory[16 * KIB..32 * KIB];
        let _first = register(pool, first).unwrap();
        for other in [&memory[..20 * KIB], &memory[20 * KIB..], &memory] {
            refused(register(pool, other), ErrorKind::Overlap, &[&name(first), &name(other)]);
        }
        assert!(
            raw::is_pinned(first.as_ptr(), first.len()).unwrap() && !is_pinned(memory.as_ptr())
        );
        assert_eq!(pool.budget().used_bytes(), 16 * KIB);
    });
}

#[test]
fn neighbours_on_one_page_are_registered_apart() {
    with_pool(|pool| {
        let memory = pattern(8 * KIB);
        let (left, right) = memory[memory.as_ptr().align_offset(4 * KIB)..][..100].split_at(80);
        let (first, _second) = (register(pool, left).unwrap(), register(pool, right).unwrap());
        assert_uploads(pool, left);
        assert_uploads(pool, &memory);
        first.unregister().unwrap();
        assert!(is_pinned(right.as_ptr()) && !is_pinned(left.as_ptr()));
        assert_uploads(pool, right);
    });
}

#[test]
fn memory_that_is_pinned_already_is_accepted_and_never_unpinned() {
    for_each_backing(|config| {
        let pool = PinnedPool::new(config);
        let (theirs, ours) = (HostBuffer::filled(MIB, 1), Buffer::take(&pool, MIB));
        for start in [theirs.as_ptr(), ours.ptr()] {
            // SAFETY: both buffers outlive the registration.
            drop(unsafe { raw::register(&pool, start.add(8), KIB, Access::ReadWrite) }.unwrap());
            assert!(raw::is_pinned(start, MIB).unwrap());
        }
        assert_eq!((stats(&pool).pin_calls, stats(&pool).unpin_calls), (1, 0));
    });
}

#[test]
fn a_partly_registered_array_is_copied_whole() {
    with_pool(|pool| {
        for len in [2 * MIB, 20 * MIB] {
            for part in [0..len / 2, len / 2..len, len / 4..len / 2] {
                let (stream, device) = (Stream::new(), DeviceBuffer::new(len));
                let mut memory = pattern(len);
                let _part = register(pool, &memory[part]).unwrap();
                upload(pool, &device, &memory, &stream);
                memory.fill(0);
                download(pool, &mut memory, &device, &stream);
                assert!(memory == pattern(len));
            }
        }
    });
}

#[test]
fn ending_the_last_registration_waits_for_a_copy_in_flight() {
    with_pool(|pool| {
        let (stream, device, mut memory) = (Stream::new(), DeviceBuffer::new(MIB), pattern(MIB));
        let (handle, opened) = (register(pool, &memory).unwrap(), stall_briefly(&stream));
        // SAFETY: both outlive the copy.
        unsafe { stream.upload(device.address(), memory.as_ptr(), MIB) };
        handle.unregister().unwrap();
        assert!(opened());
        memory.fill(0);
        assert!(device.read() == pattern(MIB));
    });
}

#[test]
fn a_shared_file_mapping_is_a_source_only() {
    for access in [libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE] {
        with_pool(|pool| {
            let (file, device) = (map_file(MIB, access, libc::MAP_SHARED), DeviceBuffer::new(MIB));
            let error = register(pool, file).unwrap_err();
            assert!(error.to_string().contains("read-only"), "{error}");
            let _handle = register_as(pool, file, Access::ReadOnly).unwrap();
            assert!(is_pinned(file.as_ptr()));
            assert_uploads(pool, file);
            refused(register(pool, file), ErrorKind::Overlap, &["read-only"]);
            let (to, stream) = (file.as_ptr().cast_mut(), Stream::new());
            // SAFETY: the copy is refused.
            let written = unsafe { raw::download(pool, to, device.address(), MIB, &on(&stream)) };
            refused(written, ErrorKind::InvalidArgument, &["read-only"]);
        });
    }
}

#[test]
fn an_empty_range_is_a_valid_handle_and_a_senseless_one_an_error() {
    with_pool(|pool| {
        register(pool, &[]).unwrap().unregister().unwrap();
        for (start, bytes) in [(0, 1), (4096, usize::MAX), (4096, 4096)] {
            // SAFETY: nothing is registered.
            let refusal =
                unsafe { raw::register(pool, start as *const u8, bytes, Access::ReadOnly) };
            refused(refusal, ErrorKind::InvalidArgument, &[]);
        }
    });
}

mod simulated {
    use pinlane_pinned_pool::Config;
    use pinlane_testkit::{Isolated, bind, sim};

    use super::*;

    #[test]
    fn without_read_only_registration_a_file_is_unsupported_and_still_copied() {
        Isolated::new().sim("NO_READ_ONLY_REGISTER", 1).run(|| {
            bind(0);
            let pool = PinnedPool::new(Config::new());
            let (file, heap) = (map_file(9 * MIB, libc::PROT_READ, libc::MAP_SHARED), pattern(KIB));
            let refusal = register_as(&pool, file, Access::ReadOnly);
            refused(refusal, ErrorKind::Unsupported, &["unsupported", "upload"]);
            assert_uploads(&pool, file);
            register_as(&pool, &heap, Access::ReadOnly).unwrap().unregister().unwrap();
        });
    }

    #[test]
    fn a_private_writable_file_mapping_never_reaches_the_driver_and_is_still_copied() {
        with_pool(|pool| {
            let file = map_file(9 * MIB, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE);
            for access in [Access::ReadWrite, Access::ReadOnly] {
                refused(register_as(pool, file, access), ErrorKind::Unsupported, &["private"]);
            }
            assert_eq!(sim::calls("cuMemHostRegister"), 0);
            assert_uploads(pool, file);
        });
    }

    #[test]
    fn a_registration_stuck_in_the_driver_holds_up_no_other_range() {
        with_pool(|pool| {
            let (first, second) = (pattern(KIB), pattern(KIB));
            let hold = sim::hold_next("cuMemHostRegister");
            std::thread::scope(|scope| {
                scope.spawn(|| register(pool, &first).unwrap());
                hold.wait_until_held();
                register(pool, &second).unwrap().unregister().unwrap();
                hold.release();
            });
        });
    }

    #[test]
    fn a_range_that_could_not_be_unregistered_is_still_ours_to_end() {
        with_pool(|pool| {
            let memory = pattern(KIB);
            let handle = register(pool, &memory).unwrap();
            sim::fail("cuMemHostUnregister").once();
            refused(handle.unregister(), ErrorKind::Driver, &["must stay allocated"]);
            assert_eq!((stats(pool).registered_bytes, pool.budget().used_bytes()), (KIB, KIB));
            register(pool, &memory).unwrap().unregister().unwrap();
            assert!(!is_pinned(memory.as_ptr()));
            assert_eq!((stats(pool).registered_bytes, pool.budget().used_bytes()), (0, 0));
        });
    }
}
