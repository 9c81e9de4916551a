//! The Python object that owns a buffer of the pool.

use std::cell::Cell;

use pinlane_driver::internal::{Context, ContextId};
use pinlane_pinned_pool::{PinnedPool, raw};
use pinlane_units::Bytes;
use pyo3::prelude::*;

use crate::error::{raise, with_pool};

/// Pinned memory, which goes back to the pool when this object dies.
// The fields have the names that CuPy reads from a pinned allocation.
#[pyclass(frozen, get_all, module = "pinlane._native")]
pub struct Buffer {
    pub ptr: usize,
    pub size: usize,
}

#[pymethods]
impl Buffer {
    #[new]
    pub fn new(py: Python<'_>, size: usize) -> PyResult<Self> {
        // A hit keeps the GIL: beside a busy thread, getting it back takes milliseconds.
        let ptr = match raw::alloc_cached(PinnedPool::global().map_err(raise)?, size) {
            Some(start) => start as usize,
            None => with_pool(py, |pool| raw::alloc(pool, size).map(|start| start as usize))?,
        };
        Ok(Self { ptr, size })
    }

    fn __repr__(&self) -> String {
        format!("<pinlane buffer of {} at {:#x}>", Bytes(self.size as u64), self.ptr)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and every array on it held a reference to this object.
        // A failure sets the memory aside, which the statistics show.
        let free = || drop(unsafe { raw::free_deferred(self.ptr as *mut u8) });
        if in_new_context() { Python::attach(|py| py.detach(free)) } else { free() }
    }
}

/// A free can block only when it meets a context for the first time.
fn in_new_context() -> bool {
    thread_local!(static LAST: Cell<Option<ContextId>> = const { Cell::new(None) });
    let current = Context::current_id();
    current.is_some() && LAST.replace(current) != current
}
