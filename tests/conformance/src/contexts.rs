//! Starting the driver, cards, and the lives of contexts.

use std::ffi::CStr;

use crate::raw::*;
use crate::streams::context_event;

fn primary_is_active() -> bool {
    get!(|out| cuDevicePrimaryCtxGetState(0, &mut 0, out)) != 0
}

fn context_id(context: sys::CUcontext) -> u64 {
    get!(|out| cuCtxGetId(context, out))
}

#[test]
fn only_the_version_and_error_names_are_known_before_init() {
    isolated(|| {
        assert!(get!(|out| cuDriverGetVersion(out)) >= 12000);
        let name = get!(|out| cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, out));
        // SAFETY: the driver's names are static C strings.
        assert_eq!(unsafe { CStr::from_ptr(name) }, c"CUDA_ERROR_OUT_OF_MEMORY");
        assert_eq!(cu!(cuDeviceGetCount(&mut 0)), CUDA_ERROR_NOT_INITIALIZED);
    });
}

#[test]
fn a_card_describes_itself_without_a_context() {
    isolated(|| {
        use sys::CUdevice_attribute::*;
        let cards = card_count() as i32;
        assert_eq!(cu!(cuDeviceGet(&mut 0, cards)), CUDA_ERROR_INVALID_DEVICE);
        // pinlane passes a card's number where the driver asks for its handle.
        assert!((0..cards).all(|card| get!(|out| cuDeviceGet(out, card)) == card));
        assert!(get!(|out| cuDeviceTotalMem_v2(out, 0)) >= GIB);
        assert_eq!(device_attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING), 1);
        assert_eq!(
            device_attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
            1
        );

        let mut bus_id = [0u8; 32];
        ok!(cuDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), 32, 0));
        let bus_id = CStr::from_bytes_until_nul(&bus_id).unwrap().to_str().unwrap();
        let bus = i32::from_str_radix(bus_id.split(':').nth(1).unwrap(), 16).unwrap();
        assert_eq!(bus, device_attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID));
        assert!(!primary_is_active());
    });
}

#[test]
fn a_primary_context_is_active_while_retained_and_is_not_made_current() {
    isolated(|| {
        ok!(cuInit(0));
        let first = get!(|out| cuDevicePrimaryCtxRetain(out, 0));
        assert_eq!(get!(|out| cuDevicePrimaryCtxRetain(out, 0)), first);
        assert!(current_context().is_null());
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        assert!(primary_is_active());
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        assert!(!primary_is_active());
    });
}

#[test]
fn each_thread_has_its_own_stack_of_contexts() {
    isolated(|| {
        let primary = bind(0);
        let own = OwnContext::new(0);
        assert_eq!(current_context(), own.handle());
        assert_eq!(context_id(null_mut()), context_id(own.handle()));
        assert_ne!(context_id(primary), context_id(own.handle()));
        assert!(elsewhere(|| current_context().is_null()));

        ok!(cuCtxPushCurrent_v2(primary));
        assert_eq!(get!(|out| cuCtxPopCurrent_v2(out)), primary);
        drop(own);
        assert_eq!(current_context(), primary);
        assert_eq!(get!(|out| cuCtxGetDevice(out)), 0);
    });
}

#[test]
fn calls_that_imply_a_context_need_a_current_one() {
    on_card(|| {
        unbind();
        assert_eq!(cu!(cuCtxGetId(null_mut(), &mut 0)), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(cu!(cuStreamGetId(null_mut(), &mut 0)), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(cu!(cuMemHostAlloc(&mut null_mut(), MIB, 1)), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(cu!(cuMemAlloc_v2(&mut 0, MIB)), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(cu!(cuEventCreate(&mut null_mut(), 0)), CUDA_ERROR_INVALID_CONTEXT);
    });
}

#[test]
fn calls_that_name_a_handle_need_no_current_context() {
    isolated(|| {
        let context = bind(0);
        let (stream, event) = (Stream::new(), Event::new());
        let (device, host) = (DeviceBuffer::new(16), HostBuffer::filled(16, 5));
        let (raw_stream, raw_event) = (stream.handle(), event.handle());
        unbind();

        ok!(cuCtxGetId(context, &mut 0));
        ok!(cuStreamGetId(raw_stream, &mut 0));
        get!(|out| cuStreamIsCapturing(raw_stream, out));
        assert_eq!(get!(|out| cuStreamGetCtx(raw_stream, out)), context);
        ok!(cuMemcpyHtoDAsync_v2(device.address(), host.as_ptr().cast(), 16, raw_stream));
        ok!(cuCtxRecordEvent(context, raw_event));
        ok!(cuStreamWaitEvent(raw_stream, raw_event, 0));
        ok!(cuEventRecord(raw_event, raw_stream));
        ok!(cuEventSynchronize(raw_event));
        ok!(cuEventQuery(raw_event));
        assert!(is_pinned(host.as_ptr()));
        assert_eq!(device.read(), [5; 16]);
    });
}

#[test]
fn an_event_records_only_in_its_own_context_but_is_awaited_in_any() {
    on_card(|| {
        let (stream, event) = (Stream::new(), context_event());
        let _own = OwnContext::new(0);
        let foreign = Stream::new();
        ok!(cuEventRecord(event.handle(), stream.handle()));
        ok!(cuStreamWaitEvent(foreign.handle(), event.handle(), 0));
        assert_eq!(cu!(cuEventRecord(event.handle(), foreign.handle())), CUDA_ERROR_INVALID_HANDLE);
    });
}

#[test]
fn a_reset_keeps_the_handle_and_changes_the_ids() {
    isolated(|| {
        let context = bind(0);
        let before = (context_id(context), Stream::legacy().id());
        reset(0);
        assert!(!primary_is_active());
        assert_eq!(current_context(), context);
        assert_eq!(cu!(cuCtxGetId(context, &mut 0)), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        assert_eq!(cu!(cuCtxGetId(null_mut(), &mut 0)), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        assert_eq!(cu!(cuStreamGetId(null_mut(), &mut 0)), CUDA_ERROR_CONTEXT_IS_DESTROYED);

        assert_eq!(bind(0), context);
        assert_ne!(context_id(context), before.0);
        assert_ne!(Stream::legacy().id(), before.1);
    });
}

#[test]
fn a_reset_forgets_pinned_memory() {
    on_card(|| {
        let (allocated, registered) = (HostBuffer::filled(MIB, 0), Pages::anonymous());
        ok!(cuMemHostRegister_v2(registered.at(0), MIB, sys::CU_MEMHOSTREGISTER_PORTABLE));
        reset(0);
        bind(0);
        for start in [allocated.as_ptr().cast(), registered.at(0)] {
            assert_eq!(cu!(cuMemHostGetFlags(&mut 0, start)), CUDA_ERROR_INVALID_VALUE);
        }
        assert_eq!(peek(registered.address(0)), 1);
    });
}

#[test]
fn destroying_a_context_ends_its_registrations() {
    isolated(|| {
        let (own, pages) = (OwnContext::new(0), Pages::anonymous());
        ok!(cuMemHostRegister_v2(pages.at(0), 4096, sys::CU_MEMHOSTREGISTER_PORTABLE));
        assert_eq!(pointer(pages.address(0)).context, own.handle() as usize);
        drop(own);
        assert_eq!(pointer(pages.address(0)), UNKNOWN);
    });
}
