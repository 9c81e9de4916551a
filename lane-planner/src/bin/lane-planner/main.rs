//! The `lane-planner` program: prints a plan for given budgets, or for this machine's cards.

#![forbid(unsafe_code)]

mod json;
mod options;

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use options::Options;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let model = options.model()?;
    let plan = options.planner(model)?.plan(options.budgets()?)?;
    let text = if options.json {
        format!("{:#}", json::plan(&plan, model))
    } else if options.binary_units {
        format!("{plan:#}")
    } else {
        format!("{plan}")
    };
    match writeln!(io::stdout(), "{text}") {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
