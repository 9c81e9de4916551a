//! Pinning the program's own memory.

use sys::CU_MEMHOSTREGISTER_READ_ONLY as READ_ONLY;

use crate::raw::*;

#[test]
fn registration_goes_by_bytes_not_pages() {
    on_card(|| {
        let pages = Pages::anonymous();
        let register = |offset| cu!(cuMemHostRegister_v2(pages.at(offset), 100, 0));
        assert_eq!([0, 200].map(register), [CUDA_SUCCESS; 2]);
        assert_eq!([0, 50, 150].map(register), [CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED; 3]);

        let found = pointer(pages.address(250));
        assert_eq!(
            (found.memory_type, found.start, found.len),
            (HOST, pages.at(200) as usize, 100)
        );
        assert_eq!(pointer(pages.address(2000)), UNKNOWN);
    });
}

#[test]
fn a_registrations_address_on_the_card_leads_back_to_the_hosts() {
    on_card(|| {
        let pages = Pages::anonymous();
        ok!(cuMemHostRegister_v2(pages.at(20), 80, sys::CU_MEMHOSTREGISTER_DEVICEMAP));
        let on_card = get!(|out| cuMemHostGetDevicePointer_v2(out, pages.at(20), 0));
        assert_eq!(host_address(on_card), pages.address(20));
    });
}

#[test]
fn empty_ranges_and_the_drivers_own_memory_are_refused() {
    on_card(|| {
        let (pages, host) = (Pages::anonymous(), HostBuffer::filled(MIB, 0));
        for (start, len) in [(pages.at(0), 0), (host.as_ptr().cast(), MIB)] {
            assert_eq!(cu!(cuMemHostRegister_v2(start, len, 0)), CUDA_ERROR_INVALID_VALUE);
        }
    });
}

#[test]
fn only_its_first_byte_ends_a_registration_and_the_next_has_a_new_id() {
    on_card(|| {
        let pages = Pages::anonymous();
        ok!(cuMemHostRegister_v2(pages.at(0), 100, 0));
        let id = pointer(pages.address(0)).id;
        assert_eq!(cu!(cuMemHostUnregister(pages.at(10))), CUDA_ERROR_INVALID_VALUE);
        ok!(cuMemHostUnregister(pages.at(0)));
        assert_eq!(cu!(cuMemHostUnregister(pages.at(0))), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);

        ok!(cuMemHostRegister_v2(pages.at(0), 100, 0));
        assert_ne!(pointer(pages.address(0)).id, id);
    });
}

#[test]
fn a_copy_may_run_into_a_registration_but_not_out_of_one() {
    on_card(|| {
        let (stream, device, pages) =
            (Stream::new(), DeviceBuffer::new(2 * MIB), Pages::anonymous());
        let upload_from = |offset| {
            let (to, from) = (device.address(), pages.at(offset));
            let status = cu!(cuMemcpyHtoDAsync_v2(to, from, 2 * MIB, stream.handle()));
            stream.synchronize();
            status
        };
        ok!(cuMemHostRegister_v2(pages.at(2 * MIB), 2 * MIB, 0));
        assert_eq!(upload_from(MIB), CUDA_SUCCESS);
        assert_eq!(upload_from(2 * MIB), CUDA_SUCCESS);
        assert_eq!(upload_from(3 * MIB), CUDA_ERROR_INVALID_VALUE);
        ok!(cuMemHostRegister_v2(pages.at(4 * MIB), 2 * MIB, 0));
        assert_eq!(upload_from(3 * MIB), CUDA_ERROR_INVALID_VALUE);
    });
}

#[test]
fn an_upload_from_registered_memory_reads_it_when_it_runs() {
    on_card(|| {
        let (stream, device, pages) = (Stream::new(), DeviceBuffer::new(80), Pages::anonymous());
        ok!(cuMemHostRegister_v2(pages.at(20), 80, 0));
        let gate = Gate::stall(&stream);
        ok!(cuMemcpyHtoDAsync_v2(device.address(), pages.at(20), 80, stream.handle()));
        fill(pages.address(20), 2, 80);
        gate.open();
        stream.synchronize();
        assert_eq!(device.read(), [2; 80]);
    });
}

#[test]
fn a_shared_file_mapping_registers_only_as_read_only() {
    on_card(|| {
        for writable in [false, true] {
            let (pages, device) =
                (Pages::of_a_file(writable, libc::MAP_SHARED), DeviceBuffer::new(8));
            let register = |flags| cu!(cuMemHostRegister_v2(pages.at(0), Pages::LEN, flags));
            assert_eq!(register(0), CUDA_ERROR_INVALID_VALUE);
            assert_eq!(register(READ_ONLY), CUDA_SUCCESS);
            assert_eq!(access_flags(pages.address(8)), 1);
            ok!(cuMemcpyHtoD_v2(device.address(), pages.at(0), 8));
            assert_eq!(device.read(), [1; 8]);
            ok!(cuMemHostUnregister(pages.at(0)));
        }
    });
}
