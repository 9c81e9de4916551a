// As program.cpp, for the three headers that pinlane.hpp leaves out. It is compiled and not run.
#include <pinlane/runtime.h>

#include <pinlane/mr.hpp>
#include <pinlane/thrust.hpp>

bool drop_ins(void **untyped, float **typed) {
    const cudaError_t results[] = {
        pinlaneHostAlloc(untyped, 8, cudaHostAllocMapped),
        pinlaneHostAlloc(typed, 8, cudaHostAllocMapped),
        pinlaneMallocHost(untyped, 8),
        pinlaneMallocHost(untyped, 8, cudaHostAllocMapped),
        pinlaneMallocHost(typed, 8),
        pinlaneMallocHost(typed, 8, cudaHostAllocMapped),
        pinlaneFreeHost(*typed),
    };
    return results[0] == pinlane_status_to_cuda(PINLANE_OK);
}

// What thrust_policy asks of thrust::cuda::par, which takes nvcc to compile.
struct policy {
    policy operator()(pinlane::thrust_allocator) const;
    policy on(cudaStream_t) const;
};

policy for_thrust(cudaStream_t stream, const pinlane::scratch_pool &pool) {
    const pinlane::thrust_allocator global(stream), own(stream, pool);
    pinlane::thrust_allocator::value_type *storage = global.allocate(8);
    own.deallocate(storage, 8);
    return pinlane::thrust_policy(pinlane::thrust_policy(policy(), stream), stream, pool);
}

template <class Resource, class... Properties, class Pool>
bool resource(const Pool &pool, cuda::stream_ref stream) {
    static_assert(cuda::mr::resource_with<Resource, Properties...>);
    const Resource global, own(pool);
    own.deallocate(stream, own.allocate(stream, 8), 8);
    own.deallocate_sync(own.allocate_sync(8), 8);
    own.deallocate_sync(own.allocate_sync(8), 8, pinlane::mr::default_alignment);
    return global == own;
}

bool resources(cuda::stream_ref stream) {
    using cuda::mr::device_accessible, cuda::mr::host_accessible;
    using pinlane::mr::pinned_resource, pinlane::mr::scratch_resource;
    return resource<pinned_resource, host_accessible, device_accessible>(pinlane::pinned_pool(),
                                                                         stream) &&
           resource<scratch_resource, device_accessible>(pinlane::scratch_pool(), stream);
}
