//! `nsswarm keygen`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ValueHint;
use nix::unistd::Group;
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_host::{account, secret_file};

use super::NOTHING_TO_CHANGE;
use crate::bundle::keys::{self, NewKey, SigningKey, TrustedKeys};

/// Make a fleet's keys: FILE signs bundles, FILE.pub checks them, and FILE.secret encrypts them
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write the private key; a pair that is there already is kept as it is
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// Change FILE.secret of a key that is there already
    #[arg(long, value_name = "STEP")]
    secret: Option<Step>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Step {
    /// Give a key that has no secret its first
    Add,
    /// Add a new secret after the one in use, for the nodes to learn
    Next,
    /// Put that new secret in use, and drop the old one
    Switch,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let private = std::path::absolute(&args.out).context("--out needs a file's name")?;
    match args.secret {
        Some(step) => change_secret(&private, step),
        None => make_keys(&private),
    }
}

fn make_keys(private: &Path) -> anyhow::Result<()> {
    let public = &private.with_added_extension("pub");
    let secret = &secret_file::beside_signing_key(private);
    let [private_name, public_name, secret_name] = [private, public, secret].map(Path::display);
    let has_secret = !secret_file::read(secret)?.is_empty();
    if is_pair(private, public) {
        say!("{NOTHING_TO_CHANGE}: {private_name} and {public_name} are a key pair already.");
        if !has_secret {
            say!("It has no {secret_name}, so its bundles are readable. `--secret add` makes one.");
        }
        return Ok(());
    }
    for path in [private, public, secret] {
        let name = path.display();
        ensure!(
            path.symlink_metadata().is_err(),
            "{name} exists, belongs to no pair that can be read, and nodes may depend on it; name \
             another file"
        );
    }
    let key = NewKey::generate()?;
    let secrets = secret_file::text(&[keys::random_bytes()?]);
    let write = || {
        fs::create_dir_all(private.parent().unwrap_or(private))?;
        let public_file = TempFile::write(public, atomic::PUBLIC, &[key.public.as_bytes()])?;
        // The secret comes first, so that a crash leaves no key without one.
        commit_all([
            (secret, for_the_daemon(secret, &secrets)?),
            (private, for_the_daemon(private, &key.private)?),
            (public, public_file),
        ])
    };
    write().map_err(|error| cannot_write(private, &error))?;
    say!("Wrote {private_name}. It stays on the head node, as signing_key_file under [publish].");
    say!("Wrote {public_name}. Copy it to each node, and list it in public_key_files.");
    say!("Wrote {secret_name}. {COPY_IT}.");
    Ok(())
}

const COPY_IT: &str = "Copy it beside the .pub file on each node, for root:nsswarm with mode 0640";

fn change_secret(private: &Path, step: Step) -> anyhow::Result<()> {
    SigningKey::load(private)?;
    let path = secret_file::beside_signing_key(private);
    let name = path.display();
    let old = secret_file::read(&path)?;
    let unchanged = |state: &str| {
        say!("{NOTHING_TO_CHANGE}: {name} {state}.");
        Ok(())
    };
    let (secrets, then) = match (step, &old[..]) {
        (Step::Add, []) => (
            vec![keys::random_bytes()?],
            format!("{COPY_IT}. Then run `nsswarm reload` on the head"),
        ),
        (_, []) => bail!("{name} is missing; restore it, or make one with `--secret add`"),
        (Step::Add, _) => return unchanged("exists already"),
        (Step::Next, [in_use]) => (
            vec![*in_use, keys::random_bytes()?],
            format!("{COPY_IT}. Then run this again with `--secret switch`"),
        ),
        (Step::Next, _) => return unchanged("has a next secret already"),
        (Step::Switch, [_]) => {
            return unchanged("has one secret, and `--secret next` adds another");
        }
        (Step::Switch, [.., next]) => (
            vec![*next],
            "Run `nsswarm reload` on the head, and make any seed anew".to_owned(),
        ),
    };
    let text = secret_file::text(&secrets);
    let written = if old.is_empty() {
        for_the_daemon(&path, &text).and_then(|file| file.commit_durably(false))
    } else {
        replace(&path, &text)
    };
    written.map_err(|error| cannot_write(&path, &error))?;
    say!("Wrote {name}. {then}.");
    Ok(())
}

fn is_pair(private: &Path, public: &Path) -> bool {
    let Ok(private) = SigningKey::load(private) else {
        return false;
    };
    TrustedKeys::load(&[public.into()]).is_ok_and(|public| public.verify(b"", &private.sign(b"")))
}

/// A file that only its owner and the daemon may read.
fn for_the_daemon(path: &Path, text: &str) -> io::Result<TempFile> {
    let temp = TempFile::write(path, atomic::PRIVATE, &[text.as_bytes()])?;
    if let Ok(Some(group)) = Group::from_name(account::NAME)
        && fchown(temp.file(), None, Some(group.gid.as_raw())).is_ok()
    {
        temp.file().set_permissions(Permissions::from_mode(0o640))?;
    }
    Ok(temp)
}

/// Gives a file, or the one that a link leads to, new content. Its owner and its group keep their
/// access, and others get none.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let old = path.metadata()?;
    let temp = TempFile::write(&path, atomic::PRIVATE, &[text.as_bytes()])?;
    fchown(temp.file(), Some(old.uid()), Some(old.gid()))?;
    let mode = Permissions::from_mode(old.mode() & 0o770);
    temp.file().set_permissions(mode)?;
    temp.commit_durably(true)
}

/// Puts all of these new files in place, or none.
fn commit_all(files: [(&Path, TempFile); 3]) -> io::Result<()> {
    let mut committed = Vec::new();
    for (path, file) in files {
        if let Err(error) = file.commit_durably(false) {
            for path in committed {
                let _ = fs::remove_file(path);
            }
            return Err(error);
        }
        committed.push(path);
    }
    Ok(())
}

fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    let name = path.display();
    anyhow!("cannot write {name}: {error}; name a file in a folder that you may write to")
}
