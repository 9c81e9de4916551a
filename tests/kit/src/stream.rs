//! Raw streams, events and graphs.

use std::ffi::c_void;

use crate::context::Owner;
use crate::driver::is_ready;
use crate::sys::{self, CUevent, CUgraph, CUgraphExec, CUstream, CUstreamCaptureMode};
use crate::{check, output};

/// A raw stream in the context that was current when it was made. Any thread may use it.
/// Dropping it destroys it at once, busy or not.
#[derive(Debug)]
pub struct Stream {
    handle: usize,
    owned: bool,
    pub(crate) owner: Owner,
}

impl Stream {
    /// A non-blocking stream.
    #[track_caller]
    #[expect(clippy::new_without_default, reason = "it calls the driver")]
    pub fn new() -> Self {
        Self::create(sys::CUstream_flags::CU_STREAM_NON_BLOCKING)
    }

    /// A stream that is ordered against the legacy one.
    #[track_caller]
    pub fn blocking() -> Self {
        Self::create(sys::CUstream_flags::CU_STREAM_DEFAULT)
    }

    /// The legacy default stream, as handle 0.
    #[track_caller]
    pub fn legacy() -> Self {
        Self { handle: 0, owned: false, owner: Owner::current() }
    }

    /// The per-thread default stream of whichever thread uses this value.
    #[track_caller]
    pub fn per_thread() -> Self {
        Self { handle: 2, owned: false, owner: Owner::current() }
    }

    /// Somebody else's stream in the current context, such as cudarc's `stream.cu_stream()`.
    ///
    /// # Safety
    /// The stream must live as long as this value is used.
    #[track_caller]
    pub unsafe fn borrowed(handle: CUstream) -> Self {
        Self { handle: handle as usize, owned: false, owner: Owner::current() }
    }

    #[track_caller]
    fn create(flags: sys::CUstream_flags) -> Self {
        let owner = Owner::current();
        // SAFETY: the call writes its output.
        let handle = unsafe { output(|out| sys::cuStreamCreate(out, flags as u32)) };
        Self { handle: handle as usize, owned: true, owner }
    }

    /// The raw handle; `.cast()` turns it into any other crate's `CUstream`.
    pub fn handle(&self) -> CUstream {
        self.handle as CUstream
    }

    /// Its `cuStreamGetId`, which ruins a capture on it.
    #[track_caller]
    pub fn id(&self) -> u64 {
        let mut id = 0;
        // SAFETY: the stream is alive and the output is writable.
        self.call(|stream| unsafe { sys::cuStreamGetId(stream, &mut id) });
        id
    }

    /// Whether all its work has finished.
    #[track_caller]
    pub fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        is_ready(self.owner.enter(|| unsafe { sys::cuStreamQuery(self.handle()) }))
    }

    /// Waits for all its work.
    #[track_caller]
    pub fn synchronize(&self) {
        // SAFETY: the stream is alive.
        self.call(|stream| unsafe { sys::cuStreamSynchronize(stream) });
    }

    /// Queues a copy to the card.
    ///
    /// # Safety
    /// Both ranges must stay valid until the copy has run.
    #[track_caller]
    pub unsafe fn upload(&self, to: u64, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        self.call(|stream| unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), len, stream) });
    }

    /// Queues a copy from the card.
    ///
    /// # Safety
    /// Both ranges must stay valid, and `to` unused, until the copy has run.
    #[track_caller]
    pub unsafe fn download(&self, to: *mut u8, from: u64, len: usize) {
        // SAFETY: the caller's promise.
        self.call(|stream| unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, len, stream) });
    }

    /// Queues a copy within device memory.
    ///
    /// # Safety
    /// Both ranges must stay valid until the copy has run.
    #[track_caller]
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) {
        // SAFETY: the caller's promise.
        self.call(|stream| unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, len, stream) });
    }

    /// Queues a fill of device memory.
    ///
    /// # Safety
    /// The range must stay valid until the fill has run.
    #[track_caller]
    pub unsafe fn memset(&self, to: u64, value: u8, len: usize) {
        // SAFETY: the caller's promise.
        self.call(|stream| unsafe { sys::cuMemsetD8Async(to, value, len, stream) });
    }

    /// Queues a host function, which may not call the driver. It is never dropped, since a graph
    /// may run it many times.
    #[track_caller]
    pub fn launch<F: Fn() + Send + Sync + 'static>(&self, function: F) {
        unsafe extern "C" fn run<F: Fn()>(function: *mut c_void) {
            // SAFETY: the box leaked below.
            unsafe { (*function.cast::<F>())() }
        }
        let function = Box::into_raw(Box::new(function)).cast();
        // SAFETY: the stream is alive, and the argument is what `run::<F>` expects.
        self.call(|stream| unsafe { sys::cuLaunchHostFunc(stream, Some(run::<F>), function) });
    }

    /// A new event that marks the work queued so far.
    #[track_caller]
    pub fn record(&self) -> Event {
        let event = self.owner.enter(Event::new);
        // SAFETY: both are alive.
        self.call(|stream| unsafe { sys::cuEventRecord(event.handle(), stream) });
        event
    }

    /// Makes later work wait for `event`.
    #[track_caller]
    pub fn wait(&self, event: &Event) {
        // SAFETY: both are alive.
        self.call(|stream| unsafe { sys::cuStreamWaitEvent(stream, event.handle(), 0) });
    }

    /// Begins a capture in global mode, the strictest.
    #[track_caller]
    pub fn begin_capture(&self) -> Capture<'_> {
        self.begin_capture_in(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
    }

    /// Begins a capture.
    #[track_caller]
    pub fn begin_capture_in(&self, mode: CUstreamCaptureMode) -> Capture<'_> {
        // SAFETY: the stream is alive.
        self.call(|stream| unsafe { sys::cuStreamBeginCapture_v2(stream, mode) });
        Capture(self)
    }

    #[track_caller]
    pub(crate) fn call(&self, call: impl FnOnce(CUstream) -> sys::CUresult) {
        check(self.owner.enter(|| call(self.handle())));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours.
            self.owner.free(|| unsafe { sys::cuStreamDestroy_v2(self.handle()) });
        }
    }
}

