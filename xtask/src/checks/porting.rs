//! What a port relies on: the guide's snippets compile, and the drop-ins behave.

use std::fmt::Write;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Tally;
use crate::process::{Captured, Run, in_parallel};
use crate::{compile, paths, sim, tools};

const GUIDE: &str = "docs/porting.md";

pub fn all(tally: &mut Tally, filter: &str) -> Result<()> {
    let mut sections = sections(&fs::read_to_string(paths::source(GUIDE))?)?;
    ensure!(!sections.is_empty(), "{GUIDE} has no snippets");
    sections.retain(|section| section.title.contains(filter));
    for (section, result) in sections.iter().zip(in_parallel(&sections, Section::compile)) {
        tally.record(&format!("the snippets of \"{}\"", section.title), result);
    }
    tally.record("runtime.h is C99", drop_ins_are_c());
    tally.record_suite("drop_ins.cpp", run_drop_ins()?);
    Ok(())
}

/// The snippets under one heading. Each is a function's body, and they share their includes.
#[derive(Default)]
struct Section {
    title: String,
    includes: String,
    functions: String,
}

fn sections(page: &str) -> Result<Vec<Section>> {
    let (mut done, mut section, mut in_snippet) = (Vec::new(), Section::default(), false);
    for (number, line) in (1..).zip(page.lines()) {
        if let Some(title) = line.strip_prefix("## ") {
            done.push(section);
            section = Section { title: title.into(), ..Section::default() };
        } else if line.starts_with("```") {
            in_snippet = !in_snippet;
            if in_snippet {
                ensure!(line == "```cpp", "{GUIDE}:{number}: only C++ snippets can be checked");
                writeln!(section.functions, "void snippet_{number}() {{")?;
                writeln!(section.functions, "#line {} \"{GUIDE}\"", number + 1)?;
            } else {
                section.functions += "}\n";
            }
        } else if in_snippet && line.starts_with("#include") {
            writeln!(section.includes, "{line}")?;
            section.functions += "\n";
        } else if in_snippet {
            writeln!(section.functions, "{line}")?;
        }
    }
    done.push(section);
    done.retain(|section| !section.functions.is_empty());
    Ok(done)
}

impl Section {
    fn compile(&self) -> Result<()> {
        let name = self.title.replace(|letter: char| !letter.is_alphanumeric(), "_");
        let source = paths::target_dir("porting")?.join(name).with_extension("cu");
        let rmm = "// nvcc: -std=c++20 -I$RMM/include/rapids -isystem $RMM/include";
        let flags = if self.includes.contains("<rmm/") { rmm } else { "" };
        let Self { includes, functions, .. } = self;
        fs::write(&source, format!("{flags}\n{includes}#include <application.cuh>\n{functions}"))?;

        let mut nvcc = compile::nvcc_for(&source)?;
        nvcc.arg("-I").arg(paths::source("tests/porting")).arg("-c").arg(&source);
        nvcc.arg("-o").arg(source.with_extension("o")).quietly().map(drop)
    }
}

fn drop_ins_are_c() -> Result<()> {
    let mut compiler = compile::c();
    compiler.arg("-isystem").arg(tools::cuda_toolkit()?.join("include"));
    compiler.args(["-fsyntax-only", "-xc"]).arg(paths::source("ffi/include/pinlane/runtime.h"));
    compiler.quietly().map(drop)
}

fn run_drop_ins() -> Result<Captured> {
    let program = paths::target_dir("porting")?.join("drop_ins");
    let mut compiler = compile::cpp();
    compiler.arg("-isystem").arg(tools::cuda_toolkit()?.join("include"));
    compile::host_program(compiler, &[paths::source("tests/porting/drop_ins.cpp")], &program)?;
    sim::command(program)?.capture(Duration::from_secs(180))
}
