//! Streams: their handles, the default streams' implicit ordering, and the submission of work.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::{Address, Handle, HostFn, Out};
use crate::address_space::{Access, Span};
use crate::queue::{Fence, Ordering, Queue};
use crate::state::{Driver, ThisThread, dead_handle, driver, unique};
use crate::status::{Error, Result, require};
use crate::work::Work;

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

#[derive(Clone)]
pub struct Stream {
    /// Its key in [`Driver::streams`], which for a default stream is not what the caller wrote.
    pub handle: Handle,
    pub id: usize,
    pub context: Handle,
    pub card: usize,
    pub queue: Arc<Queue>,
    pub is_default: bool,
}

impl Driver {
    /// The stream that `handle` means to the calling thread.
    pub fn stream(&mut self, handle: Handle) -> Result<Stream> {
        let per_thread_default = ThisThread::with(|thread| thread.per_thread_default.get());
        let handle = match handle {
            0 if per_thread_default => self.default_stream(Some(ThisThread::id()))?,
            PER_THREAD => self.default_stream(Some(ThisThread::id()))?,
            0 | LEGACY => self.default_stream(None)?,
            _ => handle,
        };
        let stream = self.streams.get(&handle).cloned();
        stream.ok_or_else(|| dead_handle("stream", handle, Error::INVALID_HANDLE))
    }

    fn default_stream(&mut self, thread: Option<usize>) -> Result<Handle> {
        let (context, card) = self.current()?;
        let handle = *self.context(context)?.default_streams.entry(thread).or_insert_with(unique);
        self.streams.entry(handle).or_insert_with(|| {
            let queue = Queue::new(thread.map_or(Ordering::Legacy, |_| Ordering::Blocking));
            Stream { handle, id: unique(), context, card, queue, is_default: true }
        });
        Ok(handle)
    }

    /// Queues `work`, or adds it to the graph that the stream is capturing.
    pub fn submit(&mut self, stream: &Stream, work: Work) -> Result {
        if let Some(capture) = self.capture_on(stream) {
            return capture.add(work);
        }
        self.order_implicitly(stream)?;
        self.enqueue(stream, work)
    }

    /// The point that work submitted to `stream` now would follow.
    pub fn fence_stream(&mut self, stream: &Stream) -> Result<Fence> {
        self.order_implicitly(stream)?;
        Ok(Fence::from_iter([&stream.queue]))
    }

    /// Holds back the stream's later work until `fence` is done. If it is, nothing is queued.
    pub fn enqueue_wait(&mut self, stream: &Stream, fence: Fence) -> Result {
        if fence.is_done() { Ok(()) } else { self.enqueue(stream, Work::Wait(fence)) }
    }

    fn enqueue(&mut self, stream: &Stream, work: Work) -> Result {
        self.context(stream.context)?.note_work(&stream.queue);
        stream.queue.push(work);
        Ok(())
    }

    /// The legacy stream and the blocking streams of its context wait for each other.
    fn order_implicitly(&mut self, stream: &Stream) -> Result {
        let others = match stream.queue.ordering {
            Ordering::NonBlocking => return Ok(()),
            Ordering::Blocking => Ordering::Legacy,
            Ordering::Legacy => Ordering::Blocking,
        };
        self.ruin_captures_behind(stream)?;
        let fence = self.context(stream.context)?.fence(|queue| queue.ordering == others);
        self.enqueue_wait(stream, fence)
    }
}

/// Submits the work that `prepare` makes for the stream's card.
pub fn submit(handle: Handle, prepare: impl FnOnce(&Driver, usize) -> Result<Work>) -> Result {
    let mut driver = driver();
    let stream = driver.stream(handle)?;
    let work = prepare(&driver, stream.card)?;
    driver.submit(&stream, work)
}

pub fn create(out: Out<Handle>, flags: u32) -> Result {
    let (context, _) = driver().current()?;
    create_in(context, out, flags)
}