/// A raw event, usually from [`Stream::record`].
#[derive(Debug)]
pub struct Event {
    handle: usize,
    owner: Owner,
}

impl Event {
    /// An event in the current context that has not been recorded.
    #[track_caller]
    #[expect(clippy::new_without_default, reason = "it calls the driver")]
    pub fn new() -> Self {
        let (owner, flags) = (Owner::current(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
        // SAFETY: the call writes its output.
        let handle = unsafe { output(|out| sys::cuEventCreate(out, flags as u32)) };
        Self { handle: handle as usize, owner }
    }

    /// The raw handle.
    pub fn handle(&self) -> CUevent {
        self.handle as CUevent
    }

    /// Whether the work that it marks has finished.
    #[track_caller]
    pub fn is_done(&self) -> bool {
        // SAFETY: the event is alive.
        is_ready(unsafe { sys::cuEventQuery(self.handle()) })
    }

    /// Waits for the work that it marks.
    #[track_caller]
    pub fn synchronize(&self) {
        // SAFETY: the event is alive.
        check(unsafe { sys::cuEventSynchronize(self.handle()) });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.owner.free(|| unsafe { sys::cuEventDestroy_v2(self.handle()) });
    }
}

/// A capture in progress, from [`Stream::begin_capture`].
#[derive(Debug)]
#[must_use = "the stream captures until `end` is called"]
pub struct Capture<'a>(&'a Stream);

impl Capture<'_> {
    /// Ends it, on the thread that began it. The error of a ruined capture is
    /// `CUDA_ERROR_STREAM_CAPTURE_INVALIDATED`.
    #[track_caller]
    pub fn end(self) -> Result<Graph, sys::CUresult> {
        self.0.owner.enter(|| {
            let mut graph: CUgraph = std::ptr::null_mut();
            // SAFETY: the stream is alive, and the graph is used only if the capture gave one.
            unsafe {
                sys::cuStreamEndCapture(self.0.handle(), &mut graph).result().map_err(|e| e.0)?;
                let handle = output(|out| sys::cuGraphInstantiateWithFlags(out, graph, 0));
                check(sys::cuGraphDestroy(graph));
                Ok(Graph { handle: handle as usize, owner: Owner::current() })
            }
        })
    }
}

/// A captured graph, ready to launch.
#[derive(Debug)]
pub struct Graph {
    handle: usize,
    owner: Owner,
}

impl Graph {
    /// Queues the captured work.
    ///
    /// # Safety
    /// The memory that it touches must stay valid until it has run.
    #[track_caller]
    pub unsafe fn launch(&self, stream: &Stream) {
        // SAFETY: the caller's promise.
        stream.call(|stream| unsafe { sys::cuGraphLaunch(self.handle as CUgraphExec, stream) });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        self.owner.free(|| unsafe { sys::cuGraphExecDestroy(self.handle as CUgraphExec) });
    }
}
