//! `nsswarm keygen`.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::ValueHint;
use nix::unistd::Group;
use tempfile::NamedTempFile;

use crate::bundle::keys::NewKey;
use crate::system::account;

/// Make a key pair that signs bundles: FILE for the head node, and FILE.pub for the others
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the private key; an existing file is never replaced
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let private = std::path::absolute(&args.out).context("--out needs a file's name")?;
    let public = private.with_added_extension("pub");
    for path in [&private, &public] {
        let name = path.display();
        ensure!(path.symlink_metadata().is_err(), "{name} exists, and nodes may depend on it; name another file");
    }
    write_pair(&NewKey::generate()?, &private, &public).map_err(|error| {
        anyhow::anyhow!("cannot write {}: {error}; name a file in a folder that you may write to", private.display())
    })?;
    say!("Wrote {}. It stays on the head node, as signing_key_file under [publish].", private.display());
    say!("Wrote {}. Copy it to each node, and list it in public_key_files.", public.display());
    Ok(ExitCode::SUCCESS)
}

/// Writes both files or neither.
fn write_pair(key: &NewKey, private: &Path, public: &Path) -> io::Result<()> {
    let folder = private.parent().unwrap_or(private);
    fs::create_dir_all(folder)?;
    let draft = |text: &str| {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all().map(|()| file)
    };
    let (secret, open) = (draft(&key.private)?, draft(&key.public)?);
    let group = Group::from_name(account::NAME).ok().flatten();
    if group.is_some_and(|group| fchown(&secret, None, Some(group.gid.as_raw())).is_ok()) {
        secret.as_file().set_permissions(Permissions::from_mode(0o640))?;
    }
    open.as_file().set_permissions(Permissions::from_mode(0o644))?;
    secret.persist_noclobber(private)?;
    open.persist_noclobber(public).inspect_err(|_| drop(fs::remove_file(private)))?;
    Ok(())
}
