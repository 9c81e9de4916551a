//! Fences: points in the GPU's work that memory waits for.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use crate::attachment::Attachment;
use crate::context::Context;
use crate::event::Event;
use crate::stream::StreamId;
use crate::timeline::{EVERYTHING, GRAPHS, Timeline};
use crate::{AsStream, Error, ErrorKind, RawStream, Result, api, process};

/// Stands for GPU work that has been submitted, and *passes* when that work has ended.
///
/// Clones are the same fence. It stays valid when its stream is destroyed, and passes when its
/// context is.
#[derive(Clone, Default)]
#[must_use]
pub struct Fence(Option<Arc<State>>);

/// How far a fence has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The work has ended.
    Passed,
    /// The work may still be running.
    Pending,
    /// The driver failed, so nobody will ever know: set the memory aside.
    Failed,
}

pub(crate) struct State {
    /// Where a late fence will be recorded.
    timeline: Option<Arc<Timeline>>,
    open: AtomicBool,
    mark: OnceLock<Mark>,
    outcome: OnceLock<Result<()>>,
}

/// What a fence consists of once it is recorded.
pub(crate) enum Mark {
    Events(SmallVec<[Event; 1]>),
    Fences(Vec<Fence>),
}

impl Mark {
    pub fn event(event: Event) -> Self {
        Self::Events(smallvec![event])
    }
}

impl Fence {
    /// A fence that has passed already.
    pub const fn passed() -> Self {
        Self(None)
    }

    /// A fence after the work queued on `stream` so far.
    ///
    /// On a capturing stream it stands for every launch of the graph, and is held until
    /// [`release_graph_buffers`](crate::release_graph_buffers).
    pub fn after(stream: &impl AsStream) -> Result<Self> {
        let stream = stream.as_stream();
        if stream.is_capturing()? { Ok(Self::after_graphs()) } else { Self::recorded_on(stream) }
    }

    /// A fence after all the work submitted so far, on any card.
    ///
    /// It ruins any graph capture under way, unless [`set_capture_safe`](crate::set_capture_safe)
    /// holds it until [`collect`](crate::collect). On drivers before CUDA 12.5 this call waits for
    /// the work.
    pub fn after_everything() -> Result<Self> {
        api::api()?;
        Context::meet_current()?;
        let fence = Self::late_after_everything();
        fence.seal();
        fence.outcome().cloned().unwrap_or(Ok(())).map(|()| fence)
    }

    /// Whether the work has ended. Does not wait for it.
    pub fn has_passed(&self) -> Result<bool> {
        process::refuse_if_forked()?;
        self.seal();
        self.poll();
        self.outcome().cloned().transpose().map(|passed| passed.is_some())
    }

    /// Blocks until the work has ended. Fails at once if the fence is held for a graph capture.
    pub fn wait(&self) -> Result<()> {
        self.for_each_event(&Event::wait)?;
        if let Some(state) = &self.0 {
            let _ = state.outcome.set(Ok(()));
        }
        Ok(())
    }

    /// Makes work queued on `stream` from now on run after the fence, without blocking the caller.
    pub fn order_before(&self, stream: &impl AsStream) -> Result<()> {
        let stream = stream.as_stream();
        if self.known_progress() != Progress::Passed && stream.is_capturing()? {
            let message = "a capturing stream cannot wait for work outside its graph";
            let passed = self.has_passed()?;
            return passed.then_some(()).ok_or_else(|| Error::new(ErrorKind::Capturing, message));
        }
        self.for_each_event(&|event| event.order_before(stream))
    }

    fn for_each_event(&self, visit: &dyn Fn(&Event) -> Result<()>) -> Result<()> {
        let Some(state) = &self.0 else { return Ok(()) };
        process::refuse_if_forked()?;
        self.seal();
        match (state.outcome.get(), state.mark.get()) {
            (Some(outcome), _) => outcome.clone(),
            (None, Some(Mark::Events(events))) => events.iter().try_for_each(visit),
            (None, Some(Mark::Fences(parts))) => {
                parts.iter().try_for_each(|part| part.for_each_event(visit))
            }
            (None, None) => Err(Error::new(
                ErrorKind::Capturing,
                "cannot wait for a fence that is held for a graph capture; \
                 end the capture, then collect or release the graph's buffers",
            )),
        }
    }

    fn outcome(&self) -> Option<&Result<()>> {
        self.0.as_ref().map_or(Some(&Ok(())), |state| state.outcome.get())
    }

    fn recorded_on(stream: RawStream<'_>) -> Result<Self> {
        Self::recorded_in(stream, stream.context()?)
    }

    pub(crate) fn from_mark(mark: Mark) -> Self {
        let (open, outcome) = Default::default();
        Self::from_state(Arc::new(State { timeline: None, open, mark: mark.into(), outcome }))
    }

