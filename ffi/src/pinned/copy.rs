//! Copies between a card and any host memory.

use std::ffi::c_void;

use ::pinlane_pinned_pool::{Fence, raw};

use super::pool::{pinlane_pinned_pool, resolve};
use crate::args::Out;
use crate::barrier::barrier;
use crate::cuda::fence::pinlane_fence;
use crate::cuda::{self, CUstream_st};
use crate::status::{Result, pinlane_status};

/// Copies any host memory to the card, in stream order: directly if it is pinned, else through
/// `pool` on several threads. On return the source may be changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_upload(
    pool: *mut pinlane_pinned_pool,
    device: *mut c_void,
    host: *const c_void,
    bytes: usize,
    stream: *mut CUstream_st,
) -> pinlane_status {
    // SAFETY: the caller passes a pool or NULL, valid ranges and a live stream.
    barrier(|| unsafe {
        Ok(raw::upload(resolve(pool)?, device as u64, host.cast(), bytes, &cuda::stream(stream))?)
    })
}

/// Copies from the card to any host memory, in stream order. On return the destination may be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_download(
    pool: *mut pinlane_pinned_pool,
    host: *mut c_void,
    device: *const c_void,
    bytes: usize,
    stream: *mut CUstream_st,
) -> pinlane_status {
    // SAFETY: the caller passes a pool or NULL, valid ranges and a live stream.
    barrier(|| unsafe {
        Ok(raw::download(resolve(pool)?, host.cast(), device as u64, bytes, &cuda::stream(stream))?)
    })
}

/// pinlane_upload that does not wait for pinned memory. The source may be changed once the fence
/// has passed, or the stream has got past the copy. `out` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_upload_async(
    pool: *mut pinlane_pinned_pool,
    device: *mut c_void,
    host: *const c_void,
    bytes: usize,
    stream: *mut CUstream_st,
    out: *mut *mut pinlane_fence,
) -> pinlane_status {
    // SAFETY: as for pinlane_upload, until the fence has passed.
    barrier(|| unsafe {
        hand_out(
            raw::upload_async(
                resolve(pool)?,
                device as u64,
                host.cast(),
                bytes,
                &cuda::stream(stream),
            )?,
            out,
        )
    })
}

/// pinlane_download that does not wait for pinned memory. The destination may be read once the
/// fence has passed, or the stream has got past the copy. `out` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_download_async(
    pool: *mut pinlane_pinned_pool,
    host: *mut c_void,
    device: *const c_void,
    bytes: usize,
    stream: *mut CUstream_st,
    out: *mut *mut pinlane_fence,
) -> pinlane_status {
    // SAFETY: as for pinlane_download, until the fence has passed.
    barrier(|| unsafe {
        hand_out(
            raw::download_async(
                resolve(pool)?,
                host.cast(),
                device as u64,
                bytes,
                &cuda::stream(stream),
            )?,
            out,
        )
    })
}

/// # Safety
/// `out` is NULL or valid.
unsafe fn hand_out(fence: Fence, out: *mut *mut pinlane_fence) -> Result {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { Out::new(out, "out") }?.write_handle(pinlane_fence(fence));
    }
    Ok(())
}
