//! `nsswarm check`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ValueHint;
use nsswarm_admin::doctor;
use nsswarm_core::config::{Config, SITE_FOLDER, Seed};
use nsswarm_core::entries::Body;
use nsswarm_core::paths;
use nsswarm_core::text::printable;
use nsswarm_host::wiring;

use crate::engine::Setup;
use crate::node::Live;
use crate::store::Store;
use crate::{bundle, daemon};

/// Validate the configuration and the cluster's own accounts, and read the secrets, the keys and the seed that it names
///
/// It contacts no server; `nsswarm doctor` does.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Inspect the unbooted image in this folder: what it would serve at its first boot, and
    /// whether it is enabled
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    root: Option<PathBuf>,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
    let warnings = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr);
    warnings.without_time().with_target(false).init();
    if let Some(root) = &args.root {
        let cure = "name the image's folder, and run as root";
        std::os::unix::fs::chroot(root)
            .and_then(|()| std::env::set_current_dir("/"))
            .with_context(|| format!("cannot enter {} ({cure})", root.display()))?;
    }
    let config = Setup::load(config_path)?.config;
    if config.bundle().is_none() {
        check_site(&config)?;
    }
    // To try a user takes a shell, and nothing of an image is run.
    if args.root.is_none() {
        check_as_daemon(&config)?;
    }
    if let Some(seed) = &config.seed {
        describe_seed(seed, &config)?;
    }
    say!("{} is valid", config_path.display());
    if args.root.is_some() {
        describe_image(config.seed.is_some())?;
    }
    Ok(())
}

/// Reads the cluster's own accounts, as the daemon would.
fn check_site(config: &Config) -> anyhow::Result<()> {
    let fetched = nsswarm_source::site::read(Path::new(SITE_FOLDER), config);
    let fetched = fetched.context(SITE_FOLDER)?;
    for warning in &fetched.warnings {
        tracing::warn!("{warning}");
    }
    for entry in fetched.entries.iter() {
        if let Body::Unusable(fault) = entry.body {
            bail!("{}: {fault}", printable(entry.origin));
        }
    }
    Ok(())
}

/// Root reads any file, so this asks what the daemon's user may. Keys and passwords only get a
/// warning, since a deployment may hand them over after the check.
fn check_as_daemon(config: &Config) -> anyhow::Result<()> {
    for (path, fault) in doctor::closed_to_daemon(config) {
        ensure!(!path.starts_with(SITE_FOLDER), fault);
        tracing::warn!("{fault}");
    }
    Ok(())
}

fn describe_seed(seed: &Seed, config: &Config) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let offer = runtime.block_on(bundle::seed(seed, config));
    // A thread that hangs on a mount must not hold up the exit.
    runtime.shutdown_background();
    let offer = offer.map_err(|failure| {
        anyhow!("the seed cannot be used; `nsswarm seed` writes one: {failure}")
    })?;
    say!(
        "The seed in {} has {} users and {} groups, as of {}; its snapshot is {:.12}.",
        seed.directory.display(),
        offer.edition.counts.users(),
        offer.edition.counts.groups(),
        humantime::format_rfc3339_seconds(offer.info.revision.checked.wall),
        offer.edition.snapshot.id.to_hex()
    );
    Ok(())
}

fn describe_image(has_seed: bool) -> anyhow::Result<()> {
    let start = daemon::read_start(&mut Store::on_disk(), Live::default(), false);
    match start.served() {
        Some(saved) => say!(
            "At boot it serves the {} users that a daemon left in {}; empty that folder to start from a seed.",
            saved.counts.users(),
            paths::durable_folder().display()
        ),
        None if has_seed => say!("At boot it serves the seed."),
        None => {
            say!("At boot it serves nobody until its source answers, since it has no [seed].")
        }
    }
    let hashes = paths::hashes();
    if hashes.exists() {
        let path = hashes.display();
        say!("It holds password hashes, in {path}; remove that file.");
    }
    if wiring::nsswitch_is_wrong() {
        say!("Its nsswitch.conf does not use nsswarm; run `nsswarm enable --force` in the image.");
    } else if wiring::has_pam_module() {
        say!("Its nsswitch.conf and its PAM stacks use nsswarm.");
    } else {
        say!("Its nsswitch.conf uses nsswarm, and its PAM stacks do not.");
    }
    Ok(())
}
