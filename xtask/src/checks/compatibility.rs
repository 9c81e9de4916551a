//! Programs written against the released interfaces keep working.

use std::fs;

use anyhow::{Result, ensure};

use super::{Tally, linking};
use crate::compatibility::{FROZEN_HEADER, RUST_BASELINE, c_api, rust_api};
use crate::compile::{self, SONAME};
use crate::process::Run;
use crate::{header, paths, sim};

pub fn all(tally: &mut Tally, _: &str) -> Result<()> {
    let frozen = fs::read_to_string(paths::source(FROZEN_HEADER))?;
    let current = fs::read_to_string(paths::source(header::HEADER))?;
    let comparison = paths::target_dir("compatibility")?.join("comparison.c");
    tally.record(
        "pinlane.h keeps every released function, constant and field",
        c_api::keeps(&frozen, &current, &comparison),
    );
    tally.record("the library exports every released function", exports_all_of(&frozen));
    tally.record("a program built against the released header runs", old_program_runs());
    tally.record("the crates keep every released item", rust_api_is_kept());
    Ok(())
}

fn exports_all_of(frozen: &str) -> Result<()> {
    let exported = linking::exports(&compile::library_dir()?.join(SONAME))?;
    let lost = &header::functions_in(frozen) - &exported;
    ensure!(lost.is_empty(), "not exported: {lost:?}");
    Ok(())
}

fn old_program_runs() -> Result<()> {
    let program = paths::target_dir("compatibility")?.join("program");
    let mut compiler = compile::c();
    compiler.arg(paths::source("tests/compatibility/program.c")).arg("-o").arg(&program);
    compile::link(&mut compiler, compile::library_dir()?)?.quietly()?;
    sim::command(program)?.quietly().map(drop)
}

fn rust_api_is_kept() -> Result<()> {
    let baseline = fs::read_to_string(paths::source(RUST_BASELINE))?;
    ensure!(!baseline.is_empty(), "{RUST_BASELINE} is empty");
    let lost = rust_api::lost(&baseline, &rust_api::current()?);
    ensure!(lost.is_empty(), "removed or changed since {RUST_BASELINE}:\n{}", lost.join("\n"));
    Ok(())
}
