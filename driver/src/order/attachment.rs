//! Attached streams: ones that are promised to outlive the calls that name them, so that their
//! fences can be deferred, and one can cover many buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::stream_timeline::StreamTimeline;
use crate::cuda::context::{Context, ContextId};
use crate::cuda::stream::StreamId;
use crate::sys::api::types::Handle;
use crate::sys::process;
use crate::sys::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::sync::{Apart, Global, RwLock};
use crate::{Error, ErrorKind, Fence, RawStream, Result};

/// A handle, and for the legacy stream, which every context has, the context.
pub(super) type Key = (usize, Option<ContextId>);

/// Each attached stream, with the number of its attachments.
static ATTACHED: Global<RwLock<BTreeMap<Key, (usize, Attachment)>>> = Global::new();

static CHANGES: Global<Apart<AtomicU64>> = Global::new();

/// How often a stream has been added to the attached ones or removed.
#[inline]
pub(crate) fn changes() -> u64 {
    CHANGES.load(Relaxed)
}

/// The attachment of the stream with this `id`, if it has one. Takes a shared lock.
pub(crate) fn look_up(stream: RawStream<'_>, id: StreamId) -> Result<Option<Attachment>> {
    let key = key_of(stream)?;
    let attached = ATTACHED.read();
    Ok(attached.get(&key).map(|(_, found)| found).filter(|found| found.id == id).cloned())
}

fn key_of(stream: RawStream<'_>) -> Result<Key> {
    let context = stream.is_legacy().then(|| stream.context()).transpose()?;
    Ok((stream.handle.0, context.map(Context::id)))
}

/// Counts an attachment of `stream`.
///
/// # Safety
///
/// The stream must exist until the matching [`detach`].
pub unsafe fn attach(stream: RawStream<'_>) -> Result<()> {
    count_in(stream).map(drop)
}

/// Ends one [`attach`]. The last records the fence that the stream's buffers still wait for.
pub fn detach(stream: RawStream<'_>) -> Result<()> {
    process::refuse_if_forked()?;
    if stream.is_per_thread() {
        return Ok(());
    }
    Error::unless_shut_down(key_of(stream).and_then(count_out))
}

pub(super) fn count_in(stream: RawStream<'_>) -> Result<Option<Key>> {
    if stream.is_per_thread() {
        return Ok(None);
    }
    let id = stream.id()?.ok_or_else(|| {
        let message = "cannot attach a stream that is capturing; attach it before the capture";
        Error::new(ErrorKind::Capturing, message)
    })?;
    let (key, context) = (key_of(stream)?, stream.context()?);
    let mut attached = ATTACHED.write();
    match attached.get_mut(&key) {
        Some((count, known)) if known.id == id => *count += 1,
        _ => {
            let timeline = Arc::new(StreamTimeline::new(stream.handle, context));
            let new = Attachment { handle: stream.handle, id, context, timeline };
            // What is replaced went with its context, and the handle has been reused.
            attached.insert(key, (1, new));
            CHANGES.fetch_add(1, Relaxed);
        }
    }
    Ok(Some(key))
}

pub(super) fn count_out(key: Key) -> Result<()> {
    let mut attached = ATTACHED.write();
    let Some((count, _)) = attached.get_mut(&key) else {
        let message = format!("cannot detach stream {:#x}: it is not attached", key.0);
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    };
    *count -= 1;
    let last = if *count == 0 { attached.remove(&key) } else { None };
    CHANGES.fetch_add(last.is_some().into(), Relaxed);
    drop(attached);
    last.map_or(Ok(()), |(_, attachment)| attachment.timeline.end())
}

/// A pool's view of an attached stream. It does not keep the stream attached.
#[derive(Clone)]
pub struct Attachment {
    handle: Handle,
    id: StreamId,
    context: &'static Context,
    timeline: Arc<StreamTimeline>,
}

impl Attachment {
    /// Whether `stream` is this one and still attached, as far as handles tell: after a reset,
    /// another stream may have the handle. Asks the driver only about the legacy stream.
    #[inline]
    pub fn has_handle_of(&self, stream: RawStream<'_>) -> bool {
        let same_context = || match stream.context {
            Handle::NULL => Context::current_id() == Some(self.context.id()),
            context => context == self.context.handle,
        };
        self.handle == stream.handle
            && !self.timeline.has_ended()
            && (!stream.is_legacy() || same_context())
    }

    /// The stream's id.
    #[inline]
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// The stream's context.
    #[inline]
    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// An open fence on the stream, which detaching seals. `None` once it has been detached, or once
    /// another thread's seal has met a capture on it. Calls no driver.
    pub fn deferred_fence(&self) -> Option<Fence> {
        self.timeline.open_fence()
    }
}
