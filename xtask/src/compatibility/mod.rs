//! The released interfaces, as recorded in `tests/compatibility`.

pub mod c_api;
pub mod rust_api;

use std::fs;

use anyhow::Result;

use crate::{header, paths};

pub const FROZEN_HEADER: &str = "tests/compatibility/pinlane.h";
pub const RUST_BASELINE: &str = "tests/compatibility/rust-api.txt";

/// Makes today's interfaces the ones that later versions must keep.
pub fn record() -> Result<()> {
    header::check()?;
    paths::copy(&paths::source(header::HEADER), &paths::source(FROZEN_HEADER))?;
    let lines: String = rust_api::current()?.into_iter().map(|line| line + "\n").collect();
    Ok(fs::write(paths::source(RUST_BASELINE), lines)?)
}
