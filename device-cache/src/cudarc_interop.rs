//! Tables in cudarc's copies and launches.

use std::sync::Arc;

use cudarc::driver::{CudaStream, DevicePtr, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop};

use crate::Table;

/// A [`Table`] as the source of a cudarc copy.
#[derive(Debug)]
pub struct TableView<'a, T> {
    table: &'a Table<T>,
    stream: &'a Arc<CudaStream>,
}

impl<T> Table<T> {
    /// The table as a copy source. cudarc learns a source's context from a stream, so name any
    /// stream on the table's card.
    ///
    /// ```
    /// # use pinlane_device_cache::TableCache;
    /// let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// let table = TableCache::global()?.table_from_content(&[1u32, 2, 3])?;
    /// assert_eq!(stream.clone_dtoh(&table.view(&stream))?, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn view<'a>(&'a self, stream: &'a Arc<CudaStream>) -> TableView<'a, T> {
        TableView { table: self, stream }
    }
}

impl<T> DeviceSlice<T> for TableView<'_, T> {
    fn len(&self) -> usize {
        self.table.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> DevicePtr<T> for TableView<'_, T> {
    // Nothing to wait for or record: the table is complete, and dropping it fences every stream.
    fn device_ptr<'a>(&'a self, _: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        (self.table.address(), SyncOnDrop::Record(None))
    }
}

// SAFETY: the argument is the table's device pointer, read from memory that outlives the launch.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Table<T>> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, table: &'b Table<T>) -> &mut Self {
        self.arg(&table.hold.address)
    }
}
