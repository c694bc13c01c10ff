//! The daemon must be able to read its files, and nobody else its secrets.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use nsswarm_core::config::{Config, Publish, SITE_FOLDER, Source};
use nsswarm_host::{account, secret_file};

use super::{AS_ROOT, Check, Level, listener};
use crate::{client, daemon_files};

/// The daemon's own user if it runs, since it may have been started by hand, or else the package's.
fn daemon_user() -> Option<User> {
    let running = listener(nsswarm_core::paths::socket())
        .and_then(|daemon| User::from_uid(daemon.uid().into()).ok()?);
    running.or_else(|| User::from_name(account::NAME).ok()?)
}

/// Each file of this configuration that the daemon's user cannot read, with the fault and its cure.
/// Only root can tell.
pub fn closed_to_daemon(config: &Config) -> Vec<(PathBuf, String)> {
    let mut paths = Vec::from_iter(files(config).into_iter().map(|(path, _)| path));
    if config.bundle().is_none() {
        paths.insert(0, SITE_FOLDER.into());
    }
    paths.retain(|path| path.exists() && !daemon_files::is_public(path));
    if paths.is_empty() || !geteuid().is_root() {
        return Vec::new();
    }
    let Some(user) = daemon_user() else {
        return Vec::new();
    };
    let mut closed = Vec::new();
    for path in paths {
        if account::can_read(&user, &path).is_ok_and(|can| !can) {
            let (name, shown) = (&user.name, path.display());
            let fault = format!(
                "the user {name} cannot read {shown}; run `chgrp {name} {shown} && chmod g+rX \
                 {shown}`, and check the folders above it"
            );
            closed.push((path, fault));
        }
    }
    closed
}

pub(crate) fn examine(check: &mut Check, config: &Config, config_path: &Path) {
    let user = daemon_user();
    let mut files = files(config);
    files.push((config_path.to_owned(), config.access.is_private()));
    let has_systemd = Path::new("/run/systemd/system").exists();
    for (path, is_secret) in files {
        let shown = path.display();
        let name = user.as_ref().map_or(account::NAME, |user| &user.name);
        let cure = format!("run `chown root:{name} {shown} && chmod 640 {shown}`");
        let is_denied =
            |user| geteuid().is_root() && account::can_read(user, &path).is_ok_and(|can| !can);
        match fs::metadata(&path) {
            Err(error) => check.fail(
                format!("cannot find {shown}: {error}"),
                "create it, or run this as root",
            ),
            Ok(_) if has_systemd && daemon_files::is_hidden(&path) => check.fail(
                format!("the daemon's systemd unit hides {shown}"),
                "move it to /etc/nsswarm, and name it there",
            ),
            Ok(_) if user.as_ref().is_some_and(is_denied) => {
                let fault = format!("the user {name} cannot read {shown}");
                check.fail(fault, cure + ", and check the folders above it");
            }
            Ok(file) if is_secret && file.mode() & 0o004 != 0 => {
                check.warn(format!("anyone can read {shown}"), cure)
            }
            Ok(_) => {}
        }
    }
    for path in secret_files(config) {
        // Whether it can be read at all was checked above.
        if fs::File::open(&path).is_ok()
            && let Err(error) = secret_file::read(&path)
        {
            check.error(Level::Failure, error);
        }
    }
    if let Some(publish) = &config.publish {
        examine_encryption(check, publish);
    }
    for source in &config.sources {
        if let Source::Ldap(ldap) = &source.kind
            && let Some(keytab) = &ldap.keytab
        {
            examine_keytab(check, keytab, user.as_ref());
        }
    }
    if !geteuid().is_root() {
        let limit = "only root can tell what the daemon's user may read";
        check.warn(limit, AS_ROOT);
    }
    check.otherwise_ok("the daemon can read its files, and no secret is open to all");
}

