//! The Rust tests.

use std::time::Duration;

use anyhow::Result;

use super::Tally;
use crate::process::Run;
use crate::{cargo, paths, sim};

const LIMIT: Duration = Duration::from_secs(20 * 60);

pub fn tests(tally: &mut Tally, filter: &str) -> Result<()> {
    let mut test = cargo::command("test");
    test.args(["--workspace", "--all-features", "--no-fail-fast", "--", "--format=terse", filter]);
    tally.record_suite("cargo test", sim::select(&mut test)?.capture(LIMIT)?);
    Ok(())
}

pub fn loom(tally: &mut Tally, filter: &str) -> Result<()> {
    for package in cargo::workspace_packages()? {
        if !package.dir.join("tests/loom.rs").exists() || !package.name.contains(filter) {
            continue;
        }
        let mut test = cargo::command("test");
        test.args(["--quiet", "--test=loom", "--package", &package.name]);
        // Models spend their time inside loom. Other flags need a target folder of their own.
        test.args(["--config", "profile.dev.package.loom.opt-level=2"]);
        test.env("RUSTFLAGS", "--cfg loom").arg("--target-dir").arg(paths::target("loom"));
        tally.record_suite(&package.name, sim::select(&mut test)?.capture(LIMIT)?);
    }
    Ok(())
}
