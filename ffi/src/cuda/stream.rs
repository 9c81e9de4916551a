//! Attaching streams, and living beside graph captures.

use pinlane_driver::{RawStream, internal};

use crate::barrier::barrier;
use crate::status::pinlane_status;

/// What both `cudaStream_t` and `CUstream` point to.
pub struct CUstream_st {
    _opaque: (),
}

/// A stream argument.
///
/// # Safety
/// The stream exists for as long as the result is used.
#[inline]
pub(crate) unsafe fn stream<'a>(handle: *mut CUstream_st) -> RawStream<'a> {
    // SAFETY: the caller's promise.
    unsafe { RawStream::from_handle(handle.cast()) }
}

/// Optional promise: the stream lives until it is detached. Calls that name it get cheaper.
/// Attachments are counted. Attaching the per-thread handle changes nothing: it names many streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_stream_attach(stream: *mut CUstream_st) -> pinlane_status {
    // SAFETY: the caller promises that the stream lives until it is detached.
    barrier(|| Ok(unsafe { internal::attach(self::stream(stream)) }?))
}

/// Ends one attachment, without waiting. After the last, the stream may be destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_stream_detach(stream: *mut CUstream_st) -> pinlane_status {
    // SAFETY: an attached stream still exists, and any other is only looked up.
    barrier(|| Ok(internal::detach(unsafe { self::stream(stream) })?))
}

/// Holds plain frees and releases back until pinlane_collect, because their fence would ruin any
/// graph capture under way. Overrides PINLANE_CAPTURE_SAFE.
#[unsafe(no_mangle)]
pub extern "C" fn pinlane_set_capture_safe(on: bool) {
    pinlane_driver::set_capture_safe(on);
}

/// Whether plain frees and releases are held back until pinlane_collect.
#[unsafe(no_mangle)]
pub extern "C" fn pinlane_is_capture_safe() -> bool {
    pinlane_driver::is_capture_safe()
}

/// Fences every plain free so far, so that its memory comes back when the work submitted so far
/// has ended, and finishes the background releases that are due. Call it when no thread is
/// capturing, and between the last synchronisation and a cudaDeviceReset.
#[unsafe(no_mangle)]
pub extern "C" fn pinlane_collect() -> pinlane_status {
    barrier(|| Ok(pinlane_driver::collect()?))
}

/// Lets go of the buffers that were freed on capturing streams. The caller vouches that no graph
/// which uses them will be launched again, and that no thread is capturing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_release_graph_buffers() -> pinlane_status {
    // SAFETY: the caller's promise.
    barrier(|| Ok(unsafe { pinlane_driver::release_graph_buffers() }?))
}
