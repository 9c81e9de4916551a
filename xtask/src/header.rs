//! Generating `pinlane.h`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{paths, tools};

pub const HEADER: &str = "ffi/include/pinlane.h";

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
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"))
        // Each struct has a typedef, so only that needs the keyword.
        .split("typedef struct ")
        .map(|between| between.replace("struct pinlane_", "pinlane_"))
        .collect::<Vec<_>>()
        .join("typedef struct ");
    let unformatted = paths::target_dir("header")?.join("pinlane.h");
    fs::write(&unformatted, raw)?;
    let style = format!("--style=file:{}", paths::source(".clang-format").display());
    tools::clang_format()?.arg(style).arg(unformatted).read()
}

/// The functions that the committed header declares.
pub fn functions() -> Result<BTreeSet<String>> {
    Ok(functions_in(&fs::read_to_string(paths::source(HEADER))?))
}

pub fn functions_in(header: &str) -> BTreeSet<String> {
    let declarations = header.split_once("extern \"C\" {").map_or("", |(_, after)| after);
    let code = declarations.lines().filter(|line| !line.trim_start().starts_with("//"));
    let before_parentheses = code.filter_map(|line| Some(line.split_once('(')?.0));
    let names = before_parentheses.filter_map(|text| text.rsplit([' ', '*']).next());
    names.filter(|name| name.starts_with("pinlane_")).map(str::to_owned).collect()
}
