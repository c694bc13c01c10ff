//! `nsswarm ssh-keys`.

use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Context;
use nsswarm_admin::client;
use nsswarm_core::edition::Sidecar;
use nsswarm_core::paths;
use nsswarm_core::text::printable;
use nsswarm_host::{access, account};
use nsswarm_proto::login::Verdict;
use nsswarm_proto::snapshot::Snapshot;
use nsswarm_proto::{Damaged, Key, Section, Table};
use nsswarm_reader::Mapping;

/// Print a user's SSH keys from the directory, as sshd's AuthorizedKeysCommand
///
/// It prints nothing for a user who is unknown or may not log in. It needs ssh_keys = true under
/// [accounts], and works for any caller, with the directory down and with the daemon stopped.
#[derive(clap::Args)]
pub struct Args {
    user: OsString,
}

/// The keys of one user, as lines of an authorized_keys file.
struct Keys {
    uid: u32,
    lines: Vec<u8>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let name = args.user.as_bytes();
    let Some(keys) = keys_of(name)? else {
        return Ok(ExitCode::SUCCESS);
    };
    match refusal(name, keys.uid)? {
        None => io::stdout().write_all(&keys.lines)?,
        Some(reason) => {
            let _ = writeln!(
                io::stderr(),
                "nsswarm: no keys for {}: {reason}",
                printable(name)
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The file is mapped rather than read, since anybody who reaches sshd can cause this, and the file
/// may be large.
fn keys_of(name: &[u8]) -> anyhow::Result<Option<Keys>> {
    let path = paths::live_sidecar(Sidecar::SshKeys);
    let Some(file) = Mapping::open(
        &CString::new(path.as_os_str().as_bytes())?,
        nsswarm_proto::paths::LIVE_FOLDER,
    ) else {
        let cure = "set ssh_keys = true under [accounts], on a bundle's head too, and see `nsswarm status`";
        let _ = writeln!(
            io::stderr(),
            "nsswarm: no SSH keys are served, as {} is missing or unusable; {cure}",
            path.display()
        );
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
    found
        .ok()
        .with_context(|| format!("{} is damaged; restart nsswarm", path.display()))
}

/// Why the keys of the directory's user with this name and uid must not be given out, if they must
/// not.
fn refusal(name: &[u8], uid: u32) -> anyhow::Result<Option<&'static str>> {
    let mapped = Mapping::open(
        nsswarm_proto::paths::SNAPSHOT,
        nsswarm_proto::paths::LIVE_FOLDER,
    );
    let judged = mapped.and_then(|file| file.read(|snapshot| Ok(judge(snapshot, name, uid)?)).ok());
    let reason = match judged {
        Some(reason) => reason,
        // With `mapped = false`, only the daemon has the snapshot.
        None => judge(client::snapshot()?.snapshot(), name, uid)?,
    };
    if reason.is_some() {
        return Ok(reason);
    }
    // sshd logs in whoever the name resolves to, and local accounts come first.
    if account::uid_of(name).is_some_and(|resolved| resolved != uid) {
        return Ok(Some(
            "on this node the name belongs to an account with another uid",
        ));
    }
    Ok(None)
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
