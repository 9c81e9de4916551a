//! Binding, making and ending contexts.

use std::ptr;
use std::sync::Mutex;

use crate::sys::{self, CUcontext};
use crate::{check, output};

/// The handles of the contexts that were reset or destroyed through this module, in order.
static ENDED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

#[track_caller]
fn init() {
    // SAFETY: no preconditions.
    check(unsafe { sys::cuInit(0) });
}

/// How many cards there are.
#[track_caller]
pub fn card_count() -> usize {
    init();
    // SAFETY: the call writes its output.
    unsafe { output(|out| sys::cuDeviceGetCount(out)) as usize }
}

#[track_caller]
fn retain_primary(card: usize) -> CUcontext {
    init();
    // SAFETY: the call writes its output.
    unsafe { output(|out| sys::cuDevicePrimaryCtxRetain(out, card as i32)) }
}

/// Makes the card's primary context current on this thread, as `cudaSetDevice` does. Each thread
/// calls it for itself; the context is never released.
#[track_caller]
pub fn bind(card: usize) -> CUcontext {
    let context = retain_primary(card);
    // SAFETY: the context is retained.
    check(unsafe { sys::cuCtxSetCurrent(context) });
    context
}

/// Leaves this thread with no context.
#[track_caller]
pub fn unbind() {
    while !current_context().is_null() {
        // SAFETY: null pops the thread's top context.
        check(unsafe { sys::cuCtxSetCurrent(ptr::null_mut()) });
    }
}

/// This thread's context, or null.
#[track_caller]
pub fn current_context() -> CUcontext {
    init();
    // SAFETY: the call writes its output.
    unsafe { output(|out| sys::cuCtxGetCurrent(out)) }
}

/// Resets the card's primary context, as `cudaDeviceReset` does, and leaves it inactive: [`bind`]
/// starts it again. The kit's streams, events and buffers from before may only be dropped.
#[track_caller]
pub fn reset(card: usize) {
    ENDED.lock().unwrap().push(retain_primary(card) as usize);
    // SAFETY: the kit's objects check `ENDED` before they free anything.
    check(unsafe { sys::cuDevicePrimaryCtxReset_v2(card as i32) });
}

/// A context of the program's own, from `cuCtxCreate`. Dropping it destroys it; the kit's streams,
/// events and buffers from it may then only be dropped.
#[derive(Debug)]
pub struct OwnContext(usize);

impl OwnContext {
    /// Creates it and pushes it on this thread's stack, so it is current.
    #[track_caller]
    pub fn new(card: usize) -> Self {
        init();
        // SAFETY: the parameters are optional, and the call writes its output.
        Self(unsafe { output(|out| sys::cuCtxCreate_v4(out, ptr::null_mut(), 0, card as i32)) }
            as usize)
    }

    /// The raw handle.
    pub fn handle(&self) -> CUcontext {
        self.0 as CUcontext
    }

    /// Makes it current on this thread.
    #[track_caller]
    pub fn bind(&self) {
        // SAFETY: the context lives as long as `self`.
        check(unsafe { sys::cuCtxSetCurrent(self.handle()) });
    }
}

impl Drop for OwnContext {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            ENDED.lock().unwrap().push(self.0);
            // SAFETY: the context is ours, and the kit's objects check `ENDED`.
            check(unsafe { sys::cuCtxDestroy_v2(self.handle()) });
        }
    }
}

/// A green context on 16 of card 0's multiprocessors. Drop its streams before it.
#[derive(Debug)]
pub struct GreenContext(sys::CUgreenCtx);

impl GreenContext {
    /// Creates it, and leaves the thread's context as it is.
    #[track_caller]
    #[expect(clippy::new_without_default, reason = "it calls the driver")]
    pub fn new() -> Self {
        init();
        let kind = sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        let flags = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
        // SAFETY: each call writes its output, and the other pointers are to live locals.
        unsafe {
            let whole = output(|out| sys::cuDeviceGetDevResource(0, out, kind));
            let (mut groups, mut rest) = (1, whole);
            let mut part = output(|out| {
                sys::cuDevSmResourceSplitByCount(out, &mut groups, &whole, &mut rest, 0, 16)
            });
            let description = output(|out| sys::cuDevResourceGenerateDesc(out, &mut part, 1));
            Self(output(|out| sys::cuGreenCtxCreate(out, description, 0, flags)))
        }
    }

    /// The raw handle.
    pub fn handle(&self) -> sys::CUgreenCtx {
        self.0
    }

    /// Runs `action` with it current.
    #[track_caller]
    pub fn enter<T>(&self, action: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`, and the call writes its output.
        let context = unsafe { output(|out| sys::cuCtxFromGreenCtx(out, self.0)) };
        Owner { context: context as usize, ended_before: 0 }.enter(action)
    }
}

impl Drop for GreenContext {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the context is ours, and is current only within `enter`.
            check(unsafe { sys::cuGreenCtxDestroy(self.0) });
        }
    }
}

/// The context in which something was made.
#[derive(Debug)]
pub(crate) struct Owner {
    context: usize,
    ended_before: usize,
}

impl Owner {
    #[track_caller]
    pub fn current() -> Self {
        let context = current_context() as usize;
        assert!(context != 0, "this thread has no context: call `bind(0)` first");
        Self { context, ended_before: ENDED.lock().unwrap().len() }
    }

    /// Runs `action` with the context current, on whichever thread.
    #[track_caller]
    pub fn enter<T>(&self, action: impl FnOnce() -> T) -> T {
        if current_context() as usize == self.context {
            return action();
        }
        // SAFETY: using an object after its context's end is documented as forbidden.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.context as CUcontext) });
        let result = action();
        // SAFETY: the call writes its output.
        unsafe { output(|out| sys::cuCtxPopCurrent_v2(out)) };
        result
    }

    /// Frees an object, unless its context took it along. A failing test skips this too, since a
    /// free may wait for a gate that will never open. Faults left armed by a test are ignored.
    pub fn free(&self, free: impl FnOnce() -> sys::CUresult) {
        let ended = ENDED.lock().unwrap()[self.ended_before..].contains(&self.context);
        if ended || std::thread::panicking() {
            return;
        }
        // SAFETY: the context is alive, and only a successful push is popped.
        unsafe {
            if sys::cuCtxPushCurrent_v2(self.context as CUcontext) as u32 == 0 {
                free();
                sys::cuCtxPopCurrent_v2(&mut ptr::null_mut());
            }
        }
    }
}
