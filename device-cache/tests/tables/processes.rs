//! Forking.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use pinlane_device_cache::{ErrorKind, TableCache};
use pinlane_testkit::{bind, fork, isolated};

use crate::{named, read};

#[test]
fn a_child_forked_among_busy_threads_is_refused_at_once_and_may_drop_everything() {
    isolated(|| {
        bind(0);
        let (cache, done) = (TableCache::new(), AtomicBool::new(false));
        cache.set_linger_bytes(usize::MAX).unwrap();
        thread::scope(|scope| {
            // Statistics take every lock that the cache has.
            scope.spawn(|| {
                for _ in (0..10_000_000).take_while(|_| !done.load(Relaxed)) {
                    cache.stats().unwrap();
                }
            });
            for _ in 0..20 {
                let (table, own_cache) = (named(&cache, "mask", 8, 1), TableCache::new());
                fork(|| {
                    let hit_or_miss = cache.table_from_content(&[1u8]).map(drop);
                    for refused in [hit_or_miss, cache.trim(0), cache.stats().map(drop)] {
                        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forked);
                    }
                    drop((table, own_cache));
                });
            }
            done.store(true, Relaxed);
        });
        assert_eq!(read(&named(&cache, "mask", 8, 2)), [1; 8]);
    });
}