    pub(crate) fn from_state(state: Arc<State>) -> Self {
        Self(Some(state))
    }
}

/// For the pools. A *late* fence starts *open*, without an event, and also covers work submitted
/// while it stays so. [`Fence::seal`] records it.
#[doc(hidden)]
impl Fence {
    /// The open fence on all cards. Calls no driver.
    pub fn late_after_everything() -> Self {
        Timeline::open_fence(&EVERYTHING).expect("this timeline is never closed")
    }

    /// The open fence on all graphs, which only `release_graph_buffers` seals. Calls no driver.
    pub fn after_graphs() -> Self {
        Timeline::open_fence(&GRAPHS).expect("this timeline is never closed")
    }

    /// A late fence if the stream with this `id` is attached, else one recorded now.
    pub fn late_if_attached(stream: RawStream<'_>, id: StreamId) -> Result<Self> {
        let late = Attachment::find(stream, id)?.and_then(|attached| attached.late_fence());
        late.map_or_else(|| Self::recorded_on(stream), Ok)
    }

    /// A fence recorded now on `stream`, which the caller knows to be in `context` and not capturing.
    pub fn recorded_in(stream: RawStream<'_>, context: &'static Context) -> Result<Self> {
        Ok(Self::from_mark(Mark::event(Event::on_stream(stream, context)?)))
    }

    /// A fence that passes when all of `parts` have.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<_> = parts.into_iter().filter(|part| part.0.is_some()).collect();
        match parts.len() {
            0 | 1 => parts.pop().unwrap_or_default(),
            _ => Self::from_mark(Mark::Fences(parts)),
        }
    }

    /// Stands in for a fence that could not be made.
    pub fn failed(error: Error) -> Self {
        let (open, mark) = Default::default();
        Self::from_state(Arc::new(State { timeline: None, open, mark, outcome: Err(error).into() }))
    }

    /// Whether sealing a fence on all cards waits for them, as it does before CUDA 12.5.
    pub fn sealing_everything_blocks() -> bool {
        api::loaded().is_some_and(|api| !api.has_context_events())
    }

    /// Whether the fence also covers the work submitted up to now. Calls no driver.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.is_open())
    }

    /// Whether the fence or a part of it is still open, so that waiting alone will not see it pass.
    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_some_and(|state| match state.mark.get() {
            Some(Mark::Fences(parts)) => parts.iter().any(Self::is_held),
            _ => state.is_open(),
        })
    }

    /// Whether two values are one fence.
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Records a late fence, unless a capture or the capture-safe setting holds it open.
    pub fn seal(&self) {
        let Some(state) = self.0.as_ref().filter(|state| state.outcome.get().is_none()) else {
            return;
        };
        match (state.mark.get(), &state.timeline) {
            (Some(Mark::Fences(parts)), _) => parts.iter().for_each(Self::seal),
            (None, Some(timeline)) => timeline.seal(state),
            _ => {}
        }
    }

    /// Asks the driver how far the fence has got, without sealing it.
    pub fn poll(&self) -> Progress {
        if let Some(state) = self.0.as_ref().filter(|state| state.outcome.get().is_none())
            && let Some(outcome) = state.mark.get().and_then(Mark::poll)
        {
            let _ = state.outcome.set(outcome);
        }
        self.known_progress()
    }

    /// What the last poll by anyone found. Calls no driver, so it may run under a lock.
    #[inline]
    pub fn known_progress(&self) -> Progress {
        match self.outcome() {
            Some(Ok(())) => Progress::Passed,
            None => Progress::Pending,
            Some(Err(_)) => Progress::Failed,
        }
    }
}

impl Mark {
    /// `None` while the work may be running.
    fn poll(&self) -> Option<Result<()>> {
        let not_passed = match self {
            Self::Events(events) => {
                events.iter().map(Event::is_done).find(|done| !matches!(done, Ok(true)))
            }
            Self::Fences(parts) => parts
                .iter()
                .find(|part| part.poll() != Progress::Passed)
                .map(|part| part.outcome().cloned().transpose().map(|_| false)),
        };
        not_passed.map_or(Some(Ok(())), |found| found.err().map(Err))
    }
}

impl State {
    pub fn open_on(timeline: Arc<Timeline>) -> Self {
        let (mark, outcome) = Default::default();
        Self { timeline: Some(timeline), open: true.into(), mark, outcome }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(SeqCst)
    }

    /// Closes the fence and then records it, if it is still open.
    pub fn seal_with(&self, record: impl FnOnce() -> Result<Mark>) -> Result<()> {
        if !self.open.swap(false, SeqCst) {
            return Ok(());
        }
        let mark = record().inspect_err(|error| drop(self.outcome.set(Err(error.clone()))))?;
        let _ = self.mark.set(mark);
        Ok(())
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fence").field(&self.known_progress()).finish()
    }
}
