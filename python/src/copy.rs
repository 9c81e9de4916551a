//! Copies by address. The caller keeps both arrays alive, and has checked their sizes.

use pinlane_driver::internal::Context;
use pinlane_driver::{Card, Error, ErrorKind, RawStream, Result};
use pinlane_pinned_pool::raw;
use pyo3::prelude::*;

use crate::error::with_pool;

#[pyfunction]
pub fn upload(
    py: Python<'_>,
    host: usize,
    device: u64,
    size: usize,
    stream: usize,
) -> PyResult<()> {
    with_pool(py, |pool| {
        // SAFETY: the ranges are those of live arrays.
        on_card_of(device, stream, |stream| unsafe {
            raw::upload(pool, device, host as *const u8, size, &stream)
        })
    })
}

#[pyfunction]
pub fn download(
    py: Python<'_>,
    host: usize,
    device: u64,
    size: usize,
    stream: usize,
) -> PyResult<()> {
    with_pool(py, |pool| {
        // SAFETY: the ranges are those of live arrays, and the host's is writable.
        on_card_of(device, stream, |stream| unsafe {
            raw::download(pool, host as *mut u8, device, size, &stream)
        })
    })
}

/// Runs `copy` on the array's own card, so that a default stream means that card's.
fn on_card_of(
    device: u64,
    stream: usize,
    copy: impl FnOnce(RawStream<'_>) -> Result<()>,
) -> Result<()> {
    let card = Card::holding(device)?.ok_or_else(|| {
        let message = format!("expected an array on a card, but no card has address {device:#x}");
        Error::new(ErrorKind::InvalidArgument, message)
    })?;
    let _entered = match Context::current()? {
        Some(current) if current.card() == card => None,
        _ => Some(Context::primary(card)?.enter()?),
    };
    // SAFETY: the caller holds the stream's object, or vouches for the number.
    copy(unsafe { RawStream::from_handle(stream as *mut _) })
}
