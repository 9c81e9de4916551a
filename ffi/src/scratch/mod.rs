//! The scratch pool: temporary device buffers in stream order.

mod buffer;
mod pool;
mod stats;
