//! A hard limit on page-locked bytes.

use std::fmt;
use std::sync::{Arc, Weak};

use pinlane_driver::internal::process;
use pinlane_driver::internal::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use pinlane_driver::{Error, ErrorKind, Result};

use crate::pool::Shared;
use crate::stats::size;

/// A hard limit on the live, waiting, idle and registered bytes of the pools that share it.
///
/// A pool that reaches it takes idle memory from the others. Clones are the same budget.
///
/// ```
/// # use pinlane_pinned_pool::{Budget, Config, PinnedPool};
/// let budget = Budget::new(8 << 20);
/// let frames = PinnedPool::with_budget(Config::new(), &budget)?;
/// let results = PinnedPool::with_budget(Config::new(), &budget)?;
///
/// let _frame = frames.alloc::<u8>(8 << 20)?;
/// assert!(results.alloc::<u8>(1).is_err());
/// # Ok::<(), pinlane_pinned_pool::Error>(())
/// ```
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    /// `usize::MAX` for none.
    limit: AtomicUsize,
    used: AtomicUsize,
    pools: parking_lot::Mutex<Vec<Weak<Shared>>>,
}

impl Budget {
    /// A budget of `limit_bytes`, or with `None` one that only counts.
    pub fn new(limit_bytes: impl Into<Option<usize>>) -> Self {
        let limit = AtomicUsize::new(limit_bytes.into().unwrap_or(usize::MAX));
        Self(Arc::new(Account { limit, used: AtomicUsize::new(0), pools: Default::default() }))
    }

    /// The limit, which [`PinnedPool::configure`](crate::PinnedPool::configure) on any of the pools
    /// changes.
    pub fn limit_bytes(&self) -> Option<usize> {
        Some(self.0.limit.load(SeqCst)).filter(|&limit| limit != usize::MAX)
    }

    /// The bytes that are page-locked now.
    pub fn used_bytes(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    pub(crate) fn set_limit(&self, limit_bytes: Option<usize>) {
        self.0.limit.store(limit_bytes.unwrap_or(usize::MAX), SeqCst);
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        let limit = self.0.limit.load(SeqCst);
        let within = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        match self.0.used.fetch_update(SeqCst, SeqCst, within) {
            Ok(_) => Ok(Charge { budget: self.clone(), bytes }),
            Err(used) => Err(Error::new(
                ErrorKind::Limit,
                format_args!("{} of the {} limit are in use", size(used), size(limit)),
            )),
        }
    }

    /// How many bytes must go before `bytes` more fit.
    pub(crate) fn shortfall(&self, bytes: usize) -> usize {
        self.used_bytes().saturating_add(bytes).saturating_sub(self.0.limit.load(SeqCst))
    }

    pub(crate) fn enrol(&self, pool: &Arc<Shared>) {
        if !process::is_forked() {
            let mut pools = self.0.pools.lock();
            pools.retain(|pool| pool.strong_count() > 0);
            pools.push(Arc::downgrade(pool));
        }
    }

    pub(crate) fn pools(&self) -> Vec<Arc<Shared>> {
        self.0.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("limit_bytes", &self.limit_bytes())
            .field("used_bytes", &self.used_bytes())
            .finish()
    }
}

/// Bytes taken from a budget, until this drops.
pub(crate) struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.used.fetch_sub(self.bytes, SeqCst);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_limit_can_be_reached_but_not_passed() {
        let budget = Budget::new(100);
        let (sixty, _forty) = (budget.charge(60).unwrap(), budget.charge(40).unwrap());
        assert_eq!(
            budget.charge(1).err().unwrap().to_string(),
            "100 B of the 100 B limit are in use"
        );
        assert!(budget.charge(usize::MAX).is_err());
        assert_eq!(budget.shortfall(7), 7);
        drop(sixty);
        assert_eq!((budget.shortfall(60), budget.shortfall(61)), (0, 1));
        assert_eq!(format!("{budget:?}"), "Budget { limit_bytes: Some(100), used_bytes: 40 }");
    }

    #[test]
    fn a_budget_lists_its_living_pools_and_forgets_the_others() {
        let budget = Budget::new(None);
        let join = || crate::PinnedPool::with_budget(crate::Config::new(), &budget).unwrap();
        let _first = join();
        drop(join());
        let _third = join();
        assert_eq!((budget.pools().len(), budget.0.pools.lock().len()), (2, 2));
    }

    #[test]
    fn a_budget_without_a_limit_only_counts() {
        let budget = Budget::new(1);
        budget.set_limit(None);
        let _all = budget.charge(1 << 60).unwrap();
        assert_eq!((budget.limit_bytes(), budget.used_bytes()), (None, 1 << 60));
    }
}
