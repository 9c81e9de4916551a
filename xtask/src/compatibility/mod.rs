//! The released interfaces, as recorded in `tests/compatibility`.

pub mod c_api;
mod flags;
mod json;
mod python_api;
mod rust_api;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::{header, paths};

pub const FROZEN_HEADER: &str = "tests/compatibility/pinlane.h";

/// An interface as one fact to a line, written so that an addition changes no line.
pub struct Listing {
    pub promise: &'static str,
    file: &'static str,
    current: fn() -> Result<BTreeSet<String>>,
}

pub const LISTINGS: [Listing; 4] = [
    Listing {
        promise: "the Rust crates keep every released item",
        file: "tests/compatibility/rust-api.txt",
        current: rust_api::current,
    },
    Listing {
        promise: "the Python package keeps every released name and parameter",
        file: "tests/compatibility/python-api.txt",
        current: python_api::current,
    },
    Listing {
        promise: "the released flags, cargo features and CMake options are kept",
        file: "tests/compatibility/flags.txt",
        current: flags::current,
    },
    Listing {
        promise: "the released JSON fields are kept",
        file: "tests/compatibility/json.txt",
        current: json::current,
    },
];

impl Listing {
    pub fn is_kept(&self) -> Result<()> {
        let Self { file, current, .. } = self;
        let baseline = fs::read_to_string(paths::source(file))?;
        ensure!(!baseline.is_empty(), "{file} is empty");
        let lost = lost(&baseline, &current()?);
        ensure!(lost.is_empty(), "removed or changed since {file}:\n{}", lost.join("\n"));
        Ok(())
    }
}

/// The lines of `baseline` that `current` lacks.
fn lost<'a>(baseline: &'a str, current: &BTreeSet<String>) -> Vec<&'a str> {
    baseline.lines().filter(|&line| !current.contains(line)).collect()
}

/// Makes today's interfaces the ones that later versions must keep.
pub fn record() -> Result<()> {
    header::check()?;
    paths::copy(&paths::source(header::HEADER), &paths::source(FROZEN_HEADER))?;
    for Listing { file, current, .. } in LISTINGS {
        let lines: String = current()?.into_iter().map(|line| line + "\n").collect();
        fs::write(paths::source(file), lines)?;
    }
    Ok(())
}
