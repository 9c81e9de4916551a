//! What buffers, vectors and registered memory share, and borrowed parts of them.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::NonNull;

use pinlane_driver::Result;

use super::uses::{Uses, expect_idle};

/// Initialised elements that someone else owns, and the GPU work on them.
pub(super) struct Tracked<T> {
    pub start: NonNull<T>,
    pub len: usize,
    pub uses: Uses,
}

// SAFETY: its owners hand out the elements as a `Vec<T>` or an `Arc<[T]>` would.
unsafe impl<T: Send + Sync> Send for Tracked<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Tracked<T> {}

impl<T> Tracked<T> {
    /// # Safety
    ///
    /// The elements must be valid while this lives, and changed only through it.
    pub unsafe fn new(start: NonNull<T>, len: usize) -> Self {
        Self { start, len, uses: Uses::default() }
    }

    #[inline]
    pub fn read(&self) -> &[T] {
        expect_idle(self.uses.wait(false));
        // SAFETY: the elements are valid, and no GPU work that we know of still writes them.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        if self.uses.is_empty() { Ok(()) } else { self.uses.wait(true) }
    }

    /// # Safety
    ///
    /// The owner must be allowed to change the elements.
    #[inline]
    pub unsafe fn write(&mut self) -> &mut [T] {
        expect_idle(self.wait());
        // SAFETY: the elements are valid, and no GPU work that we know of still uses them.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    fn within(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let bounds: (Bound<usize>, Bound<usize>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        // Slicing units checks the bounds, with the usual message.
        let len = vec![(); self.len][bounds].len();
        let start = self.len - vec![(); self.len][(bounds.0, Bound::Unbounded)].len();
        start..start + len
    }
}

/// A part of pinned memory, to give to a copy as its source.
///
/// Unlike a plain `&[T]`, it tells its owner about the copy, so that later writes wait for it.
#[cfg_attr(not(feature = "cudarc"), allow(dead_code))]
pub struct PinnedSlice<'a, T> {
    pub(super) whole: &'a Tracked<T>,
    pub(super) range: Range<usize>,
}

/// A part of pinned memory, to give to a copy as its destination.
///
/// Unlike a plain `&mut [T]`, it tells its owner about the copy, so that later reads wait for it.
/// Its owner cannot be read while it lasts:
///
/// ```compile_fail,E0502
/// # let pool = pinlane_pinned_pool::PinnedPool::global().unwrap();
/// let mut buffer = pool.alloc::<u8>(64).unwrap();
/// let destination = buffer.slice_mut(..32);
/// println!("{} {destination:?}", buffer[0]);
/// ```
#[cfg_attr(not(feature = "cudarc"), allow(dead_code))]
pub struct PinnedSliceMut<'a, T> {
    pub(super) part: PinnedSlice<'a, T>,
    exclusive: PhantomData<&'a mut [T]>,
}

impl<'a, T> PinnedSlice<'a, T> {
    pub(super) fn new(whole: &'a Tracked<T>, range: impl RangeBounds<usize>) -> Self {
        Self { range: whole.within(range), whole }
    }
}

impl<'a, T> PinnedSliceMut<'a, T> {
    /// The owner must be allowed to change the elements.
    pub(super) fn new(whole: &'a mut Tracked<T>, range: impl RangeBounds<usize>) -> Self {
        Self { part: PinnedSlice::new(whole, range), exclusive: PhantomData }
    }
}

impl<T> std::fmt::Debug for PinnedSlice<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PinnedSlice").field(&self.range).finish()
    }
}

impl<T> std::fmt::Debug for PinnedSliceMut<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PinnedSliceMut").field(&self.part.range).finish()
    }
}

/// The methods that need only a shared borrow of the `Tracked<T>` at `self.$field`.
macro_rules! reading_methods {
    ($($field:tt).+) => {
        /// The number of elements. Never waits.
        pub fn len(&self) -> usize {
            self.$($field).+.len
        }

        /// Whether there are no elements. Never waits.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// The first element's address, for a kernel or a raw copy. Never waits.
        pub fn as_ptr(&self) -> *const T {
            self.$($field).+.start.as_ptr()
        }

        /// A part, to give to a copy as its source. Panics if `range` is out of bounds.
        pub fn slice(&self, range: impl std::ops::RangeBounds<usize>) -> $crate::PinnedSlice<'_, T> {
            $crate::PinnedSlice::new(&self.$($field).+, range)
        }

        /// Says that the work queued on `stream` so far reads this memory, through a raw pointer.
        /// Writing and freeing will wait for it. Any number of streams can be marked.
        pub fn mark_used(&self, stream: &impl $crate::AsStream) -> $crate::Result<()> {
            self.$($field).+.uses.mark(stream.as_stream(), false)
        }

        /// Blocks until the GPU work that this memory was given to has ended. Dereferencing waits
        /// too, but panics where this returns an error.
        pub fn wait(&mut self) -> $crate::Result<()> {
            self.$($field).+.wait()
        }
    };
}

/// The methods of an owner that may change the elements.
macro_rules! writing_methods {
    ($($field:tt).+) => {
        /// The first element's address, for a kernel or a raw copy. Never waits.
        pub fn as_mut_ptr(&mut self) -> *mut T {
            self.$($field).+.start.as_ptr()
        }

        /// A part, to give to a copy as its destination. Panics if `range` is out of bounds.
        pub fn slice_mut(&mut self, range: impl std::ops::RangeBounds<usize>) -> $crate::PinnedSliceMut<'_, T> {
            $crate::PinnedSliceMut::new(&mut self.$($field).+, range)
        }

        /// Says that the work queued on `stream` so far writes this memory, through a raw pointer.
        /// Reading will wait for it too.
        pub fn mark_written(&mut self, stream: &impl $crate::AsStream) -> $crate::Result<()> {
            self.$($field).+.uses.mark(stream.as_stream(), true)
        }
    };
}

pub(super) use {reading_methods, writing_methods};
