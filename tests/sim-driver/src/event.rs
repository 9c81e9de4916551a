//! Events: a fence on a stream or a whole context, kept under a handle.

use crate::abi::{Handle, Out};
use crate::config::CONFIG;
use crate::queue::Fence;
use crate::state::{Driver, dead_handle, driver, unique};
use crate::status::{Error, Result, require};

pub struct Event {
    pub context: Handle,
    record: Record,
}

#[derive(Clone)]
enum Record {
    Never,
    Work(Fence),
    /// A point inside a capture, which stands for no real work.
    Captured(Handle),
}

impl Driver {
    fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        let event = self.events.get_mut(&handle);
        event.ok_or_else(|| dead_handle("event", handle, Error::INVALID_HANDLE))
    }
}

pub fn create(out: Out<Handle>, flags: u32) -> Result {
    let mut driver = driver();
    let ((context, _), handle) = (driver.current_owner()?, unique());
    require(flags < 8, Error::INVALID_VALUE)?;
    out.set(handle)?;
    driver.events.insert(handle, Event { context, record: Record::Never });
    Ok(())
}

pub fn destroy(handle: Handle) -> Result {
    let mut driver = driver();
    driver.event(handle)?;
    driver.events.remove(&handle);
    Ok(())
}

pub fn record(handle: Handle, stream: Handle) -> Result {
    let mut driver = driver();
    let stream = driver.stream(stream)?;
    require(driver.event(handle)?.context == driver.owner(stream.context), Error::INVALID_HANDLE)?;
    let record = match driver.capture_on(&stream) {
        Some(capture) => Record::Captured(capture.check().map(|()| capture.id)?),
        None => Record::Work(driver.fence_stream(&stream)?),
    };
    driver.event(handle)?.record = record;
    Ok(())
}

pub fn record_context(context: Handle, handle: Handle) -> Result {
    require(CONFIG.driver_version >= 12050, Error::NOT_SUPPORTED)?;
    let mut driver = driver();
    let context = if context == 0 { driver.current()?.0 } else { context };
    driver.context(context)?;
    require(driver.event(handle)?.context == driver.owner(context), Error::INVALID_HANDLE)?;
    let fence = driver.fence_context(context)?;
    driver.event(handle)?.record = Record::Work(fence);
    Ok(())
}

/// What a query or a synchronisation is about.
fn outstanding(handle: Handle) -> Result<Fence> {
    let mut driver = driver();
    let fence = match driver.event(handle)?.record.clone() {
        Record::Never => Fence::default(),
        Record::Work(fence) => fence,
        Record::Captured(id) => {
            driver.ruin(|capture| capture.id == id, Error::CAPTURED_EVENT)?;
            return Err(Error::INVALID_VALUE);
        }
    };
    driver.ruin_strict_captures()?;
    Ok(fence)
}

pub fn query(handle: Handle) -> Result {
    require(outstanding(handle)?.is_done(), Error::NOT_READY)
}

pub fn synchronize(handle: Handle) -> Result {
    outstanding(handle)?.wait();
    Ok(())
}

pub fn make_stream_wait(stream: Handle, handle: Handle, _flags: u32) -> Result {
    let mut driver = driver();
    let stream = driver.stream(stream)?;
    match driver.event(handle)?.record.clone() {
        Record::Never => Ok(()),
        Record::Captured(id) => driver.join_capture(id, &stream),
        Record::Work(fence) => {
            driver.ruin(|capture| capture.includes(&stream), Error::STREAM_CAPTURE_ISOLATION)?;
            driver.ruin_captures_behind(&stream)?;
            driver.enqueue_wait(&stream, fence)
        }
    }
}
