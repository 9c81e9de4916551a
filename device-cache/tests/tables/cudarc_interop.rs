//! Tables in cudarc's copies and launches.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

use crate::{wait_until_empty, with_cache};

#[test]
fn a_table_is_a_copy_source_and_may_be_released_on_cudarcs_stream() {
    with_cache(|cache| {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let table = cache.table_from_content(&[1.5f32, 2.5]).unwrap();
        let mut copy = stream.alloc_zeros::<f32>(2).unwrap();
        stream.memcpy_dtod(&table.view(&stream), &mut copy).unwrap();
        assert_eq!(stream.clone_dtoh(&table.view(&stream)).unwrap(), [1.5, 2.5]);
        // SAFETY: only this stream has read the table.
        unsafe { table.release_async(&stream) }.unwrap();
        assert_eq!(stream.clone_dtoh(&copy).unwrap(), [1.5, 2.5]);
        wait_until_empty(cache);
    });
}

/// `*to = from[1]`
const SECOND_ELEMENT: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry second(.param .u64 from, .param .u64 to) {
    .reg .u64 %address;
    .reg .u32 %value;
    ld.param.u64 %address, [from];
    ld.u32 %value, [%address+4];
    ld.param.u64 %address, [to];
    st.u32 [%address], %value;
    ret;
}";

#[test]
#[ignore = "needs a GPU"]
fn a_table_is_a_kernel_argument() {
    with_cache(|cache| {
        let context = CudaContext::new(0).unwrap();
        let module = context.load_module(cudarc::nvrtc::Ptx::from_src(SECOND_ELEMENT)).unwrap();
        let (stream, kernel) =
            (context.new_stream().unwrap(), module.load_function("second").unwrap());
        let table = cache.table_from_content(&[10u32, 20, 30]).unwrap();
        let mut out = stream.alloc_zeros::<u32>(1).unwrap();
        let mut launch = stream.launch_builder(&kernel);
        // SAFETY: the kernel takes these two pointers, and stays within both.
        unsafe { launch.arg(&table).arg(&mut out).launch(LaunchConfig::for_num_elems(1)) }.unwrap();
        drop(table);
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [20]);
    });
}
