//! `nsswarm ssh-keys`.

use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::anyhow;
use nsswarm_admin::client;
use nsswarm_core::text::printable;
use nsswarm_core::{Sidecar, paths};
use nsswarm_host::{access, account};
use nsswarm_proto::login::Verdict;
use nsswarm_proto::paths::{LIVE_FOLDER, SNAPSHOT};
use nsswarm_proto::snapshot::Snapshot;
use nsswarm_proto::{Damaged, Key, Section, Table};
use nsswarm_reader::Mapping;

use super::complain;

/// Print a user's SSH keys from the directory, as sshd's AuthorizedKeysCommand
///
/// It prints nothing for a user who is unknown or may not log in. It needs ssh_keys = true under
/// [accounts], and works for any caller, with the directory down and with the daemon stopped.
#[derive(clap::Args)]
pub(super) struct Args {
    user: OsString,
}

/// The keys of one user, as lines of an authorized_keys file.
struct Keys {
    uid: u32,
    lines: Vec<u8>,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let name = args.user.as_bytes();
    let Some(keys) = keys_of(name)? else {
        return Ok(());
    };
    match refusal(name, keys.uid)? {
        None => io::stdout().write_all(&keys.lines)?,
        Some(reason) => complain(&format!("no keys for {}: {reason}", printable(name))),
    }
    Ok(())
}

/// The file is mapped rather than read, since anybody who reaches sshd can cause this, and the file
/// may be large.
fn keys_of(name: &[u8]) -> anyhow::Result<Option<Keys>> {
    let path = paths::live_sidecar(Sidecar::SshKeys);
    let shown = path.display();
    let Some(file) = Mapping::open(&CString::new(path.as_os_str().as_bytes())?, LIVE_FOLDER) else {
        let fault = format!("no SSH keys are served, as {shown} is missing or unusable");
        let cure = "set ssh_keys = true under [accounts], on a bundle's head too, and see `nsswarm status`";
        complain(&format!("{fault}; {cure}"));
        return Ok(None);
    };
    let found = file.read(|sidecar| {
        let Some(section) = sidecar.section(Section::SshKeys)? else {
            return Ok(None);
        };
        let record = section.find(name)?;
        Ok(record.map(|record| Keys {
            uid: record.id(),
            lines: record.extra().to_vec(),
        }))
    });
    found.map_err(|_| anyhow!("{shown} is damaged; restart nsswarm"))
}

/// Why the keys of the directory's user with this name and uid must not be given out, if they must
/// not.
fn refusal(name: &[u8], uid: u32) -> anyhow::Result<Option<&'static str>> {
    let mapped = Mapping::open(SNAPSHOT, LIVE_FOLDER);
    let judged = mapped.and_then(|file| file.read(|snapshot| Ok(judge(snapshot, name, uid)?)).ok());
    let reason = match judged {
        Some(reason) => reason,
        // With `mapped = false`, only the daemon has the snapshot.
        None => judge(client::snapshot()?.snapshot(), name, uid)?,
    };
    // sshd logs in whoever the name resolves to, and local accounts come first.
    if reason.is_none() && account::uid_of(name).is_some_and(|resolved| resolved != uid) {
        let reason = "on this node the name belongs to an account with another uid";
        return Ok(Some(reason));
    }
    Ok(reason)
}

fn judge(snapshot: Snapshot, name: &[u8], uid: u32) -> Result<Option<&'static str>, Damaged> {
    // The snapshot and the keys are two files, and one may be a moment newer.
    let user = snapshot.find(Table::Users, Key::Name(name))?;
    let is_same_user = user.is_some_and(|user| user.id() == uid);
    Ok(match access::verdict(snapshot, name) {
        Verdict::Admitted if is_same_user => None,
        Verdict::Refused(refusal) => Some(refusal.reason()),
        _ => Some("the directory no longer has this user"),
    })
}
