//! The benchmark suite works. What it measures is judged on a GPU, and by no test.

use std::process::Command;

use anyhow::Result;

use super::Tally;
use crate::{bench, paths};

pub fn all(tally: &mut Tally, filter: &str) -> Result<()> {
    tally.record("the peers compile", bench::objects().map(drop));
    let mut suite = bench::simulated(&paths::target("bench/simulated.jsonl"))?;
    tally.command("the suite runs", suite.args(["--seconds=600", filter]));

    let mut report = Command::new("python3");
    report.current_dir(paths::source("bench")).args(["-m", "unittest"]);
    tally.command("the report judges rightly", &mut report);
    Ok(())
}
