//! CUDA events, recycled within their context.

use std::sync::Arc;

use crate::api::types::{EVENT_WITHOUT_TIMING, Handle, NOT_READY};
use crate::api::{self, Api, Status, api};
use crate::capture::Relaxed;
use crate::context::Context;
use crate::{RawStream, Result, process};

/// A recorded event.
pub(crate) struct Event {
    handle: Handle,
    context: &'static Context,
    /// Set if the event is someone else's.
    owner: Option<Arc<dyn Send + Sync>>,
}

impl Event {
    /// Marks the work queued on `stream`, which is in `context`.
    pub fn on_stream(stream: RawStream<'_>, context: &'static Context) -> Result<Self> {
        let event = Self::spare(context)?;
        let _turn = context.turnstile.enter();
        // SAFETY: the event is ours, and the stream exists while it is borrowed.
        stream.call(|api| unsafe { api.cuEventRecord(event.handle, stream.handle) })?.check()?;
        Ok(event)
    }

    /// Marks all the work submitted to `context`. A driver that cannot do so waits for the work.
    pub fn on_context(context: &'static Context) -> Result<Option<Self>> {
        let api = api()?;
        if !api.has_context_events() {
            let _entered = context.enter()?;
            // SAFETY: the call takes no arguments.
            return unsafe { api.cuCtxSynchronize() }.check().map(|()| None);
        }
        let event = Self::spare(context)?;
        let _turn = context.turnstile.enter();
        // SAFETY: the event is ours, and callers pass a live context.
        unsafe { api.cuCtxRecordEvent(context.handle, event.handle) }.check()?;
        Ok(Some(event))
    }

    #[cfg(feature = "cudarc")]
    pub fn borrowed(
        handle: Handle,
        context: &'static Context,
        owner: Arc<dyn Send + Sync>,
    ) -> Self {
        Self { handle, context, owner: Some(owner) }
    }

    fn spare(context: &'static Context) -> Result<Self> {
        let mut handle = context.spare_events.lock().pop().unwrap_or_default();
        if handle == Handle::NULL {
            let _entered = context.enter()?;
            // SAFETY: the pointer is to a live local.
            unsafe { api()?.cuEventCreate(&mut handle, EVENT_WITHOUT_TIMING) }.check()?;
        }
        Ok(Self { handle, context, owner: None })
    }

    pub fn is_done(&self) -> Result<bool> {
        let _turn = self.context.turnstile.enter();
        // SAFETY: `call` has checked that the event exists.
        match self.call(|api| Ok(unsafe { api.cuEventQuery(self.handle) }))? {
            Some(status) if status.code == NOT_READY => Ok(false),
            status => status.map_or(Ok(()), Status::check).map(|()| true),
        }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: `call` has checked that the event exists.
        let status = self.call(|api| Ok(unsafe { api.cuEventSynchronize(self.handle) }))?;
        status.map_or(Ok(()), Status::check)
    }

    pub fn order_before(&self, stream: RawStream<'_>) -> Result<()> {
        // SAFETY: `call` has checked that the event exists, and the stream is borrowed.
        let wait = |api: &Api| unsafe { api.cuStreamWaitEvent(stream.handle, self.handle, 0) };
        self.call(|_| stream.call(wait))?.map_or(Ok(()), Status::check)
    }

    /// Makes the call unless the context is gone, and with it the event and the work.
    fn call(&self, call: impl FnOnce(&Api) -> Result<Status>) -> Result<Option<Status>> {
        if !self.context.is_alive()? {
            return Ok(None);
        }
        let api = api()?;
        let _relaxed = Relaxed::new(api)?;
        call(api).map(Some)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.owner.is_none() && !process::is_forked() && !self.context.is_known_gone() {
            self.context.spare_events.lock().push(self.handle);
        }
    }
}

/// Gives the events that no fence uses back to the driver.
pub fn destroy_spare_events() {
    if api::loaded().is_none() {
        return;
    }
    for context in Context::known() {
        let mut spare = std::mem::take(&mut *context.spare_events.lock());
        if spare.is_empty() {
            continue;
        }
        let destroyed = context.release(|api| {
            // SAFETY: the events are ours, and no fence has them.
            spare.retain(|&event| unsafe { api.cuEventDestroy_v2(event) }.code != 0);
            Ok(())
        });
        if destroyed.is_err() || !context.is_known_gone() {
            context.spare_events.lock().append(&mut spare);
        }
    }
}
