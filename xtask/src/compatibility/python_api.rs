//! The Python package's public names and signatures, as `python_api.py` finds them in the wheel.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{paths, wheel};

pub fn current() -> Result<BTreeSet<String>> {
    let script = paths::source("xtask/src/compatibility/python_api.py");
    let listing = Command::new(wheel::python_with_debug()?).arg(script).read()?;
    Ok(listing.lines().map(str::to_owned).collect())
}
