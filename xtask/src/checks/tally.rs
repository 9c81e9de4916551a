//! Counting results.

use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::process::{Captured, Run};

#[derive(Default)]
pub struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
    culprits: Vec<String>,
}

impl Tally {
    /// Counts one check.
    pub fn record(&mut self, name: &str, result: Result<()>) {
        match result {
            Ok(()) => {
                println!("ok      {name}");
                self.passed += 1;
            }
            Err(error) => self.fail(name, 1, &format!("{error:#}")),
        }
    }

    /// Counts a check that could not run here.
    pub fn skip(&mut self, name: &str, why: &str) {
        println!("skipped {name}: {why}");
        self.skipped += 1;
    }

    /// Counts a program that must succeed.
    pub fn command(&mut self, name: &str, command: &mut Command) {
        self.record(name, command.quietly().map(drop));
    }

    /// Counts the tests that a program reports, or the program itself if it reports none.
    pub fn record_suite(&mut self, name: &str, run: Captured) {
        let Some(Counts { passed, failed, skipped }) = Counts::reported_in(&run.output) else {
            let failure = run.failure.map(|how| anyhow::anyhow!("{how}\n{}", run.output));
            return self.record(name, failure.map_or(Ok(()), Err));
        };
        self.passed += passed;
        self.skipped += skipped;
        if run.failure.is_none() && passed + failed + skipped == 0 {
            self.fail(name, 1, "no test ran");
        } else if run.failure.is_none() && failed == 0 {
            println!("ok      {name}: {passed} passed, {skipped} skipped");
        } else {
            let how = run.failure.unwrap_or_default();
            self.fail(name, failed.max(1), &format!("{how}\n{}", run.output));
        }
    }

    fn fail(&mut self, name: &str, count: usize, why: &str) {
        println!("FAILED  {name}: {why}");
        self.failed += count;
        self.culprits.push(name.to_owned());
    }

    pub fn conclude(self) -> ExitCode {
        println!();
        self.culprits.iter().for_each(|name| println!("FAILED  {name}"));
        println!("{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped);
        if self.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Counts {
    /// Adds up the summary lines of Rust's test harness, pytest and the C++ test kit.
    fn reported_in(output: &str) -> Option<Self> {
        let mut total = None;
        for line in output.lines() {
            let words: Vec<_> = line.split([' ', ',', ';']).filter(|w| !w.is_empty()).collect();
            let pairs = words.windows(2).filter_map(|w| Some((w[0].parse::<usize>().ok()?, w[1])));
            let pairs: Vec<_> = pairs.collect();
            // pytest leaves out "0 passed".
            let only_skips = matches!(pairs[..], [(_, "skipped"), ..]) && words.contains(&"in");
            if !only_skips && !pairs.iter().any(|&(_, word)| word == "passed") {
                continue;
            }
            let total: &mut Self = total.get_or_insert_default();
            for (count, word) in pairs {
                match word {
                    "passed" => total.passed += count,
                    "failed" => total.failed += count,
                    "skipped" | "ignored" => total.skipped += count,
                    _ => {}
                }
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_of_every_harness_add_up() {
        let output = "test result: FAILED. 3 passed; 1 failed; 2 ignored; 0 measured; 9 filtered out\n\
                      call 7 failed\n\
                      5 skipped, 2 deselected in 0.1s\n\
                      ==== 10 passed, 4 skipped in 0.1s ====";
        assert_eq!(
            Counts::reported_in(output),
            Some(Counts { passed: 13, failed: 1, skipped: 11 })
        );
    }

    #[test]
    fn a_crash_after_a_clean_summary_is_a_failure() {
        let mut tally = Tally::default();
        let output = "2 passed, 0 failed".to_owned();
        tally.record_suite("exit", Captured { failure: Some("crashed".into()), output });
        assert_eq!((tally.passed, tally.failed), (2, 1));
    }
}
