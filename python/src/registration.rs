//! Page-locking memory that a Python object owns.

use std::sync::Mutex;

use pinlane_pinned_pool::raw::{self, Access, Registration};
use pinlane_pinned_pool::{ErrorKind, PinnedPool, Result};
use pyo3::prelude::*;

use crate::error::{raise, with_pool};

/// Keeps a range page-locked, and its owner alive for as long.
#[pyclass(frozen, module = "pinlane._native")]
pub struct Pinning {
    /// Locked only with the GIL held and never across a call, so a fork cannot find it locked.
    held: Mutex<Option<(Registration, Py<PyAny>)>>,
    #[pyo3(get)]
    read_only: bool,
}

#[pymethods]
impl Pinning {
    #[new]
    fn new(owner: Bound<'_, PyAny>, address: usize, size: usize, writable: bool) -> PyResult<Self> {
        // SAFETY: the range is the owner's, and we let go of the owner only after unpinning.
        let (registration, read_only) =
            with_pool(owner.py(), |pool| unsafe { register(pool, address, size, writable) })?;
        Ok(Self { held: Mutex::new(Some((registration, owner.unbind()))), read_only })
    }

    #[getter]
    fn closed(&self) -> bool {
        self.held.lock().unwrap().is_none()
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let held = self.held.lock().unwrap().take();
        let Some((registration, owner)) = held else { return Ok(()) };
        py.detach(|| registration.unregister()).map_err(|error| {
            // The card may still reach the memory, so it must never be freed.
            std::mem::forget(owner);
            raise(error)
        })
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        Python::attach(|py| {
            // Reporting clears the error indicator, and an exception may be on its way up.
            let pending = PyErr::take(py);
            self.close(py).unwrap_or_else(|error| error.write_unraisable(py, None));
            if let Some(pending) = pending {
                pending.restore(py);
            }
        });
    }
}

/// Registers for writing if that can be had, and says whether the result is read-only.
///
/// # Safety
///
/// As for [`raw::register`].
unsafe fn register(
    pool: &PinnedPool,
    address: usize,
    size: usize,
    writable: bool,
) -> Result<(Registration, bool)> {
    // SAFETY: the caller's promise.
    let pin = |access| unsafe { raw::register(pool, address as *const u8, size, access) };
    if writable {
        match pin(Access::ReadWrite) {
            // The driver takes a shared file mapping only read-only, and may have it so already.
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Overlap) => {}
            settled => return Ok((settled?, false)),
        }
    }
    Ok((pin(Access::ReadOnly)?, true))
}

#[pyfunction]
pub fn is_pinned(py: Python<'_>, address: usize, size: usize) -> PyResult<bool> {
    py.detach(|| raw::is_pinned(address as *const u8, size)).map_err(raise)
}
