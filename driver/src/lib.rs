//! The CUDA driver layer under pinlane.
