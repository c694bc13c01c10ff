//! The size of the .deb.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// Measures the `given` file, or else the newest package for this machine in `dist/`.
pub fn deb_mib(given: Option<&Path>) -> Result<f64> {
    let file = given.map(Path::to_owned).or_else(newest_in_dist);
    let file =
        file.context("dist/ has no .deb for this machine; run `make package`, or give --deb")?;
    let metadata =
        fs::metadata(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(metadata.len() as f64 / f64::from(1 << 20))
}

fn newest_in_dist() -> Option<PathBuf> {
    let ending = match env::consts::ARCH {
        "aarch64" => "_arm64.deb",
        _ => "_amd64.deb",
    };
    let mut packages = Vec::new();
    for entry in fs::read_dir("dist").ok()?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("nsswarm_") && name.ends_with(ending) {
            packages.push((entry.metadata().ok()?.modified().ok()?, entry.path()));
        }
    }
    let (_, newest) = packages.into_iter().max()?;
    Some(newest)
}
