//! An arena's spans that were freed on other streams, and wait for those streams' fences.

use std::collections::{BTreeMap, VecDeque};

use pinlane_driver::Fence;
use pinlane_driver::internal::{Progress, StreamId};
use smallvec::{SmallVec, smallvec};

use crate::spans::{SpanId, Spans, Take};

struct Batch {
    fence: Fence,
    spans: SmallVec<[SpanId; 2]>,
}

/// A queue for each stream, and under `None` one for graphs, so that a stalled stream holds no other
/// back and only the head of each need be polled. No queue is empty.
#[derive(Default)]
pub(crate) struct Waiting(BTreeMap<Option<StreamId>, VecDeque<Batch>>);

impl Waiting {
    pub fn push(&mut self, source: Option<StreamId>, fence: Fence, span: SpanId) {
        let queue = self.0.entry(source).or_default();
        match queue.back_mut() {
            Some(last) if last.fence.is(&fence) => last.spans.push(span),
            _ => queue.push_back(Batch { fence, spans: smallvec![span] }),
        }
    }

    /// The oldest fence of each stream.
    pub fn heads(&self) -> SmallVec<[Fence; 4]> {
        self.0.values().filter_map(VecDeque::front).map(|batch| batch.fence.clone()).collect()
    }

    pub fn fences(&self) -> Vec<Fence> {
        self.0.values().flatten().map(|batch| batch.fence.clone()).collect()
    }

    /// Ends the waits whose fences are known to have passed or failed. Says whether there were any.
    pub fn settle(&mut self, spans: &mut Spans) -> bool {
        let mut any = false;
        self.0.retain(|_, queue| {
            while let Some(head) = queue.front() {
                match head.fence.known_progress() {
                    Progress::Pending => break,
                    Progress::Passed => head.spans.iter().for_each(|&id| spans.make_idle(id)),
                    Progress::Failed => head.spans.iter().for_each(|&id| spans.set_aside(id)),
                }
                queue.pop_front();
                any = true;
            }
            !queue.is_empty()
        });
        any
    }

    /// Hands out the smallest span with room that no graph holds, with its stream and its fence.
    pub fn take(&mut self, spans: &mut Spans, take: Take<'_>) -> Option<(u64, StreamId, Fence)> {
        let queues = self.0.iter().filter_map(|(source, queue)| Some(((*source)?, queue)));
        let places = queues.flat_map(|(source, queue)| {
            let batches = queue.iter().enumerate();
            batches
                .flat_map(move |(nth, batch)| batch.spans.iter().map(move |&id| (id, source, nth)))
        });
        let roomy = places.filter(|&(id, ..)| spans.bytes_of(id) >= take.bytes);
        let (id, source, nth) = roomy.min_by_key(|&(id, ..)| spans.bytes_of(id))?;

        let queue = self.0.get_mut(&Some(source))?;
        let (address, rest) = spans.take_waiting(id, take);
        let fence = queue[nth].fence.clone();
        queue[nth].spans.retain(|other| *other != id);
        queue[nth].spans.extend(rest);
        queue.retain(|batch| !batch.spans.is_empty());
        self.0.retain(|_, queue| !queue.is_empty());
        Some((address, source, fence))
    }
}
