// The simulated driver's device memory is host memory, so a host function can stand in for the
// kernels. It runs late and in stream order, as they would.
#include "gpu.hpp"
#include "kernels.hpp"

const bool kernels_are_simulated = true;

namespace {

void run_stage(void *queued) {
    const std::unique_ptr<const StageJob> job(static_cast<StageJob *>(queued));
    for (std::size_t i = 0; i < job->pixels; ++i) {
        job->corrected[i] =
            job->mask[i] ? 0 : static_cast<std::uint32_t>(job->frame[i] * job->corrections[i]);
    }
    for (std::size_t i = 0; i < job->pixels; ++i) job->sums[job->bins[i]] += job->corrected[i];
}

}  // namespace

void launch_stage(const StageJob &job, CUstream stream) {
    auto queued = std::make_unique<StageJob>(job);
    check(cuLaunchHostFunc(stream, run_stage, queued.get()), "to queue a stage");
    queued.release();
}
