//! `nsswarm keygen`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::ValueHint;
use nix::unistd::Group;
use nsswarm_host::account;
use nsswarm_host::atomic::{self, TempFile};

use super::NOTHING_TO_CHANGE;
use crate::bundle::keys::{NewKey, SigningKey, TrustedKeys};

/// Make a key pair that signs bundles: FILE for the head node, and FILE.pub for the others
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write the private key; a pair that is there already is kept, and no file is ever
    /// replaced
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let private = std::path::absolute(&args.out).context("--out needs a file's name")?;
    let public = private.with_added_extension("pub");
    let (secret, open) = (private.display(), public.display());
    if is_pair(&private, &public) {
        say!("{NOTHING_TO_CHANGE}: {secret} and {open} are a key pair already.");
        return Ok(());
    }
    for path in [&private, &public] {
        let name = path.display();
        ensure!(
            path.symlink_metadata().is_err(),
            "{name} exists, is no half of a pair that can be read, and nodes may depend on it; name another file"
        );
    }
    write_pair(&NewKey::generate()?, &private, &public).map_err(|error| {
        anyhow!("cannot write {secret}: {error}; name a file in a folder that you may write to")
    })?;
    say!("Wrote {secret}. It stays on the head node, as signing_key_file under [publish].");
    say!("Wrote {open}. Copy it to each node, and list it in public_key_files.");
    Ok(())
}

fn is_pair(private: &Path, public: &Path) -> bool {
    let Ok(private) = SigningKey::load(private) else {
        return false;
    };
    TrustedKeys::load(&[public.into()]).is_ok_and(|public| public.verify(b"", &private.sign(b"")))
}

/// Writes both files or neither.
fn write_pair(key: &NewKey, private: &Path, public: &Path) -> io::Result<()> {
    let folder = private.parent().unwrap_or(private);
    fs::create_dir_all(folder)?;
    let secret = TempFile::write(private, atomic::PRIVATE, &[key.private.as_bytes()])?;
    let open = TempFile::write(public, atomic::PUBLIC, &[key.public.as_bytes()])?;
    if let Ok(Some(group)) = Group::from_name(account::NAME)
        && fchown(secret.file(), None, Some(group.gid.as_raw())).is_ok()
    {
        let for_group = Permissions::from_mode(0o640);
        secret.file().set_permissions(for_group)?;
    }
    secret.commit_durably(false)?;
    if let Err(error) = open.commit_durably(false) {
        let _ = fs::remove_file(private);
        return Err(error);
    }
    Ok(())
}
