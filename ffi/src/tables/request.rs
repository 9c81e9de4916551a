//! The three ways to ask for a table.

use std::ffi::c_void;

use pinlane_device_cache::{self as tables, ErrorKind, TableKey};

use super::cache::{or_global, pinlane_table_cache};
use super::handle::{hand_out, pinlane_table};
use crate::args::{self, Out};
use crate::barrier::barrier;
use crate::cuda::CUstream_st;
use crate::status::{PINLANE_OK, Result, pinlane_status};

/// Your own name for a table. The size and the CUDA context also tell tables apart.
#[repr(C)]
pub struct pinlane_table_key {
    /// Text or any other bytes, such as the parameters that the table is made from. It is copied.
    pub name: *const c_void,
    /// The length of `name`.
    pub name_bytes: usize,
    /// Change it whenever the contents change.
    pub version: u64,
    /// Any number that stands for the type of the elements; 0 will do where a name has one type.
    pub element_type: u64,
}

/// Fills `bytes` of zeroed host memory, aligned to 256, and returns PINLANE_OK if it could.
pub type pinlane_table_host_builder_fn = Option<
    unsafe extern "C" fn(user: *mut c_void, data: *mut c_void, bytes: usize) -> pinlane_status,
>;

/// Queues work on `stream` that fills `bytes` of zeroed device memory, and returns PINLANE_OK if it
/// could. Work queued anywhere else must have ended when it returns.
pub type pinlane_table_device_builder_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        data: *mut c_void,
        bytes: usize,
        stream: *mut CUstream_st,
    ) -> pinlane_status,
>;

/// Takes a reference to a source's `owner`, writes what stands for it to `reference`, and returns
/// PINLANE_OK if it could.
pub type pinlane_table_source_retain_fn =
    Option<unsafe extern "C" fn(owner: *mut c_void, reference: *mut *mut c_void) -> pinlane_status>;

/// Gives such a reference up, on whichever thread ends the table.
pub type pinlane_table_source_release_fn = Option<unsafe extern "C" fn(reference: *mut c_void)>;

#[inline]
unsafe fn key_of<'a>(key: *const pinlane_table_key) -> Result<TableKey<'a>> {
    // SAFETY: the caller passes NULL or a key whose name has that many bytes.
    unsafe {
        let key = args::reference(key, "key")?;
        let name = args::slice(key.name.cast::<u8>(), key.name_bytes, "key->name")?;
        Ok(TableKey::new(name, key.version).with_foreign_type(key.element_type))
    }
}

fn outcome(callback: &str, status: pinlane_status) -> tables::Result<()> {
    if status == PINLANE_OK {
        return Ok(());
    }
    let message = format!("the table's `{callback}` callback failed with status {status}");
    Err(tables::Error::new(ErrorKind::Callback, message))
}

/// One device copy per distinct content, in the calling thread's context. On return any stream may
/// read it and `data` may be changed. Every call hashes all of `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_table_from_content(
    cache: *mut pinlane_table_cache,
    data: *const c_void,
    bytes: usize,
    out: *mut *mut pinlane_table,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (cache, data, out) = unsafe {
            (or_global(cache)?, args::slice(data.cast(), bytes, "data")?, Out::new(out, "out")?)
        };
        out.write(hand_out(cache.table_from_content(data)?));
        Ok(())
    })
}

/// The table that `key` names. If it is absent and not empty, `build` fills it on the host.
///
/// Threads that ask meanwhile wait for that one build. If it fails, its caller gets
/// PINLANE_ERROR_CALLBACK and one of the others builds. A builder may ask for other tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_table_from_key(
    cache: *mut pinlane_table_cache,
    key: *const pinlane_table_key,
    bytes: usize,
    build: pinlane_table_host_builder_fn,
    user: *mut c_void,
    out: *mut *mut pinlane_table,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (cache, key, out) = unsafe { (or_global(cache)?, key_of(key)?, Out::new(out, "out")?) };
        let build = build.ok_or_else(|| args::null("build"))?;
        out.write(hand_out(cache.table_from_key(key, bytes, |data: &mut [u8]| {
            // SAFETY: the caller's function gets the caller's pointer, and `bytes` to write.
            outcome("build", unsafe { build(user, data.as_mut_ptr().cast(), bytes) })
        })?));
        Ok(())
    })
}

/// As pinlane_table_from_key, with a builder that fills the table on the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_table_from_key_on_device(
    cache: *mut pinlane_table_cache,
    key: *const pinlane_table_key,
    bytes: usize,
    build: pinlane_table_device_builder_fn,
    user: *mut c_void,
    out: *mut *mut pinlane_table,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (cache, key, out) = unsafe { (or_global(cache)?, key_of(key)?, Out::new(out, "out")?) };
        let build = build.ok_or_else(|| args::null("build"))?;
        out.write(hand_out(cache.table_from_key_on_device(key, bytes, |blank| {
            let (data, stream) = (blank.address() as *mut c_void, blank.stream().handle().cast());
            // SAFETY: the caller's function gets the caller's pointer, and `bytes` to write.
            outcome("build", unsafe { build(user, data, bytes, stream) })
        })?));
        Ok(())
    })
}

/// A reference to a source's owner.
struct Reference(*mut c_void, unsafe extern "C" fn(*mut c_void));

// SAFETY: the header says that any thread may give the reference up.
unsafe impl Send for Reference {}

impl Drop for Reference {
    fn drop(&mut self) {
        // SAFETY: the caller's function gets what the caller's `retain` made, once.
        unsafe { (self.1)(self.0) }
    }
}

/// The copy of a shared immutable source, found by its address without hashing. A new table calls
/// `retain` once, and `release` when it ends. In between, `data` must neither move nor change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pinlane_table_from_source(
    cache: *mut pinlane_table_cache,
    data: *const c_void,
    bytes: usize,
    retain: pinlane_table_source_retain_fn,
    release: pinlane_table_source_release_fn,
    owner: *mut c_void,
    out: *mut *mut pinlane_table,
) -> pinlane_status {
    barrier(|| {
        // SAFETY: the caller passes NULL or valid pointers.
        let (cache, data, out) = unsafe {
            (or_global(cache)?, args::slice(data.cast(), bytes, "data")?, Out::new(out, "out")?)
        };
        let retain = retain.ok_or_else(|| args::null("retain"))?;
        let release = release.ok_or_else(|| args::null("release"))?;
        out.write(hand_out(cache.table_from_kept_source(data, || {
            let mut reference = std::ptr::null_mut();
            // SAFETY: the caller's function gets the caller's pointer, and a live local.
            outcome("retain", unsafe { retain(owner, &mut reference) })?;
            Ok(Box::new(Reference(reference, release)))
        })?));
        Ok(())
    })
}
