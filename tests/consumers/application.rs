//! An application that takes the crates from a git URL and picks its own cudarc version feature.

use cudarc::driver::CudaContext;
use pinlane_device_cache::TableCache;
use pinlane_lane_planner::{CardBudget, Parts, Planner};
use pinlane_pinned_pool::PinnedPool;
use pinlane_scratch_pool::ScratchPool;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let table = TableCache::global()?.table_from_content(&[1u32, 2, 3])?;
    let mut scratch = ScratchPool::global()?.on(&stream).alloc_zeroed::<u32>(3)?;
    stream.memcpy_dtod(&table.view(&stream), &mut scratch)?;
    let mut pinned = PinnedPool::global()?.alloc::<u32>(3)?;
    stream.memcpy_dtoh(&scratch, &mut pinned)?;
    assert_eq!(pinned[..], [1, 2, 3]);

    let plan = Planner::new(Parts::new(2020, 1480)).plan([CardBudget::new(9880)])?;
    assert_eq!(plan.lane_count(), 2);
    Ok(())
}
