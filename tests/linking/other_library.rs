//! Somebody else's Rust static library, with a standard library of its own.

/// Panics and recovers, so that it needs the unwinding code that two libraries could clash over.
#[unsafe(no_mangle)]
pub extern "C" fn other_library_recovers() -> bool {
    std::panic::catch_unwind(|| panic!("expected")).is_err()
}
