//! Reads the configuration file.

use std::io;
use std::path::Path;

use anyhow::{Context, anyhow};
use nsswarm_core::config::{Config, SITE_FOLDER};

pub fn load(path: &Path) -> anyhow::Result<Config> {
    let bytes = std::fs::read(path).map_err(|error| {
            let cure = match error.kind() {
                io::ErrorKind::NotFound if Path::new(SITE_FOLDER).exists() => {
                    "to serve only the accounts in site.d, make it an empty file; for a directory too, write one with `nsswarm init`, or name another with --config"
                }
                io::ErrorKind::NotFound => {
                    "write one with `nsswarm init` or from nsswarm.toml(5), or name another with --config"
                }
                io::ErrorKind::PermissionDenied => {
                    "run this as root, or for the daemon make the file root:nsswarm with mode 0640"
                }
                _ => "make it a file that this user can read",
            };
            anyhow!("cannot read {}: {error}; {cure}", path.display())
        })?;
    Config::decode(&bytes).with_context(|| path.display().to_string())
}
