//! The deferred fences of an attached stream. Sealing one records an event on the stream.
//!
//! Any thread may seal, while the program may begin a capture on the stream at any moment. The driver
//! crashes if a record finds a capture that ends before the record has the driver's lock. So we record
//! only just after asking, and stop deferring on a stream whose captures other threads run into.

use std::sync::Arc;

use super::fence::{Haste, Mark, OpenFence, State, Timeline};
use super::graphs;
use crate::cuda::context::{Context, Presence};
use crate::cuda::door::Visit;
use crate::cuda::event::Event;
use crate::cuda::thread_state::Entered;
use crate::sys::api::api;
use crate::sys::api::types::Handle;
use crate::sys::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use crate::sys::sync::{Mutex, thread_number};
use crate::{Fence, RawStream, Result};

pub(crate) struct StreamTimeline {
    stream: RawStream<'static>,
    context: &'static Context,
    open: OpenFence,
    /// Held across the driver calls of a seal, which opening a fence must not wait for.
    sealing: Mutex<()>,
    ended: AtomicBool,
    /// The thread that opened the latest fence, and so is taken to be the one that uses the stream.
    opener: AtomicUsize,
    /// Another thread has come to seal during a capture.
    has_collided: AtomicBool,
}

impl StreamTimeline {
    pub fn new(stream: Handle, context: &'static Context) -> Self {
        let stream = RawStream::in_context(stream, context.handle);
        let (open, sealing, ended, opener, has_collided) = Default::default();
        Self { stream, context, open, sealing, ended, opener, has_collided }
    }

    /// The open fence, or `None` once frees have to record their own.
    pub fn open_fence(self: &Arc<Self>) -> Option<Fence> {
        // Even if one is open. A caller that has got `None` records a fence of its own, which would not
        // cover the frees that joined an open one meanwhile.
        if self.has_collided.load(SeqCst) {
            return None;
        }
        // Asked under the lock, so that `end` either finds the new fence or prevents it.
        self.open.join(|| {
            self.opener.store(thread_number(), SeqCst);
            (!self.has_ended()).then(|| self.clone() as _)
        })
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }

    /// Ends the timeline. On return no thread will name its stream to the driver again.
    pub fn end(&self) -> Result<()> {
        self.ended.store(true, SeqCst);
        let _sealing = self.sealing.lock();
        let Some(fence) = self.open.latest() else { return Ok(()) };
        fence.seal_with(|| {
            self.context.door.reopen();
            self.inside(self.context.visit()?, || {
                Ok(self.record()?.unwrap_or_else(|| after(graphs::after_graph_of(self.stream).1)))
            })
            .map(|mark| mark.unwrap_or_else(no_work))
        })
    }

    /// Runs `call` during the visit, if there is one: otherwise the stream has gone with its context.
    fn inside<R>(
        &self,
        visit: Option<Visit<'_>>,
        call: impl FnOnce() -> Result<R>,
    ) -> Result<Option<R>> {
        let Some(_visit) = visit else { return Ok(None) };
        let enter = || Entered::new(api()?, self.context.handle);
        let _entered = self.stream.is_default().then(enter).transpose()?;
        call().map(Some)
    }

    /// `None` if the stream is capturing, even if only since the record, which may be part of that.
    fn record(&self) -> Result<Option<Mark>> {
        let is_clear = || self.is_capturing().map(|is_capturing| !is_capturing);
        let Some(event) = Event::on_stream_if(self.stream, self.context, is_clear)? else {
            return Ok(None);
        };
        Ok(is_clear()?.then(|| Mark::event(event)))
    }

    fn is_capturing(&self) -> Result<bool> {
        let is_capturing = self.stream.is_capturing()?;
        if is_capturing && self.opener.load(SeqCst) != thread_number() {
            self.has_collided.store(true, SeqCst);
        }
        Ok(is_capturing)
    }

    fn try_seal(&self, fence: &State) -> Result<()> {
        let visit = match self.context.try_visit()? {
            Presence::Here(visit) => visit,
            Presence::Closed => return Ok(()),
            Presence::Gone => return fence.seal_with(|| Ok(no_work())),
        };
        // The next fence is sealed after the capture, or by an `end` that is waiting for this seal.
        let next = || self.open.join(|| fence.timeline()).expect("a deferred fence has a timeline");
        let seal = || match self.is_capturing()? {
            true => Ok(()),
            false => fence.seal_with(|| Ok(self.record()?.unwrap_or_else(|| after(next())))),
        };
        self.inside(Some(visit), seal).map(drop)
    }
}

impl Timeline for StreamTimeline {
    fn seal(&self, fence: &State, _: Haste) {
        // Taken even for a closed fence, to wait for a thread that is recording this very one.
        let _sealing = self.sealing.lock();
        // Only an open fence vouches that the stream still exists.
        if fence.is_open() {
            self.context.reopen_for_this_thread();
            if let Err(error) = self.try_seal(fence) {
                _ = fence.seal_with(|| Err(error));
            }
        }
    }
}

fn no_work() -> Mark {
    Mark::Events(Default::default())
}

fn after(fence: Fence) -> Mark {
    Mark::Fences(vec![fence])
}
