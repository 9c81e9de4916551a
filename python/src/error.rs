//! The exceptions, and which failure raises which.

use pinlane_pinned_pool::{ErrorKind, PinnedPool, Result};
use pyo3::create_exception;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(pinlane, Error, PyRuntimeError, "CUDA is missing, or cannot do it now.");
create_exception!(
    pinlane,
    UnsupportedError,
    Error,
    "The card or this kind of memory cannot do it."
);
create_exception!(pinlane, PlanError, PyValueError, "There is no plan for this request.");

pub fn raise(error: pinlane_pinned_pool::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::Limit | ErrorKind::Timeout => {
            PyMemoryError::new_err(message)
        }
        ErrorKind::InvalidArgument | ErrorKind::Overlap | ErrorKind::BadSetting => {
            PyValueError::new_err(message)
        }
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// Runs `call` on the process's pool, without the GIL.
pub fn with_pool<T: Send>(
    py: Python<'_>,
    call: impl FnOnce(&PinnedPool) -> Result<T> + Send,
) -> PyResult<T> {
    let pool = PinnedPool::global().map_err(raise)?;
    py.detach(|| call(pool)).map_err(raise)
}