pub fn create_in(context: Handle, out: Out<Handle>, flags: u32) -> Result {
    let mut driver = driver();
    let card = driver.context(context)?.card;
    let queue = Queue::new(match flags {
        0 => Ordering::Blocking,
        1 => Ordering::NonBlocking,
        _ => return Err(Error::INVALID_VALUE),
    });
    let handle = driver.spare_stream_handles.pop().unwrap_or_else(unique);
    out.set(handle)?;
    let stream = Stream { handle, id: unique(), context, card, queue, is_default: false };
    driver.streams.insert(handle, stream);
    Ok(())
}

pub fn create_with_priority(out: Out<Handle>, flags: u32, _priority: c_int) -> Result {
    create(out, flags)
}

pub fn destroy(handle: Handle) -> Result {
    let mut driver = driver();
    require(!driver.stream(handle)?.is_default, Error::INVALID_HANDLE)?;
    driver.streams.remove(&handle);
    driver.captures.retain(|_, capture| capture.survives_without(handle));
    driver.spare_stream_handles.push(handle);
    Ok(())
}

pub fn get_id(handle: Handle, out: Out<usize>) -> Result {
    let mut driver = driver();
    let stream = driver.stream(handle)?;
    driver.ruin_capture_on(&stream)?;
    driver.ruin_captures_behind(&stream)?;
    out.set(stream.id)
}

pub fn get_context(handle: Handle, out: Out<Handle>) -> Result {
    let mut driver = driver();
    let stream = driver.stream(handle)?;
    driver.capture_on(&stream).map_or(Ok(()), |capture| capture.check())?;
    out.set(stream.context)
}

pub fn get_flags(handle: Handle, out: Out<u32>) -> Result {
    out.set((driver().stream(handle)?.queue.ordering == Ordering::NonBlocking).into())
}

/// What a query or a synchronisation is about.
fn outstanding(handle: Handle) -> Result<Fence> {
    let mut driver = driver();
    let stream = driver.stream(handle)?;
    driver.ruin_capture_on(&stream)?;
    driver.ruin_captures_behind(&stream)?;
    driver.ruin_strict_captures()?;
    Ok(match stream.queue.ordering {
        Ordering::Legacy => {
            driver.context(stream.context)?.fence(|queue| queue.ordering != Ordering::NonBlocking)
        }
        _ => Fence::from_iter([&stream.queue]),
    })
}

pub fn query(handle: Handle) -> Result {
    require(outstanding(handle)?.is_done(), Error::NOT_READY)
}

pub fn synchronize(handle: Handle) -> Result {
    outstanding(handle)?.wait();
    Ok(())
}

pub fn launch_host_function(handle: Handle, function: Option<HostFn>, argument: Address) -> Result {
    let function = function.ok_or(Error::INVALID_VALUE)?;
    submit(handle, |_, _| Ok(Work::Call { function, argument }))
}

pub fn wait_value(handle: Handle, address: Address, value: u32, flags: u32) -> Result {
    let reached: fn(u32, u32) -> bool = match flags & 3 {
        0 => |seen, value| seen.wrapping_sub(value) as i32 >= 0,
        1 => |seen, value| seen == value,
        2 => |seen, value| seen & value != 0,
        _ => |seen, value| !(seen | value) != 0,
    };
    submit(handle, |driver, card| {
        Ok(Work::WaitValue { word: word(driver, address, card, Access::Read)?, value, reached })
    })
}

pub fn write_value(handle: Handle, address: Address, value: u32, _flags: u32) -> Result {
    submit(handle, |driver, card| {
        Ok(Work::WriteValue { word: word(driver, address, card, Access::Write)?, value })
    })
}

fn word(driver: &Driver, address: Address, card: usize, access: Access) -> Result<Span> {
    require(address.is_multiple_of(4), Error::INVALID_VALUE)?;
    driver.memory.span(crate::pointer::listed(address), 4, card, access)?.known()
}
