//! Terse raw calls, and the few things that several groups of tests need.

use std::ffi::c_void;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
pub use std::ptr::null_mut;
use std::time::Duration;

pub use pinlane_testkit::sys::CUresult::*;
pub use pinlane_testkit::*;
use sys::CUpointer_attribute::*;

/// A raw call's status.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: every test passes pointers that are valid for the call and the work it queues,
        // or else has a process to itself in which to see the driver refuse them.
        unsafe { pinlane_testkit::sys::$function($($argument),*) }
    };
}

/// A raw call that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { pinlane_testkit::check(cu!($($call)*)) };
}

/// The output of a raw call that must succeed: `get!(|out| cuMemAlloc_v2(out, 8))`.
macro_rules! get {
    (|$out:ident| $function:ident($($argument:expr),*)) => {
        // SAFETY: as for `cu!`, and every function used here writes its output when it succeeds.
        unsafe { pinlane_testkit::output(|$out| pinlane_testkit::sys::$function($($argument),*)) }
    };
}

/// Runs `body` in its own process, with card 0's primary context current.
#[track_caller]
pub fn on_card(body: impl FnOnce()) {
    isolated(|| {
        bind(0);
        body();
    });
}

/// Runs `body` on a new thread, which has no context.
pub fn elsewhere<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}

/// Long enough for a call that does not wait to return, and for work that is not held to run.
pub const A_WHILE: Duration = Duration::from_millis(100);

/// Asserts that `call` returns only after the work on a stalled stream. That it does not is shown
/// by making the call while a gate is shut: the test would time out.
#[track_caller]
pub fn assert_waits_for(stream: &Stream, call: impl FnOnce()) {
    let opened = Gate::stall(stream).open_after(A_WHILE);
    call();
    assert!(opened(), "the call returned while the stream was stalled");
}

pub fn device_attribute(attribute: sys::CUdevice_attribute) -> i32 {
    get!(|out| cuDeviceGetAttribute(out, attribute, 0))
}

/// What `cuPointerGetAttributes` says. A field that it does not write stays [`UNWRITTEN`].
#[derive(Debug, PartialEq)]
pub struct Pointer {
    pub memory_type: u32,
    pub context: usize,
    pub id: usize,
    pub start: usize,
    pub len: usize,
}

pub const UNWRITTEN: usize = 1;
pub const UNKNOWN: Pointer =
    Pointer { memory_type: 0, context: 0, id: 0, start: UNWRITTEN, len: UNWRITTEN };
pub const HOST: u32 = 1;
pub const DEVICE: u32 = 2;

pub fn pointer(address: u64) -> Pointer {
    let mut found = Pointer { memory_type: 9, context: UNWRITTEN, id: UNWRITTEN, ..UNKNOWN };
    let mut which = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut outs: [*mut c_void; 5] = [
        (&raw mut found.memory_type).cast(),
        (&raw mut found.context).cast(),
        (&raw mut found.id).cast(),
        (&raw mut found.start).cast(),
        (&raw mut found.len).cast(),
    ];
    ok!(cuPointerGetAttributes(5, which.as_mut_ptr(), outs.as_mut_ptr(), address));
    found
}

/// 1 for reading, 3 for reading and writing.
pub fn access_flags(address: u64) -> u32 {
    get!(|out| cuPointerGetAttribute(
        <*mut u32>::cast(out),
        CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
        address
    ))
}

/// Where the CPU finds the pinned memory that has this address on the card.
pub fn host_address(address: u64) -> u64 {
    let (mut which, mut found) = (CU_POINTER_ATTRIBUTE_HOST_POINTER, 0);
    ok!(cuPointerGetAttributes(1, &mut which, &mut (&raw mut found).cast(), address));
    found
}

/// A mapping of the program's own, which lasts as long as the test's process.
#[derive(Clone, Copy)]
pub struct Pages(usize);

impl Pages {
    pub const LEN: usize = 8 * MIB;

    /// Filled with 1.
    pub fn anonymous() -> Self {
        let pages = Self::map(true, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
        fill(pages.address(0), 1, Self::LEN);
        pages
    }

    /// Filled with 1. The file lies beside the test, since `/tmp` may be memory, which pins freely.
    pub fn of_a_file(writable: bool, sharing: i32) -> Self {
        let path = std::env::current_exe().unwrap().with_extension(std::process::id().to_string());
        fs::write(&path, vec![1; Self::LEN]).unwrap();
        let file = File::options().read(true).write(writable).open(&path).unwrap();
        fs::remove_file(path).unwrap();
        Self::map(writable, sharing, file.as_raw_fd())
    }

    fn map(writable: bool, flags: i32, file: i32) -> Self {
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        // SAFETY: a new mapping, wherever the kernel likes.
        let start = unsafe { libc::mmap(null_mut(), Self::LEN, protection, flags, file, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        Self(start as usize)
    }

    pub fn at(self, offset: usize) -> *mut c_void {
        (self.0 + offset) as *mut c_void
    }

    pub fn address(self, offset: usize) -> u64 {
        (self.0 + offset) as u64
    }
}

/// Writes host memory from the CPU.
pub fn fill(address: u64, value: u8, len: usize) {
    // SAFETY: tests pass host memory of their own.
    unsafe { (address as *mut u8).write_bytes(value, len) };
}

/// Reads host memory from the CPU.
pub fn peek(address: u64) -> u8 {
    // SAFETY: tests pass host memory of their own.
    unsafe { (address as *const u8).read_volatile() }
}
