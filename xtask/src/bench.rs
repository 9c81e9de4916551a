//! `cargo xtask bench`: pinlane beside its peers. `bench/run.py` does the work.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::Run;
use crate::{compile, demo, paths, sim, tools};

/// PyTorch is left out: it is built against the copy on the machine that runs it.
const PINNED_PEERS: [&str; 5] = ["pinlane", "by_hand", "driver", "cub", "rmm"];

pub fn command() -> Result<Command> {
    let driver_version = demo::gpu_driver_version().context(
        "the benchmarks need an NVIDIA GPU, and this machine has none. Run them on one that has, \
         or take `cargo xtask bundle` there and run its step `bench`",
    )?;
    let mut suite = suite(&demo::nvcc_for_driver(driver_version)?)?;
    suite.arg("--library").arg(demo::release_library_dir()?);
    suite.arg("--output").arg(paths::target("bench.jsonl"));
    Ok(suite)
}

/// The compiled objects, which leave a GPU host little to do but link.
pub fn objects() -> Result<Vec<PathBuf>> {
    let mut suite = suite(&tools::nvcc()?)?;
    suite
        .arg("--compile-only")
        .args(PINNED_PEERS.map(|peer| format!("--peer={peer}")))
        .quietly()?;
    Ok(paths::files_in(&paths::target("bench"), &["o", "fatbin"]))
}

/// Runs what can run on the simulated driver, shrunk.
pub fn simulated(output: &Path) -> Result<Command> {
    let mut suite = suite(tools::nvcc()?.arg("-L").arg(sim::dir()?))?;
    suite.arg("--simulated").arg("--library").arg(compile::library_dir()?);
    sim::select(suite.arg("--output").arg(output))?;
    Ok(suite)
}

fn suite(nvcc: &Command) -> Result<Command> {
    let words = [nvcc.get_program()].into_iter().chain(nvcc.get_args());
    let quoted: Vec<_> = words.map(|word| format!("\"{}\"", word.display())).collect();
    let mut suite = Command::new("python3");
    suite.arg(paths::source("bench/run.py")).arg("--nvcc").arg(quoted.join(" "));
    suite.arg("--build-folder").arg(paths::target("bench")).arg("--rmm").arg(tools::rmm()?);
    Ok(suite)
}
