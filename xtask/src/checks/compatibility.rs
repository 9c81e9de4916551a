//! Programs written against the released interfaces keep working.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Tally, linking};
use crate::compatibility::{FROZEN_HEADER, LISTINGS, c_api};
use crate::compile::{self, SONAME};
use crate::process::Run;
use crate::{header, paths, sim, tools};

/// The filter picks checks by a word of their names, such as `Python`.
pub fn all(tally: &mut Tally, filter: &str) -> Result<()> {
    let mut ran = 0;
    let mut check = |name: &str, check: &dyn Fn() -> Result<()>| {
        if name.contains(filter) {
            tally.record(name, check());
            ran += 1;
        }
    };
    let frozen = fs::read_to_string(paths::source(FROZEN_HEADER))?;
    let current = fs::read_to_string(paths::source(header::HEADER))?;
    let comparison = paths::target_dir("compatibility")?.join("comparison.c");
    check("pinlane.h keeps every released function, constant and field", &|| {
        c_api::keeps(&frozen, &current, &comparison)
    });
    check("the library exports every released function", &|| exports_all_of(&frozen));
    check("a program built against the released header runs", &|| runs(compile::c(), "program.c"));
    check("the released environment variables keep their meaning", &|| {
        runs(compile::c(), "variables.c")
    });
    check("a C++ program written for the release compiles and runs", &|| {
        runs(cpp(), "program.cpp")
    });
    check("C++ code for the drop-ins, Thrust and cuda::mr compiles", &adapters_compile);
    for listing in &LISTINGS {
        check(listing.promise, &|| listing.is_kept());
    }
    ensure!(ran > 0, "no check has `{filter}` in its name");
    Ok(())
}

fn exports_all_of(frozen: &str) -> Result<()> {
    let exported = linking::exports(&compile::library_dir()?.join(SONAME))?;
    let lost = &header::functions_in(frozen) - &exported;
    ensure!(lost.is_empty(), "not exported: {lost:?}");
    Ok(())
}

/// The C++ headers are compiled into their users, so old source meets today's headers.
fn cpp() -> Command {
    let mut compiler = compile::cpp();
    compiler.arg("-I").arg(paths::source("ffi/include"));
    compiler
}

fn runs(mut compiler: Command, file: &str) -> Result<()> {
    let program = paths::target_dir("compatibility")?.join(file.replace('.', "_"));
    compiler.arg(paths::source("tests/compatibility").join(file)).arg("-o").arg(&program);
    compile::link(&mut compiler, compile::library_dir()?)?.quietly()?;
    sim::command(program)?.quietly().map(drop)
}

fn adapters_compile() -> Result<()> {
    let mut compiler = cpp();
    for include in [tools::rmm()?.join("include/rapids"), tools::cuda_toolkit()?.join("include")] {
        compiler.arg("-isystem").arg(include);
    }
    compiler.arg("-fsyntax-only").arg(paths::source("tests/compatibility/adapters.cpp"));
    compiler.quietly().map(drop)
}
