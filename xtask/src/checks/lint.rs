//! Formatters and linters.

use anyhow::Result;

use super::Tally;
use crate::{cargo, paths, tools};

const PIECES: [&str; 4] = ["pinned", "tables", "scratch", "planner"];

pub fn format(tally: &mut Tally, _: &str) -> Result<()> {
    tally.command("rustfmt", cargo::command("fmt").args(["--all", "--check"]));

    let mut sources = paths::project_files()?;
    sources.retain(|file| paths::has_extension(file, &["c", "h", "cpp", "hpp", "cu", "cuh"]));
    let mut clang_format = tools::clang_format()?;
    clang_format.current_dir(paths::root()).args(["--dry-run", "--Werror"]).args(sources);
    tally.command("clang-format", &mut clang_format);

    tally.command(
        "ruff format",
        tools::ruff()?.current_dir(paths::root()).args(["format", "--check"]),
    );
    tally.command("ruff check", tools::ruff()?.current_dir(paths::root()).arg("check"));
    Ok(())
}

pub fn clippy(tally: &mut Tally, _: &str) -> Result<()> {
    let mut clippy = |name: &str, args: &[&str]| {
        let mut clippy = cargo::command("clippy");
        tally.command(
            name,
            clippy.args(["--quiet", "--locked"]).args(args).args(["--", "-Dwarnings"]),
        );
    };
    clippy("the workspace", &["--workspace", "--all-targets", "--all-features"]);
    for piece in PIECES {
        let alone = ["--package=pinlane-ffi", "--no-default-features", "--features", piece];
        clippy(&format!("ffi with only `{piece}`"), &alone);
    }
    Ok(())
}

pub fn rustdoc(tally: &mut Tally, _: &str) -> Result<()> {
    tally.command("rustdoc", &mut cargo::documentation()?);
    Ok(())
}
