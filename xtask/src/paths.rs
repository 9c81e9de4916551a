//! Where things are, and the few file operations that the commands share.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// A path in the checkout.
pub fn source(path: impl AsRef<Path>) -> PathBuf {
    root().join(path)
}

/// A path under `target/`.
pub fn target(path: impl AsRef<Path>) -> PathBuf {
    root().join("target").join(path)
}

/// A folder under `target/`, made if it is missing.
pub fn target_dir(path: impl AsRef<Path>) -> Result<PathBuf> {
    let dir = target(path);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// The files in `dir` with one of `extensions`, sorted; none if there is no such folder.
pub fn files_in(dir: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = entries.filter(|path| has_extension(path, extensions)).collect();
    files.sort();
    files
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Puts a shared library at `dir/soname`, and beside it the link that `-l` looks for.
pub fn install_shared_library(library: &Path, dir: &Path, soname: &str) -> Result<()> {
    fs::create_dir_all(dir)?;
    // Writing in place would crash programs that have the old one mapped.
    let partial = dir.join(format!("{soname}.{}", std::process::id()));
    fs::copy(library, &partial).with_context(|| format!("cannot copy {}", library.display()))?;
    fs::rename(&partial, dir.join(soname))?;
    let link = dir.join(soname).with_extension("");
    if !link.is_symlink() {
        std::os::unix::fs::symlink(soname, link)?;
    }
    Ok(())
}
