//! The C interface on machines whose driver cannot be used.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Tally;
use crate::process::Run;
use crate::{compile, paths, sim};

pub fn all(tally: &mut Tally, _: &str) -> Result<()> {
    let (program, library) =
        (paths::target_dir("loading")?.join("program"), compile::library_dir()?);
    let mut compiler = compile::c();
    compiler.arg("-I").arg(paths::source("ffi/include"));
    compiler.arg(paths::source("tests/linking/unusable_driver.c"));
    compiler.arg("-L").arg(library).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(library);
    compiler.args(["-lpinlane", "-o"]).arg(&program).quietly()?;

    let simulated = |name: &str, value: &str| {
        let mut command = sim::command(&program)?;
        command.env(format!("PINLANE_SIM_{name}"), value);
        anyhow::Ok(command)
    };
    let searching = |dir: PathBuf| {
        let mut command = Command::new(&program);
        command.env("LD_LIBRARY_PATH", dir);
        command
    };
    let mut machines = vec![
        ("the toolkit's stub", simulated("STUB", "1")?, "STUB_DRIVER", "stub"),
        ("a missing symbol", searching(driver_without_symbols()?), "OLD_DRIVER", "has no cu"),
        ("no cards", simulated("CARDS", "0")?, "NO_CARD", "no card"),
        ("an unknown code", simulated("FAIL", "cuInit:1:54321:always")?, "DRIVER", "54321"),
    ];
    // SAFETY: the driver's initialisers ask nothing of the program that loads it.
    if unsafe { libloading::Library::new("libcuda.so.1") }.is_ok() {
        tally.skip("no driver", "this machine has one");
    } else {
        machines.push(("no driver", searching(library.into()), "NO_DRIVER", "install"));
    }
    for (name, mut machine, status, words) in machines {
        let printed = machine.args([&format!("PINLANE_ERROR_{status}"), words]).quietly();
        let silent = printed.and_then(|printed| {
            ensure!(printed.is_empty(), "it printed:\n{printed}");
            Ok(())
        });
        tally.record(&format!("{name} gives {status} in silence, and the planner works"), silent);
    }
    Ok(())
}

fn driver_without_symbols() -> Result<PathBuf> {
    let dir = paths::target_dir("loading/empty-driver")?;
    let mut compiler = compile::c();
    compiler.args(["-shared", "-Wno-pedantic", "-xc", "/dev/null", "-o"]);
    compiler.arg(dir.join("libcuda.so.1")).quietly().map(|_| dir)
}
