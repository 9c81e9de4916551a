//! Checks on the headers that users include.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Tally, linking};
use crate::compile::{self, C_WARNINGS, CPP_WARNINGS, NVCC_WARNINGS};
use crate::process::{Run, in_parallel};
use crate::{header, paths, tools};

pub fn all(tally: &mut Tally, _: &str) -> Result<()> {
    tally.record("pinlane.h is fresh", header::check());
    let library = compile::library_dir()?.join(compile::SONAME);
    tally.record("pinlane.h declares what is exported", linking::exports_match_header(&library));

    let mut headers = paths::files_in(&paths::source("ffi/include"), &["h", "hpp"]);
    headers.extend(paths::files_in(&paths::source("ffi/include/pinlane"), &["h", "hpp"]));
    for (header, result) in headers.iter().zip(in_parallel(&headers, stands_alone)) {
        tally.record(&format!("{} stands alone", paths::file_name(header)), result);
    }

    let mut compiler = compile::cpp();
    compiler.args(["-std=c++20", "-fno-exceptions"]);
    tally.record("C++20 without exceptions", compiles_consumer(compiler, "host"));
    Ok(())
}

/// Included first, twice over, and in two files of one program, which shows a missing `inline`.
fn stands_alone(header: &PathBuf) -> Result<()> {
    let dir = paths::target_dir(Path::new("headers").join(paths::file_name(header)))?;
    let text = fs::read_to_string(header)?;
    let (mut compiler, extension) =
        if text.contains("#include <cuda") || text.contains("#include <thrust") {
            (compile::nvcc_for(header)?, "cu")
        } else if paths::has_extension(header, &["h"]) {
            (compile::c(), "c")
        } else {
            (compile::cpp(), "cpp")
        };
    if text.contains("#include <cuda/memory_resource>") {
        // The pinned toolkit's own CCCL is too old for it.
        compiler.arg("-I").arg(tools::rmm()?.join("include/rapids"));
    }
    let include = format!("#include \"{}\"\n", header.display()).repeat(2);
    for function in ["main", "other"] {
        let source = dir.join(function).with_extension(extension);
        fs::write(&source, format!("{include}int {function}(void) {{ return 0; }}\n"))?;
        compiler.arg(source);
    }
    compiler.arg("-I").arg(paths::source("ffi/include")).arg("-o").arg(dir.join("program"));
    compile::link(&mut compiler, compile::library_dir()?)?.quietly().map(drop)
}

/// Compiles the C++ consumer, which instantiates each piece's templates.
fn compiles_consumer(mut compiler: Command, name: &str) -> Result<()> {
    let object = paths::target_dir("headers")?.join(name.replace([' ', '='], "_") + ".o");
    compiler.arg("-I").arg(paths::source("ffi/include")).arg("-c");
    compiler.arg(paths::source("tests/consumers/consumer.cpp")).arg("-o").arg(object);
    compiler.quietly().map(drop)
}

pub fn on_every_compiler(tally: &mut Tally, _: &str) -> Result<()> {
    let cuda_12 = ["cuda-version=12.9", "cuda-nvcc-impl", "cuda-cudart-dev"];
    let cuda_12 = tools::conda_prefix("cuda-12", &cuda_12)?;
    let mut compilers = vec!["gcc", "clang", "nvcc 13"];
    match cuda_12 {
        Some(_) => compilers.push("nvcc 12"),
        None => tally.skip("nvcc 12", "fetching it needs micromamba"),
    }
    let command = |name: &str| -> Result<Command> {
        let mut compiler = match (name, &cuda_12) {
            ("gcc", _) => Command::new("g++"),
            ("clang", _) => tools::zig()?,
            ("nvcc 12", Some(prefix)) => Command::new(prefix.join("bin/nvcc")),
            _ => tools::nvcc()?,
        };
        if name.starts_with("nvcc") {
            compiler.args(["-x", "cu", "-arch=sm_90", "--forward-unknown-to-host-compiler"]);
            compiler.args(NVCC_WARNINGS);
        } else {
            compiler.args((name == "clang").then_some("c++")).args(C_WARNINGS).args(CPP_WARNINGS);
        }
        Ok(compiler)
    };

    let modes = ["-std=c++17", "-std=c++20", "-std=c++17 -fno-exceptions"];
    let cases: Vec<_> = compilers.iter().flat_map(|name| modes.map(|mode| (name, mode))).collect();
    let results = in_parallel(&cases, |(name, mode)| {
        let mut compiler = command(name)?;
        compiler.args(mode.split(' '));
        compiles_consumer(compiler, &format!("{name} {mode}"))
    });
    for ((name, mode), result) in cases.iter().zip(results) {
        tally.record(&format!("{name} {mode}"), result);
    }
    Ok(())
}
