//! CUDA events, recycled within their context.

use std::sync::Arc;

use super::context::{Context, Presence};
use super::stream::RawStream;
use super::thread_state::{Entered, Relaxed};
use crate::Result;
use crate::sys::api::types::{EVENT_WITHOUT_TIMING, Handle, NOT_READY};
use crate::sys::api::{self, Api, api};
use crate::sys::process;
use crate::sys::sync::{Mutex, thread_number};

/// A recorded event.
pub(crate) struct Event {
    handle: Handle,
    context: &'static Context,
    owner: Owner,
}

enum Owner {
    /// The list that it goes back to, on whichever thread it is dropped.
    Spare(&'static SpareList),
    /// Keeps someone else's event alive.
    #[cfg_attr(not(feature = "cudarc"), expect(dead_code))]
    Borrowed { _owner: Arc<dyn Send + Sync> },
}

type SpareList = Mutex<Vec<Handle>>;

impl Event {
    /// Marks the work queued on `stream`, which is in `context`. The caller must be visiting that
    /// context, or have been given the stream by the program.
    pub fn on_stream(stream: RawStream<'_>, context: &'static Context) -> Result<Self> {
        let mut event = Self::spare(context)?;
        event.record(stream).map(|()| event)
    }

    /// As [`Event::on_stream`], if `may_record` says so. It is asked after all that can block, just
    /// before the driver's call.
    pub fn on_stream_if(
        stream: RawStream<'_>,
        context: &'static Context,
        may_record: impl FnOnce() -> Result<bool>,
    ) -> Result<Option<Self>> {
        let mut event = Self::spare(context)?;
        let _turn = context.turnstile.enter();
        may_record()?.then(|| event.record_in_turn(stream).map(|()| event)).transpose()
    }

    /// Whether the event is ours to record on the streams of `context`.
    pub fn is_ours_in(&self, context: &Context) -> bool {
        matches!(self.owner, Owner::Spare(_)) && self.context.id() == context.id()
    }

    /// Marks the work queued on `stream`, in place of what the event marked before.
    pub fn record(&mut self, stream: RawStream<'_>) -> Result<()> {
        let _turn = self.context.turnstile.enter();
        self.record_in_turn(stream)
    }

    fn record_in_turn(&mut self, stream: RawStream<'_>) -> Result<()> {
        // SAFETY: the event is ours, and the stream exists while it is borrowed.
        stream.call(|api| unsafe { api.cuEventRecord(self.handle, stream.handle) }.check())
    }

    /// Marks all the work submitted to `context`, which the caller is visiting, and ruins any
    /// capture there. A driver that cannot do so waits for the work.
    pub fn on_context(context: &'static Context) -> Result<Option<Self>> {
        let api = api()?;
        if !api.has_context_events() {
            let _entered = Entered::new(api, context.handle)?;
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
        Self { handle, context, owner: Owner::Borrowed { _owner: owner } }
    }

    fn spare(context: &'static Context) -> Result<Self> {
        let list = &*context.spare_events[thread_number() % context.spare_events.len()];
        let mut handle = list.lock().pop().unwrap_or_default();
        if handle == Handle::NULL {
            let _entered = Entered::new(api()?, context.handle)?;
            // SAFETY: the pointer is to a live local.
            unsafe { api()?.cuEventCreate(&mut handle, EVENT_WITHOUT_TIMING) }.check()?;
        }
        Ok(Self { handle, context, owner: Owner::Spare(list) })
    }

    /// Does not wait, and so says no while another thread may be ending the context.
    pub fn is_done(&self) -> Result<bool> {
        let _turn = self.context.turnstile.enter();
        let _visit = match self.context.try_visit()? {
            Presence::Here(visit) => visit,
            Presence::Closed => return Ok(false),
            Presence::Gone => return Ok(true),
        };
        let api = api()?;
        let _relaxed = Relaxed::new(api)?;
        // SAFETY: the event exists during the visit.
        let status = unsafe { api.cuEventQuery(self.handle) };
        if status.code == NOT_READY { Ok(false) } else { status.check().map(|()| true) }
    }

    pub fn wait(&self) -> Result<()> {
        self.call(|api| self.wait_inside(api))
    }

    /// For a caller that is visiting the context already, in relaxed mode. A second visit could wait for
    /// a thread that is waiting for the first to end.
    pub(super) fn wait_inside(&self, api: &Api) -> Result<()> {
        // SAFETY: the event exists during the caller's visit.
        unsafe { api.cuEventSynchronize(self.handle) }.check()
    }

    pub fn order_before(&self, stream: RawStream<'_>) -> Result<()> {
        // SAFETY: the event exists during `call`, and the stream is borrowed.
        let wait = |api: &Api| unsafe { api.cuStreamWaitEvent(stream.handle, self.handle, 0) };
        self.call(|_| stream.call(|api| wait(api).check()))
    }

    /// Makes the call unless the context is gone, and with it the event and the work.
    fn call(&self, call: impl FnOnce(&Api) -> Result<()>) -> Result<()> {
        let Some(_visit) = self.context.visit()? else { return Ok(()) };
        let api = api()?;
        let _relaxed = Relaxed::new(api)?;
        call(api)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Owner::Spare(list) = self.owner
            && !process::is_forked()
            && !self.context.is_known_gone()
        {
            list.lock().push(self.handle);
        }
    }
}

/// Gives the events that no fence uses back to the driver.
pub fn destroy_spare_events() {
    if api::loaded().is_none() {
        return;
    }
    for context in Context::known().into_iter().filter(|context| !context.is_closed()) {
        context.spare_events.iter().for_each(|list| destroy(list, context));
    }
}

fn destroy(list: &SpareList, context: &Context) {
    let mut spare = std::mem::take(&mut *list.lock());
    if spare.is_empty() {
        return;
    }
    let destroyed = context.release(|api| {
        // SAFETY: the events are ours, and no fence has them.
        spare.retain(|&event| unsafe { api.cuEventDestroy_v2(event) }.code != 0);
        Ok(())
    });
    if destroyed.is_err() || !context.is_known_gone() {
        list.lock().append(&mut spare);
    }
}
