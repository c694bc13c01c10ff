//! `nsswarm seed`.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail};
use clap::ValueHint;
use nsswarm_admin::client;
use nsswarm_core::{Revision, Trail};
use nsswarm_host::config_file;

use super::NOTHING_TO_CHANGE;
use crate::bundle::keys::SigningKey;
use crate::bundle::{Bundle, Head, ensure_secret_is_not_lost};
use crate::folder::DiskFolder;
use crate::outputs::live;

/// Write what is served as a signed seed, from which an image answers at its first boot
///
/// It holds no password hash, and is encrypted with the key's secret. Name the folder under [seed]
/// in the image's configuration.
#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder to write; a seed that is there is brought up to date
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    out: PathBuf,
    /// The private key to sign with, instead of signing_key_file under [publish]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    key: Option<PathBuf>,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
    let publish = config_file::load(config_path)?.publish;
    let folder = args.out.display();
    if let Some(publish) = &publish
        && let Ok(out) = args.out.canonicalize()
        && publish.directory.canonicalize().ok() == Some(out)
    {
        bail!("{folder} is where this head publishes; name another folder");
    }
    let signing_key_file = match (args.key, publish) {
        (Some(key), _) => key,
        (None, Some(publish)) => publish.signing_key_file,
        (None, None) => bail!(
            "a seed is signed, and this node has no [publish]; run this on the head, or give --key with a key from \
             `nsswarm keygen`"
        ),
    };
    let key = SigningKey::load(&signing_key_file)?;
    ensure_secret_is_not_lost(&key)?;
    let secret_file = key.secret_file().display().to_string();
    let head = Head::new(Box::new(DiskFolder::public(&args.out)), key, false);

    // The time is read first, so that it cannot be that of later data.
    let checked = client::report_once_started()?.last_success;
    let checked = checked.context("the daemon has no data yet; `nsswarm status` says why")?;
    let (edition, note) = live::read_served()?;
    let mut blocks = note.state.head_blocks;
    blocks.merge(&note.state.blocks);
    let bundle = Bundle {
        revision: Revision::of_time(UNIX_EPOCH + Duration::from_secs_f64(checked)),
        edition,
        blocks,
        forced: None,
        is_bind_refused: false,
        leads: Default::default(),
        pinned: None,
        trail: Trail::default(),
    };
    if head.write_seed(&bundle)? {
        let counts = &bundle.edition.counts;
        let (users, groups) = (counts.users(), counts.groups());
        say!("Wrote a seed with {users} users and {groups} groups to {folder}.");
    } else {
        say!(
            "{NOTHING_TO_CHANGE}: the seed in {folder} has these accounts already. Only its time was renewed."
        );
    }
    if head.is_readable() {
        say!(
            "The seed is readable by whoever gets it, since there is no {secret_file}. `nsswarm \
             keygen --out KEY --secret add` makes one."
        );
    }
    Ok(())
}