/// A head must encrypt its bundles.
fn examine_encryption(check: &mut Check, publish: &Publish) {
    let key = publish.signing_key_file.display();
    let path = secret_file::beside_signing_key(&publish.signing_key_file);
    let shown = path.display();
    let last_steps = "beside the .pub file on every node, and then run `nsswarm reload` here";
    let is_readable = client::report().map(|report| report.bundle_readable);
    match (is_absent(&path), is_readable) {
        (true, Ok(true)) => check.fail(
            format!("the bundle is readable by whoever reaches it, since there is no {shown}"),
            format!("run `nsswarm keygen --out {key} --secret add`, copy the file {last_steps}"),
        ),
        (true, _) => check.fail(
            format!("{shown} is missing, which encrypts the bundle"),
            format!(
                "copy it from a node; if none has it, run `nsswarm keygen --out {key} --secret \
                 add`, copy the file {last_steps}"
            ),
        ),
        (false, Ok(true)) => check.fail(
            format!("the bundle is readable, since the daemon has not read {shown} yet"),
            format!("copy the file {last_steps}"),
        ),
        (false, _) => {}
    }
}

fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// The files of bundle secrets beside the keys. The source's check finds a missing one on a node.
fn secret_files(config: &Config) -> BTreeSet<PathBuf> {
    let mut public_keys = Vec::new();
    if let Source::Bundle(bundle) = config.first_source() {
        public_keys.extend(&bundle.public_key_files);
    }
    if let Some(seed) = &config.seed {
        public_keys.extend(&seed.public_key_files);
    }
    let mut paths = BTreeSet::new();
    for key in public_keys {
        paths.insert(secret_file::beside_public_key(key));
    }
    if let Some(publish) = &config.publish {
        paths.insert(secret_file::beside_signing_key(&publish.signing_key_file));
    }
    paths.retain(|path| !is_absent(path));
    paths
}

/// The daemon need not read a keytab, since root gets its tickets for it, and it should not read
/// the host's.
fn examine_keytab(check: &mut Check, keytab: &Path, user: Option<&User>) {
    const HOST_KEYTAB: &str = "/etc/krb5.keytab";
    let shown = keytab.display();
    let file = match fs::metadata(keytab) {
        Ok(file) => file,
        Err(error) => {
            let cure = "join this node to the domain, or correct keytab";
            return check.fail(format!("cannot find {shown}: {error}"), cure);
        }
    };
    let cure = format!("run `chown root: {shown} && chmod 600 {shown}`");
    if file.mode() & 0o004 != 0 {
        return check.warn(format!("anyone can read {shown}"), cure);
    }
    if let Some(user) = user
        && !user.uid.is_root()
        && keytab == Path::new(HOST_KEYTAB)
        && account::can_read(user, keytab).unwrap_or(false)
    {
        let name = &user.name;
        let risk =
            format!("the user {name} can read the host's key in {shown}, and has no need to");
        check.warn(risk, cure);
    }
}

/// The files that the daemon reads besides its configuration, each with whether it is secret.
fn files(config: &Config) -> Vec<(PathBuf, bool)> {
    let mut secrets = Vec::from_iter(secret_files(config));
    let mut others = Vec::new();
    if let Some(publish) = &config.publish {
        secrets.push(publish.signing_key_file.clone());
    }
    if let Some(seed) = &config.seed {
        others.extend(seed.public_key_files.clone());
    }
    for source in &config.sources {
        match source.kind.clone() {
            Source::Ldap(ldap) => {
                secrets.extend(ldap.bind_password_file);
                secrets.extend(ldap.client_key_file);
                others.extend(ldap.ca_file);
                others.extend(ldap.client_cert_file);
            }
            Source::Bundle(bundle) => {
                others.extend(bundle.public_key_files);
                others.extend(bundle.ca_file);
            }
            Source::Files(files) => {
                // Missing ones are the source check's to report.
                let existing = |name| Some(files.directory.join(name)).filter(|path| path.exists());
                others.extend(existing("passwd"));
                others.extend(existing("group"));
                secrets.extend(existing("shadow"));
            }
            Source::Site => others.extend(nsswarm_source::site::files()),
            Source::Nis(_) => {}
        }
    }
    let secrets = secrets.into_iter().map(|path| (path, true));
    let others = others.into_iter().map(|path| (path, false));
    secrets.chain(others).collect()
}
