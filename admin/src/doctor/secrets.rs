//! The daemon must be able to read its files, and nobody else its secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use nsswarm_core::config::{Config, Source};
use nsswarm_host::account;

use super::{AS_ROOT, Check, listener};

pub(crate) fn examine(check: &mut Check, config: &Config, config_path: &Path) {
    // The daemon's own user if it runs, since it may have been started by hand.
    let running = listener(nsswarm_core::paths::socket())
        .and_then(|daemon| User::from_uid(daemon.uid().into()).ok()?);
    let user = running.or_else(|| User::from_name(account::NAME).ok()?);
    for (path, is_secret) in files(config, config_path) {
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
    if let Source::Ldap(ldap) = &config.source
        && let Some(keytab) = &ldap.keytab
    {
        examine_keytab(check, keytab, user.as_ref());
    }
    if !geteuid().is_root() {
        let limit = "only root can tell what the daemon's user may read";
        check.warn(limit, AS_ROOT);
    }
    check.otherwise_ok("the daemon can read its files, and no secret is open to all");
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

/// The files that the daemon reads, each with whether it is secret.
fn files(config: &Config, config_path: &Path) -> Vec<(PathBuf, bool)> {
    let mut secrets = Vec::new();
    let mut others = Vec::new();
    if let Some(publish) = &config.publish {
        secrets.push(publish.signing_key_file.clone());
    }
    if let Some(seed) = &config.seed {
        others.extend(seed.public_key_files.clone());
    }
    match config.source.clone() {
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
            if config.accounts.shadow {
                secrets.extend(existing("shadow"));
            }
        }
        Source::Nis(_) => {}
    }
    others.push(config_path.to_owned());
    let secrets = secrets.into_iter().map(|path| (path, true));
    let others = others.into_iter().map(|path| (path, false));
    secrets.chain(others).collect()
}
