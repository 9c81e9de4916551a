//! When a copy reads its source, and when its call returns.

use crate::raw::*;

#[test]
fn a_pinned_upload_reads_its_source_when_it_runs() {
    on_card(|| {
        let (stream, device) = (Stream::new(), DeviceBuffer::new(4096));
        let mut host = HostBuffer::filled(4096, 0xAA);
        let gate = Gate::stall(&stream);
        ok!(cuMemcpyHtoDAsync_v2(device.address(), host.as_ptr().cast(), 4096, stream.handle()));
        host.fill(0xBB);
        gate.open();
        stream.synchronize();
        assert_eq!(device.read(), [0xBB; 4096]);
    });
}

#[test]
fn a_pinned_download_writes_when_it_runs() {
    on_card(|| {
        let (stream, device) = (Stream::new(), DeviceBuffer::filled(4096, 7));
        let host = HostBuffer::filled(4096, 0);
        let gate = Gate::stall(&stream);
        ok!(cuMemcpyDtoHAsync_v2(host.as_ptr().cast(), device.address(), 4096, stream.handle()));
        assert_eq!(host.read(), [0; 4096]);
        gate.open();
        stream.synchronize();
        assert_eq!(host.read(), [7; 4096]);
    });
}

#[test]
fn a_small_pageable_upload_takes_its_source_and_returns_at_once() {
    on_card(|| {
        let (stream, device, pages) = (Stream::new(), DeviceBuffer::new(MIB), Pages::anonymous());
        let gate = Gate::stall(&stream);
        ok!(cuMemcpyHtoDAsync_v2(device.address(), pages.at(0), MIB, stream.handle()));
        fill(pages.address(0), 2, MIB);
        gate.open();
        stream.synchronize();
        assert!(device.read() == vec![1; MIB]);
    });
}

#[test]
fn a_large_pageable_upload_waits_for_its_stream() {
    on_card(|| {
        let (stream, pages, len) = (Stream::new(), Pages::anonymous(), Pages::LEN);
        let device = DeviceBuffer::new(len);
        assert_waits_for(&stream, || {
            ok!(cuMemcpyHtoDAsync_v2(device.address(), pages.at(0), len, stream.handle()));
        });
        fill(pages.address(0), 2, len);
        stream.synchronize();
        assert!(device.read() == vec![1; len]);
    });
}

#[test]
fn a_pageable_download_has_finished_when_it_returns() {
    on_card(|| {
        let (stream, device, pages) = (Stream::new(), DeviceBuffer::new(64), Pages::anonymous());
        assert_waits_for(&stream, || {
            ok!(cuMemcpyDtoHAsync_v2(pages.at(0), device.address(), 64, stream.handle()));
        });
        assert_eq!([63, 64].map(|offset| peek(pages.address(offset))), [0, 1]);
    });
}

#[test]
fn a_synchronous_copy_with_the_host_waits_for_blocking_streams() {
    on_card(|| {
        let (stream, device) = (Stream::blocking(), DeviceBuffer::new(64));
        let mut host = HostBuffer::filled(64, 3);
        let start = host.as_ptr().cast();
        assert_waits_for(&stream, || ok!(cuMemcpyHtoD_v2(device.address(), start, 64)));
        host.fill(0);
        assert_waits_for(&stream, || ok!(cuMemcpyDtoH_v2(start, device.address(), 64)));
        assert_eq!(host.read(), [3; 64]);
    });
}

#[test]
fn synchronous_fills_and_copies_on_the_card_return_before_they_run() {
    on_card(|| {
        let (from, to) = (DeviceBuffer::new(8), DeviceBuffer::new(8));
        let gate = Gate::stall(&Stream::legacy());
        ok!(cuMemsetD32_v2(from.address(), 0x0202_0202, 2));
        ok!(cuMemsetD8_v2(from.address() + 1, 5, 2));
        ok!(cuMemcpyDtoD_v2(to.address(), from.address(), 7));
        gate.open();
        assert_eq!(to.read(), [2, 5, 5, 2, 2, 2, 2, 0]);
    });
}

#[test]
fn the_generic_copy_finds_its_direction() {
    on_card(|| {
        let (stream, device) = (Stream::new(), DeviceBuffer::new(16));
        let (from, to) = (HostBuffer::filled(8, 4), HostBuffer::filled(8, 0));
        let stops = [from.as_ptr() as u64, device.address(), device.address() + 8];
        for leg in stops.windows(2) {
            ok!(cuMemcpyAsync(leg[1], leg[0], 8, stream.handle()));
        }
        stream.synchronize();
        ok!(cuMemcpy(to.as_ptr() as u64, stops[2], 8));
        assert_eq!(to.read(), [4; 8]);
    });
}

#[test]
fn a_copy_past_the_end_of_an_allocation_is_refused() {
    on_card(|| {
        let (device, pages) = (DeviceBuffer::new(2 * MIB), Pages::anonymous());
        let status = cu!(cuMemcpyHtoD_v2(device.address() + 1, pages.at(0), 2 * MIB));
        assert_eq!(status, CUDA_ERROR_INVALID_VALUE);
    });
}
