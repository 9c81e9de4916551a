//! Generating `pinlane.h`.

use std::fs;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{paths, tools};

const HEADER: &str = "ffi/include/pinlane.h";

pub fn write() -> Result<()> {
    Ok(fs::write(paths::source(HEADER), generate()?)?)
}

pub fn check() -> Result<()> {
    let committed = fs::read_to_string(paths::source(HEADER))?;
    ensure!(committed == generate()?, "{HEADER} is stale: run `cargo xtask header`");
    Ok(())
}

fn generate() -> Result<String> {
    // Given a file rather than a crate, cbindgen needs no `cargo metadata`. It is told to be quiet
    // because it warns of each cargo feature, and the header has every piece on purpose.
    let raw = tools::cbindgen()?
        .current_dir(paths::source("ffi"))
        .args(["--quiet", "--config", "cbindgen.toml", "src/lib.rs"])
        .read()?
        .replace("@MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
        .replace("@MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"));
    let unformatted = paths::target_dir("header")?.join("pinlane.h");
    fs::write(&unformatted, raw)?;
    let style = format!("--style=file:{}", paths::source(".clang-format").display());
    tools::clang_format()?.arg(style).arg(unformatted).read()
}
