//! Handing out a buffer: from the thread's cache, then from the depot, then from the system.

use std::sync::Arc;

use pinlane_driver::internal::{Context, process};
use pinlane_driver::{Backing, Error, ErrorKind, Result};

use super::local::{self, Local};
use super::{After, Shared, free};
use crate::block::BlockRef;
use crate::depot::Depot;
use crate::region::Region;
use crate::size_class::{Class, Layout};
use crate::stats::size;
use crate::{AtLimit, poison, waiting};

/// No machine has this much, and sums of such sizes do not overflow.
const TOO_LARGE: usize = 1 << 47;

impl Shared {
    /// A buffer of `bytes`, which is not 0. `at_limit` overrides the pool's setting.
    #[inline]
    pub fn alloc(self: &Arc<Self>, bytes: usize, at_limit: Option<AtLimit>) -> Result<BlockRef> {
        // The context's id changes with a reset, so memory from before one is never found.
        let warm = Context::current_id().and_then(|context| {
            local::with_cache(Arc::as_ptr(self), context, |cache| {
                cache.take(self.class_of(bytes), bytes)
            })?
        });
        warm.map_or_else(|| self.alloc_slowly(bytes, at_limit), Ok)
    }

    /// A buffer of `bytes`, which is not 0, if the thread's cache has one ready.
    #[inline]
    pub fn alloc_cached(self: &Arc<Self>, bytes: usize) -> Option<BlockRef> {
        if process::is_forked() {
            return None;
        }
        let this = Arc::as_ptr(self);
        let context = Context::current_id().or_else(|| local::borrowed_context(this))?;
        local::with_cache(this, context, |cache| cache.take(self.class_of(bytes), bytes))?
    }

    #[inline(never)]
    fn alloc_slowly(self: &Arc<Self>, bytes: usize, at_limit: Option<AtLimit>) -> Result<BlockRef> {
        process::refuse_if_forked()?;
        let (this, class) = (Arc::as_ptr(self), self.class_of(bytes));
        if let Some(context) = Context::current_id().or_else(|| local::borrowed_context(this)) {
            let mut found = None;
            waiting::poll(|| {
                let ends = local::with_cache(this, context, |cache| {
                    cache.harvest();
                    found = cache.take(class, bytes);
                    found.is_none().then(|| cache.waiting.ends(class.bit()))
                });
                ends.flatten().unwrap_or_default()
            });
            if let Some(block) = found {
                return Ok(block);
            }
        }
        if bytes >= TOO_LARGE {
            let message =
                format!("cannot page-lock {bytes} bytes: no machine has that much memory");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let local = Local::get(self, Context::for_host_memory()?);
        let request = Request { pool: self, local: &local, class, bytes };
        let block = match request.reuse() {
            Some(block) => block,
            None => request.grow(at_limit)?,
        };
        // SAFETY: the block was idle until now, and its buffer has not been given out yet.
        unsafe {
            poison::check(block).inspect_err(|_| {
                self.depot.lock().stats.writes_after_free += 1;
                let _ = free(block, After::Nothing);
            })?;
        }
        Ok(block)
    }
}

struct Request<'a> {
    pool: &'a Arc<Shared>,
    local: &'a Local,
    class: Class,
    bytes: usize,
}

impl Request<'_> {
    /// A block that the pool has already.
    fn reuse(&self) -> Option<BlockRef> {
        let mut found = None;
        // A slab is cheap, but a large block is worth a visit to every thread.
        let mut may_steal = self.class != Class::NONE && !self.class.is_cut_from_slabs();
        waiting::poll(|| {
            self.pool.update(|depot| {
                found = self.take(depot);
                if found.is_none() && std::mem::take(&mut may_steal) {
                    depot.steal(self.local.context.id(), self.class);
                    found = self.take(depot);
                }
                found.map_or_else(|| depot.waiting.ends(self.class.bit()), |_| Default::default())
            })
        });
        found
    }

    fn take(&self, depot: &mut Depot) -> Option<BlockRef> {
        let context = self.local.context.id();
        let take = |depot: &mut Depot| {
            self.local.cache.with(|cache| depot.take(cache, context, self.class, self.bytes))
        };
        take(depot).or_else(|| {
            depot.harvest();
            take(depot)
        })
    }

    fn grow(&self, at_limit: Option<AtLimit>) -> Result<BlockRef> {
        let config = self.pool.config();
        let at_limit = at_limit.unwrap_or(config.at_limit);
        let backing = config.backing.supported_on(self.local.context.card())?;
        let (class, bytes, step) = (self.class, self.bytes, backing.granularity());
        let preferred = Layout::preferred(class, bytes, step, config.limit_bytes);
        let smallest = Layout::smallest(class, bytes, step);
        let pinned =
            self.pool.make_room([preferred.bytes, smallest.bytes], at_limit, |last_resort| {
                self.pin(if last_resort { smallest } else { preferred }, backing)
            });
        pinned.or_else(|error| match at_limit {
            AtLimit::Pageable if super::reclaim::is_shortage(&error) => {
                let region =
                    Region::pageable(self.pool, self.local.context, bytes).map_err(|cause| {
                        cause.reworded(format_args!(
                            "cannot allocate {} of host memory: {cause}",
                            size(bytes)
                        ))
                    })?;
                Ok(self.add(region))
            }
            _ => Err(self.pool.explain(error, bytes)),
        })
    }

    fn pin(&self, layout: Layout, backing: Backing) -> Result<BlockRef> {
        let _growing = self.class.is_cut_from_slabs().then(|| self.pool.growing.lock());
        if let Some(block) = self.pool.update(|depot| self.take(depot)) {
            return Ok(block);
        }
        Region::pinned(self.pool, self.local.context, layout, backing)
            .map(|region| self.add(region))
    }

    fn add(&self, region: Region) -> BlockRef {
        self.pool.update(|depot| {
            self.local.cache.with(|cache| depot.take_new(cache, region, self.bytes))
        })
    }
}
