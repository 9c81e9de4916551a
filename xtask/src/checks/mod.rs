//! `cargo xtask test`: every check, as named steps.

mod cpp;
mod tally;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};

use self::tally::Tally;

struct Step {
    name: &'static str,
    about: &'static str,
    /// Takes the text after the colon in `STEP:FILTER`. An error counts as one failure.
    run: fn(&mut Tally, &str) -> Result<()>,
}

const STEPS: &[Step] =
    &[Step { name: "cpp", about: "tests/cpp, on the simulated driver", run: cpp::tests }];

pub fn run(args: &[&str]) -> Result<ExitCode> {
    let chosen: Vec<(&Step, &str)> = match args {
        ["--list"] => {
            STEPS.iter().for_each(|step| println!("{:14}{}", step.name, step.about));
            return Ok(ExitCode::SUCCESS);
        }
        [] => STEPS.iter().map(|step| (step, "")).collect(),
        _ => args.iter().map(|arg| parse_step(arg)).collect::<Result<_>>()?,
    };
    let mut tally = Tally::default();
    for (step, filter) in chosen {
        println!("== {}: {}", step.name, step.about);
        let start = Instant::now();
        if let Err(error) = (step.run)(&mut tally, filter) {
            tally.record(step.name, Err(error));
        }
        println!("   {:.0} s", start.elapsed().as_secs_f64());
    }
    Ok(tally.conclude())
}

fn parse_step(arg: &str) -> Result<(&'static Step, &str)> {
    let (name, filter) = arg.split_once(':').unwrap_or((arg, ""));
    let step = STEPS.iter().find(|step| step.name == name);
    Ok((step.with_context(|| format!("no step is named `{name}`; see `test --list`"))?, filter))
}
