//! Running cargo, and finding what it built.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::paths;
use crate::process::Run;

pub fn command(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(paths::root()).arg(subcommand);
    cargo
}

/// Runs a build and returns cargo's record of each target in it.
pub fn artifacts(build: &mut Command) -> Result<Vec<Value>> {
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(messages.filter(|message| message["reason"] == "compiler-artifact").collect())
}

/// Builds a package without optimisation, and returns its shared library.
pub fn shared_library(package: &str) -> Result<PathBuf> {
    let built = artifacts(command("build").args(["--quiet", "--lib", "--package", package]))?;
    let files = built.last().and_then(|artifact| artifact["filenames"].as_array());
    let mut files = files.into_iter().flatten().filter_map(Value::as_str);
    let library = files.find(|file| file.ends_with(".so"));
    library.map(PathBuf::from).with_context(|| format!("{package} built no shared library"))
}
