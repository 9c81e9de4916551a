//! cudarc's safe interface runs unchanged.

use pinlane_testkit::cudarc::driver::CudaContext;
use pinlane_testkit::isolated;

#[test]
fn data_goes_up_across_two_streams_and_down() {
    isolated(|| {
        let context = CudaContext::new(0).unwrap();
        assert!(!context.name().unwrap().is_empty());
        let (first, second) = (context.default_stream(), context.new_stream().unwrap());
        let values: Vec<u32> = (0..1000).collect();

        let source = first.clone_htod(&values).unwrap();
        let mut copy = second.alloc_zeros::<u32>(1001).unwrap();
        second.wait(&first.record_event(None).unwrap()).unwrap();
        second.memcpy_dtod(&source, &mut copy.slice_mut(..1000)).unwrap();
        assert_eq!(second.clone_dtoh(&copy).unwrap(), [values, vec![0]].concat());

        drop((source, copy));
        context.synchronize().unwrap();
        context.check_err().unwrap();
    });
}

#[test]
fn pinned_slices_work_in_a_context_of_the_programs_own() {
    isolated(|| {
        let context = CudaContext::new_non_primary(0, 0).unwrap();
        let stream = context.new_stream().unwrap();
        // SAFETY: the download fills it before it is read.
        let mut pinned = unsafe { context.alloc_pinned::<u8>(64) }.unwrap();
        stream.memcpy_dtoh(&stream.clone_htod(&[5; 64]).unwrap(), &mut pinned).unwrap();
        assert_eq!(pinned.as_slice().unwrap(), [5; 64]);
    });
}
