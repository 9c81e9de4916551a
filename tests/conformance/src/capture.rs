//! Graph capture, and which calls ruin one.

use sys::CUstreamCaptureMode::{self, *};
use sys::CUstreamCaptureStatus::*;

use crate::raw::*;

type Outcome = (sys::CUresult, Option<sys::CUresult>);

const HARMLESS: Outcome = (CUDA_SUCCESS, None);
const RUINOUS: Outcome =
    (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, Some(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));

const GLOBAL: CUstreamCaptureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: CUstreamCaptureMode = CU_STREAM_CAPTURE_MODE_RELAXED;

/// What `call` returns on another thread in `mode` during a capture, and the capture's error.
fn beside(
    stream: &Stream,
    capture_mode: CUstreamCaptureMode,
    mut mode: CUstreamCaptureMode,
    call: impl FnOnce() -> sys::CUresult + Send,
) -> Outcome {
    let context = current_context() as usize;
    let capture = stream.begin_capture_in(capture_mode);
    stream.launch(|| {});
    let status = elsewhere(|| {
        ok!(cuCtxSetCurrent(context as sys::CUcontext));
        ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
        assert_eq!(mode, GLOBAL);
        call()
    });
    (status, capture.end().err())
}

#[test]
fn captured_work_runs_only_when_launched_and_reads_memory_then() {
    on_card(|| {
        let (stream, device) = (Stream::new(), DeviceBuffer::new(8));
        let mut host = HostBuffer::filled(4, 1);
        let capture = stream.begin_capture();
        assert_eq!(
            get!(|out| cuStreamIsCapturing(stream.handle(), out)),
            CU_STREAM_CAPTURE_STATUS_ACTIVE
        );
        ok!(cuMemsetD8Async(device.address(), 9, 8, stream.handle()));
        ok!(cuMemcpyHtoDAsync_v2(device.address(), host.as_ptr().cast(), 4, stream.handle()));
        let graph = capture.end().unwrap();
        stream.synchronize();
        assert_eq!(device.read(), [0; 8]);

        for value in [2, 3] {
            host.fill(value);
            // SAFETY: both buffers outlive the launch.
            unsafe { graph.launch(&stream) };
            stream.synchronize();
            assert_eq!(device.read(), [[value; 4], [9; 4]].concat());
        }
    });
}

#[test]
fn a_stream_joins_a_capture_through_an_event() {
    on_card(|| {
        let (origin, branch, device) = (Stream::new(), Stream::new(), DeviceBuffer::new(4));
        let status = || get!(|out| cuStreamIsCapturing(branch.handle(), out));
        let capture = origin.begin_capture();
        let fork = origin.record();
        branch.wait(&fork);
        assert_eq!(status(), CU_STREAM_CAPTURE_STATUS_ACTIVE);
        ok!(cuMemsetD8Async(device.address(), 9, 4, branch.handle()));
        let join = branch.record();
        origin.wait(&join);
        let graph = capture.end().unwrap();
        assert_eq!(status(), CU_STREAM_CAPTURE_STATUS_NONE);

        // SAFETY: the buffer outlives the launch.
        unsafe { graph.launch(&origin) };
        origin.synchronize();
        assert_eq!(device.read(), [9; 4]);
    });
}

#[test]
fn allocating_and_polling_ruin_another_threads_global_capture_unless_relaxed() {
    on_card(|| {
        let (stream, event, pages) = (Stream::new(), Stream::new().record(), Pages::anonymous());
        event.synchronize();
        let calls: [(&str, &(dyn Fn() -> sys::CUresult + Sync)); 4] = [
            ("cuMemHostAlloc", &|| cu!(cuMemHostAlloc(&mut null_mut(), MIB, 0))),
            ("cuMemHostRegister", &|| cu!(cuMemHostRegister_v2(pages.at(0), MIB, 0))),
            ("cuMemAlloc", &|| cu!(cuMemAlloc_v2(&mut 0, MIB))),
            ("cuEventQuery", &|| cu!(cuEventQuery(event.handle()))),
        ];
        for (name, call) in calls {
            assert_eq!(beside(&stream, GLOBAL, GLOBAL, call), RUINOUS, "{name}");
            assert_eq!(beside(&stream, GLOBAL, RELAXED, call), HARMLESS, "{name}");
        }
    });
}

#[test]
fn a_thread_local_capture_ignores_other_threads() {
    on_card(|| {
        let (mode, alloc) = (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, || cu!(cuMemAlloc_v2(&mut 0, 8)));
        assert_eq!(beside(&Stream::new(), mode, GLOBAL, alloc), HARMLESS);
    });
}

