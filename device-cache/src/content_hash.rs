//! A 128-bit hash of every byte of a table.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinlane_driver::internal::parallel;
use twox_hash::XxHash3_128;

/// Fixed, so that the hash does not depend on how many threads compute it.
const CHUNK: usize = 1 << 20;
/// Enough hashing to pay for starting a thread.
const THREAD_SHARE: usize = 4 << 20;

/// Threads hashing now. Workers that all ask at once fill the cores without helpers.
static HASHING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn content_hash(bytes: &[u8]) -> u128 {
    if bytes.len() <= CHUNK {
        return XxHash3_128::oneshot(bytes);
    }
    let callers = HASHING.fetch_add(1, Relaxed) + 1;
    let hash = hash_of_chunks(bytes, parallel::threads_for(bytes.len(), THREAD_SHARE) / callers);
    HASHING.fetch_sub(1, Relaxed);
    hash
}

fn hash_of_chunks(bytes: &[u8], threads: usize) -> u128 {
    let hashes = vec![OnceLock::new(); bytes.len().div_ceil(CHUNK)];
    let next = AtomicUsize::new(0);
    parallel::run(threads, || {
        loop {
            let number = next.fetch_add(1, Relaxed);
            let Some(chunk) = bytes.chunks(CHUNK).nth(number) else { break };
            hashes[number].get_or_init(|| XxHash3_128::oneshot(chunk));
        }
    });
    let hashes: Vec<u128> = hashes.into_iter().filter_map(OnceLock::into_inner).collect();
    XxHash3_128::oneshot(bytemuck::cast_slice(&hashes))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn chunks_that_differ() -> Vec<u8> {
        [vec![1; CHUNK], vec![2; CHUNK], vec![3; 5]].concat()
    }

    #[test]
    fn the_number_of_threads_does_not_change_the_hash() {
        let bytes = chunks_that_differ();
        for threads in [0, 1, 2, 7] {
            assert_eq!(hash_of_chunks(&bytes, threads), content_hash(&bytes));
        }
    }

    #[test]
    fn the_ends_of_every_chunk_and_the_order_of_chunks_count() {
        let mut bytes = chunks_that_differ();
        let original = content_hash(&bytes);
        for at in [0, CHUNK - 1, CHUNK, 2 * CHUNK - 1, 2 * CHUNK, bytes.len() - 1] {
            bytes[at] ^= 1;
            assert_ne!(content_hash(&bytes), original, "byte {at}");
            bytes[at] ^= 1;
        }
        bytes[..2 * CHUNK].rotate_left(CHUNK);
        assert_ne!(content_hash(&bytes), original);
    }
}
