//! Pinned host memory straight from the system.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::backing::{Backing, HOST_ALIGNMENT, host_location};
use super::mapped::Mapped;
use super::pinning::Pinning;
use super::rounding::round_up;
use crate::cuda::context::Context;
use crate::sys::api::types::*;
use crate::sys::api::{self, Api, api};
use crate::sys::os::{self, Pages};
use crate::sys::parallel;
use crate::sys::sync::{Global, Mutex};
use crate::{Card, Error, ErrorKind, Result};

/// One piece of host memory. Dropping it leaks it: only the owner knows when it is unused.
#[derive(Debug)]
#[must_use]
pub struct HostMemory {
    address: usize,
    bytes: usize,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Pageable(Pages),
    Registered(Pages, Pinning),
    Mapped(Mapped),
    HostAlloc { start: usize, padding: usize, context: &'static Context },
}

impl HostMemory {
    /// Pinned memory near the card of `context`, usable from every card. `backing` must be supported
    /// there, and `bytes` a multiple of its granularity.
    pub fn pinned(context: &'static Context, bytes: usize, backing: Backing) -> Result<Self> {
        round_up(bytes, HOST_ALIGNMENT)?;
        match backing {
            Backing::HugePages => Self::registered(context, bytes, true),
            Backing::PrivatePages => Self::registered(context, bytes, false),
            Backing::NoStall => Self::mapped(context, bytes),
            Backing::HostAlloc => Self::host_alloc(context, bytes),
        }
    }

    /// One `cuMemHostAlloc` of just `bytes`, whose end a sanitizer knows. It is aligned only as the
    /// driver aligns it.
    pub fn exact(context: &'static Context, bytes: usize) -> Result<Self> {
        let (api, _entered) = (api()?, context.enter()?);
        let start = host_alloc(api, bytes)?;
        Ok(Self { address: start, bytes, source: Source::HostAlloc { start, padding: 0, context } })
    }

    /// Ordinary memory, aligned like the rest.
    pub fn pageable(bytes: usize) -> Result<Self> {
        let pages = pages(bytes, None, false)?;
        Ok(Self { address: pages.address(), bytes, source: Source::Pageable(pages) })
    }

    /// Ordinary zeroed memory near `card`, whose pages have been faulted in.
    pub fn touched(card: Card, bytes: usize) -> Result<Self> {
        let pages = pages(bytes, card.numa_node(), false)?;
        // SAFETY: the pages are new and ours.
        unsafe { touch(&pages, bytes) };
        Ok(Self { address: pages.address(), bytes, source: Source::Pageable(pages) })
    }

    fn registered(context: &'static Context, bytes: usize, shared: bool) -> Result<Self> {
        let pages = pages(bytes, context.card().numa_node(), shared)?;
        let address = pages.address();
        // SAFETY: the pages are new and ours, and stay mapped until the pinning is released.
        unsafe {
            touch(&pages, bytes);
            match Pinning::new(context, address..address + bytes, false) {
                Ok(pinning) => {
                    Ok(Self { address, bytes, source: Source::Registered(pages, pinning) })
                }
                Err(error) => {
                    pages.release();
                    Err(error)
                }
            }
        }
    }

    fn mapped(context: &'static Context, bytes: usize) -> Result<Self> {
        let host = host_location(context.card());
        let cards = Card::all()?.map(|card| Location { kind: LOCATION_DEVICE, id: card.0 });
        let _entered = context.enter()?;
        let mapped = Mapped::new(bytes, HOST_ALIGNMENT, host, cards.chain([host]))?;
        Ok(Self { address: mapped.address as usize, bytes, source: Source::Mapped(mapped) })
    }

    fn host_alloc(context: &'static Context, bytes: usize) -> Result<Self> {
        let (api, _entered) = (api()?, context.enter()?);
        // Large allocations come aligned in practice, but nothing promises it. Small ones rarely do,
        // and freeing one again would wait for all running work.
        let mut start = (bytes >= HOST_ALIGNMENT).then(|| host_alloc(api, bytes)).transpose()?;
        if let Some(unaligned) = start.take_if(|start| !start.is_multiple_of(HOST_ALIGNMENT)) {
            // SAFETY: the memory was never handed out.
            api::undo(|| unsafe { api.cuMemFreeHost(unaligned as *mut c_void) });
        }
        let padding = if start.is_some() { 0 } else { HOST_ALIGNMENT };
        let start = start.map_or_else(|| host_alloc(api, bytes + padding), Ok)?;
        let address = start.next_multiple_of(HOST_ALIGNMENT);
        Ok(Self { address, bytes, source: Source::HostAlloc { start, padding, context } })
    }

    /// The first byte.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many more bytes are locked, only to align it.
    pub fn padding(&self) -> usize {
        if let Source::HostAlloc { padding, .. } = self.source { padding } else { 0 }
    }

    /// Whether its release waits for running work, and holds up other threads' calls meanwhile.
    pub fn release_stalls(&self) -> bool {
        matches!(self.source, Source::Registered(..) | Source::HostAlloc { .. })
    }

    /// Whether safe code can unmap it, by destroying a context that is not primary.
    pub fn may_vanish(&self) -> bool {
        matches!(self.source, Source::HostAlloc { context, .. } if !context.is_primary())
    }

    /// Returns the memory to the system, from any thread. If this fails the memory is lost.
    ///
    /// # Safety
    ///
    /// Neither the CPU nor GPU work may use it, now or later.
    pub unsafe fn release(self) -> Result<()> {
        // SAFETY: the memory is ours, and the caller vouches that it is unused.
        unsafe {
            match self.source {
                Source::Pageable(pages) => pages.release(),
                Source::Registered(pages, pinning) => {
                    pinning.release()?;
                    pages.release();
                }
                Source::Mapped(mapped) => mapped.release()?,
                Source::HostAlloc { start, context, .. } => {
                    context.release(|api| api.cuMemFreeHost(start as *mut c_void).check())?;
                }
            }
        }
        Ok(())
    }
}

fn host_alloc(api: &Api, bytes: usize) -> Result<usize> {
    let mut start = std::ptr::null_mut();
    // SAFETY: the pointer is to a live local.
    unsafe { api.cuMemHostAlloc(&mut start, bytes, PORTABLE | DEVICE_MAPPED) }.check()?;
    Ok(start as usize)
}

fn pages(bytes: usize, node: Option<u32>, shared: bool) -> Result<Pages> {
    Pages::new(round_up(bytes, os::page_size())?, HOST_ALIGNMENT, node, shared).map_err(|cause| {
        Error::new(ErrorKind::OutOfMemory, format_args!("the system refused the memory: {cause}"))
    })
}

/// Faults the pages in on several threads. The driver would do it on one, and under its lock.
///
/// # Safety
///
/// The pages must have `bytes`, and contents of no value.
unsafe fn touch(pages: &Pages, bytes: usize) {
    // Callers that come together would each start helpers for all the cores, and all end late. In
    // turns, the driver registers one's pages while the next one's are touched.
    static TURN: Global<Mutex<()>> = Global::new();

    let (next, part) = (AtomicUsize::new(0), pages.part_bytes());
    let threads = parallel::threads_for(bytes, part.max(2 * HOST_ALIGNMENT));
    let _turn = (threads > 1).then(|| TURN.lock());
    parallel::run(threads, || {
        while let start = next.fetch_add(part, Relaxed)
            && start < bytes
        {
            // SAFETY: the part is inside the pages, and no other thread has drawn it.
            unsafe { pages.touch(start..bytes.min(start + part)) };
        }
    });
}
