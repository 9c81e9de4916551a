//! Buffers in cudarc's copies and launches.

use std::time::Duration;

use pinlane_scratch_pool::ScratchPool;
use pinlane_testkit::cudarc::driver::{CudaContext, CudaStream};
use pinlane_testkit::{self as kit, Gate, isolated};

fn stall_briefly(stream: &CudaStream) {
    // SAFETY: the stream outlives this call.
    let stream = unsafe { kit::Stream::borrowed(stream.cu_stream()) };
    drop(Gate::stall(&stream).open_after(Duration::from_millis(30)));
}

#[test]
fn a_buffer_is_a_copy_operand_on_its_own_stream() {
    isolated(|| {
        let (pool, stream) =
            (ScratchPool::default(), CudaContext::new(0).unwrap().default_stream());
        let [mut from, mut to] = pool.on(&stream).alloc_many_zeroed::<f32, 2>(3).unwrap();
        stream.memcpy_htod(&[1.0, 2.0], &mut from).unwrap();
        stream.memcpy_dtod(&from, &mut to).unwrap();
        assert_eq!(stream.clone_dtoh(&to).unwrap(), [1.0, 2.0, 0.0]);
    });
}

#[test]
fn copies_on_another_stream_are_ordered_against_the_buffers_own_and_its_reuse() {
    for tracks_events in [true, false] {
        isolated(|| {
            let (pool, context) = (ScratchPool::default(), CudaContext::new(0).unwrap());
            let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
            if !tracks_events {
                // SAFETY: `seen` is used on one stream only.
                unsafe { context.disable_event_tracking() };
            }
            let mut seen = other.alloc_zeros::<u32>(2).unwrap();
            let mut buffer = pool.on(own.clone()).alloc_zeroed::<u32>(2).unwrap();

            stall_briefly(&own);
            own.memcpy_htod(&[1, 2], &mut buffer).unwrap();
            assert_eq!(other.clone_dtoh(&buffer).unwrap(), [1, 2]);

            stall_briefly(&other);
            other.memcpy_htod(&[3, 4], &mut buffer).unwrap();
            assert_eq!(own.clone_dtoh(&buffer).unwrap(), [3, 4]);

            stall_briefly(&other);
            other.memcpy_dtod(&buffer, &mut seen).unwrap();
            let address = buffer.address();
            drop(buffer);
            assert_eq!(pool.on(&own).alloc_zeroed::<u32>(2).unwrap().address(), address);
            assert_eq!(other.clone_dtoh(&seen).unwrap(), [3, 4]);
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_and_loans_are_kernel_arguments() {
    use pinlane_testkit::cudarc::driver::{LaunchConfig, PushKernelArg};
    use pinlane_testkit::cudarc::nvrtc::Ptx;

    /// `*to = *from + 1`
    const KERNEL: &str = ".version 7.0\n.target sm_70\n.address_size 64
        .visible .entry successor(.param .u64 to, .param .u64 from) {
            .reg .u64 %a, %b;
            .reg .u32 %v;
            ld.param.u64 %a, [to];
            ld.param.u64 %b, [from];
            ld.u32 %v, [%b];
            add.u32 %v, %v, 1;
            st.u32 [%a], %v;
            ret;
        }\n";

    isolated(|| {
        let (pool, context) = (ScratchPool::default(), CudaContext::new(0).unwrap());
        let module = context.load_module(Ptx::from_src(KERNEL)).unwrap();
        let kernel = module.load_function("successor").unwrap();
        let once = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
        let zero = pool.on(&own).alloc_zeroed::<u32>(1).unwrap();
        let mut count = pool.on(&own).alloc::<u32>(1).unwrap();
        // SAFETY: the kernel takes two pointers to one element each, and writes the first.
        let count = unsafe {
            own.launch_builder(&kernel).arg(&mut count).arg(&zero).launch(once).unwrap();
            let loan = count.lend_to(&other).unwrap();
            stall_briefly(&other);
            other.launch_builder(&kernel).arg(&loan).arg(&loan).launch(once).unwrap();
            drop(loan);
            count.assume_init()
        };
        assert_eq!(own.clone_dtoh(&count).unwrap(), [2]);
    });
}
