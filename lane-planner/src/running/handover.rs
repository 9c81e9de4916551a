//! Hand-over on the device: a lease ends at its last launch and leaves a fence in the lane.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use pinlane_driver::internal::{Progress, StreamId};
use pinlane_driver::{AsStream, Error, ErrorKind, Fence, RawStream};

use super::queue::{Lane, Queue};
use super::{Lanes, Lease, LeaseError, Pick};

/// The driver has no wait with a time-out, so one is made of queries this far apart.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

impl<L> Lanes<L> {
    /// Waits for a lane until its holder has *queued* its work, and makes what is queued on
    /// `stream` from now on run after that work. The card goes from one evaluation to the next
    /// without waiting for the host.
    ///
    /// Use the lane only on `stream`, and drop the lease after the last launch. To use a CUDA
    /// graph, lease the lane around its launch: a capturing stream is refused.
    pub fn lease_on<'s>(
        &self,
        stream: &'s impl AsStream,
        pick: Pick,
    ) -> Result<StreamLease<'s, L>, LeaseError> {
        self.lease_on_timeout(stream, pick, Duration::MAX)
    }

    /// [`lease_on`](Self::lease_on), waiting for `timeout` at most.
    pub fn lease_on_timeout<'s>(
        &self,
        stream: &'s impl AsStream,
        pick: Pick,
        timeout: Duration,
    ) -> Result<StreamLease<'s, L>, LeaseError> {
        self.lease_on_raw(stream.as_stream(), pick, timeout)
    }

    /// For the C interface, whose leases outlive any borrow.
    #[doc(hidden)]
    pub fn lease_on_raw<'s>(
        &self,
        stream: RawStream<'s>,
        pick: Pick,
        timeout: Duration,
    ) -> Result<StreamLease<'s, L>, LeaseError> {
        let id = stream.id()?.ok_or_else(|| {
            let advice =
                "the stream is capturing a graph; lease the lane around the graph's launch";
            Error::new(ErrorKind::Capturing, advice)
        })?;
        let lease =
            self.take_over(pick, timeout, |lane| Ok(lane.fence()?.order_before(&stream)?))?;
        Ok(StreamLease { lease, stream, id })
    }

    /// A lease for the host, which has to wait for whatever a holder on a stream has left running.
    pub(super) fn lease_when_idle(
        &self,
        pick: Pick,
        timeout: Duration,
    ) -> Result<Lease<L>, LeaseError> {
        let deadline = Instant::now().checked_add(timeout);
        self.take_over(pick, timeout, |lane| {
            let Some(deadline) = deadline else { return Ok(lane.fence()?.wait()?) };
            while lane.fence()?.poll() != Progress::Passed {
                if Instant::now() >= deadline {
                    return Err(LeaseError::TimedOutOnCard { timeout, lane: lane.index });
                }
                thread::sleep(POLL_INTERVAL);
            }
            Ok(())
        })
    }

    /// Takes a turn and then runs `order`. If that fails, the lane goes back as it was.
    fn take_over(
        &self,
        pick: Pick,
        timeout: Duration,
        order: impl FnOnce(&mut Lane<L>) -> Result<(), LeaseError>,
    ) -> Result<Lease<L>, LeaseError> {
        let mut lease = self.take_turn(pick, timeout)?;
        if let Err(error) = order(lease.lane_mut()) {
            lease.abandoning = lease.was_abandoned();
            return Err(error);
        }
        Ok(lease)
    }
}

impl<L> Lane<L> {
    /// Does not block, and asks the driver only after a hand-over.
    pub(super) fn is_busy_on_card(&self) -> bool {
        self.fence.poll() != Progress::Passed
    }

    /// A fence after the lane's work. If the driver has lost track of it, all work stands in.
    fn fence(&mut self) -> Result<&Fence, Error> {
        if self.fence.known_progress() == Progress::Failed {
            self.fence = Fence::after_everything()?;
        }
        Ok(&self.fence)
    }
}

impl<L> Drop for Queue<L> {
    fn drop(&mut self) {
        for mut lane in self.free.drain(..) {
            // Buffers that the card may still be using are better lost than freed.
            if lane.fence().and_then(Fence::wait).is_err() {
                mem::forget(lane);
            }
        }
    }
}

/// The use of one lane by one stream. Dropping it does not wait: the next holder's work is ordered
/// after what the stream has been given by then.
#[must_use = "the lane is handed over when the lease is dropped"]
pub struct StreamLease<'s, L> {
    lease: Lease<L>,
    stream: RawStream<'s>,
    id: StreamId,
}

impl<L> StreamLease<'_, L> {
    /// The number of the lane.
    pub fn index(&self) -> usize {
        self.lease.index()
    }

    /// See [`Lease::was_abandoned`].
    pub fn was_abandoned(&self) -> bool {
        self.lease.was_abandoned()
    }

    /// Hands the lane over in the middle of an evaluation, and tells the next holder so.
    pub fn abandon(mut self) {
        self.lease.abandoning = true;
    }

    fn fence(&self) -> Result<Fence, Error> {
        // A default stream's handle means another stream on another thread or in another context.
        if self.stream.id()?.is_some_and(|id| id != self.id) {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "the lease ended on another stream",
            ));
        }
        Fence::after(&self.stream)
    }
}

impl<L> Deref for StreamLease<'_, L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.lease
    }
}

impl<L> DerefMut for StreamLease<'_, L> {
    fn deref_mut(&mut self) -> &mut L {
        &mut self.lease
    }
}

impl<L> Drop for StreamLease<'_, L> {
    fn drop(&mut self) {
        // The stream has waited for the lane's old fence, so the new one stands for both.
        self.lease.lane_mut().fence = self.fence().unwrap_or_else(Fence::failed);
    }
}

impl<L> fmt::Debug for StreamLease<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamLease").field("index", &self.index()).finish_non_exhaustive()
    }
}