#[test]
fn a_relaxed_thread_may_unpin_and_wait_for_other_streams() {
    on_card(|| {
        let (stream, other, pages) = (Stream::new(), Stream::new(), Pages::anonymous());
        let (event, host) = (other.record(), get!(|out| cuMemHostAlloc(out, MIB, 0)) as usize);
        ok!(cuMemHostRegister_v2(pages.at(0), MIB, 0));
        let calls: [(&str, &(dyn Fn() -> sys::CUresult + Sync)); 4] = [
            ("cuMemFreeHost", &|| cu!(cuMemFreeHost(host as _))),
            ("cuMemHostUnregister", &|| cu!(cuMemHostUnregister(pages.at(0)))),
            ("cuEventSynchronize", &|| cu!(cuEventSynchronize(event.handle()))),
            ("cuStreamSynchronize", &|| cu!(cuStreamSynchronize(other.handle()))),
        ];
        for (name, call) in calls {
            assert_eq!(beside(&stream, GLOBAL, RELAXED, call), HARMLESS, "{name}");
        }
    });
}

#[test]
fn fencing_a_context_ruins_its_captures_in_every_mode() {
    on_card(|| {
        let (stream, event) = (Stream::new(), Event::new());
        let record = || cu!(cuCtxRecordEvent(current_context(), event.handle()));
        for mode in [GLOBAL, RELAXED] {
            assert_eq!(beside(&stream, mode, RELAXED, record), RUINOUS);
            assert_eq!(beside(&stream, mode, RELAXED, || cu!(cuCtxSynchronize())), RUINOUS);
        }
    });
}

#[test]
fn asking_for_a_capturing_streams_id_ruins_the_capture() {
    on_card(|| {
        let stream = Stream::new();
        let ask = || cu!(cuStreamGetId(stream.handle(), &mut 0));
        assert_eq!(beside(&stream, GLOBAL, RELAXED, ask), RUINOUS);
    });
}

#[test]
fn asking_for_its_context_or_another_streams_id_does_not() {
    on_card(|| {
        let (stream, other) = (Stream::new(), Stream::new());
        let context = || cu!(cuStreamGetCtx(stream.handle(), &mut null_mut()));
        assert_eq!(beside(&stream, GLOBAL, GLOBAL, context), HARMLESS);
        for handle in [other.handle() as usize, 0] {
            let id = || cu!(cuStreamGetId(handle as sys::CUstream, &mut 0));
            assert_eq!(beside(&stream, GLOBAL, GLOBAL, id), HARMLESS);
        }
    });
}

#[test]
fn a_ruined_capture_shows_in_its_streams_answers() {
    on_card(|| {
        let stream = Stream::new();
        let capture = stream.begin_capture();
        assert_eq!(cu!(cuStreamQuery(stream.handle())), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(
            get!(|out| cuStreamIsCapturing(stream.handle(), out)),
            CU_STREAM_CAPTURE_STATUS_INVALIDATED
        );
        assert_eq!(
            cu!(cuStreamGetCtx(stream.handle(), &mut null_mut())),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        );
        assert_eq!(capture.end().err(), RUINOUS.1);
        stream.synchronize();
    });
}

#[test]
fn the_legacy_stream_is_out_of_bounds_while_a_blocking_stream_captures() {
    on_card(|| {
        const IMPLICIT: sys::CUresult = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        let (stream, event) = (Stream::blocking(), Event::new());
        let status = || cu!(cuStreamIsCapturing(null_mut(), &mut CU_STREAM_CAPTURE_STATUS_NONE));
        assert_eq!(beside(&stream, GLOBAL, RELAXED, status), (IMPLICIT, None));
        let record = || cu!(cuEventRecord(event.handle(), null_mut()));
        assert_eq!(beside(&stream, GLOBAL, RELAXED, record), (IMPLICIT, RUINOUS.1));
        let id = || cu!(cuStreamGetId(null_mut(), &mut 0));
        assert_eq!(beside(&stream, GLOBAL, RELAXED, id).0, IMPLICIT);
    });
}

#[test]
fn an_event_recorded_in_a_capture_cannot_be_polled() {
    on_card(|| {
        let stream = Stream::new();
        let capture = stream.begin_capture_in(RELAXED);
        let event = stream.record();
        assert_eq!(cu!(cuEventQuery(event.handle())), CUDA_ERROR_CAPTURED_EVENT);
        assert_eq!(capture.end().err(), RUINOUS.1);
    });
}

#[test]
fn a_capture_cannot_wait_for_work_outside_it() {
    on_card(|| {
        let (stream, other) = (Stream::new(), Stream::new());
        let _gate = Gate::stall(&other);
        let event = other.record();
        let wait = || cu!(cuStreamWaitEvent(stream.handle(), event.handle(), 0));
        let outcome = beside(&stream, GLOBAL, RELAXED, wait);
        assert_eq!(outcome, (CUDA_ERROR_STREAM_CAPTURE_ISOLATION, RUINOUS.1));
    });
}
