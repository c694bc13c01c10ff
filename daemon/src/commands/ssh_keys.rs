//! `nsswarm ssh-keys`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use nix::unistd::User;
use nsswarm_admin::sshd;
use nsswarm_core::text::printable;
use nsswarm_core::{Sidecar, paths};
use nsswarm_host::ssh_keys::KeyFile;
use nsswarm_host::{access, account, syslog};
use nsswarm_proto::Key;
use nsswarm_proto::login::{Refusal, SSHD, Verdict};
use nsswarm_reader::login;

use super::complain;

/// Print a user's SSH keys from the directory, as sshd's AuthorizedKeysCommand
///
/// It prints nothing for a user who is unknown or may not log in. It needs ssh_keys = true under
/// [accounts], and works for any caller, with the directory down and with the daemon stopped.
#[derive(clap::Args)]
pub(super) struct Args {
    user: OsString,
    /// The key command to run for a user whom nsswarm neither serves nor bars
    #[arg(last = true, value_name = "FALLBACK")]
    fallback: Vec<OsString>,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let name = args.user.as_bytes();
    if let [program, arguments @ ..] = &args.fallback[..]
        && is_left_to_fallback(name)
    {
        let context = || format!("cannot run {}", program.display());
        // sshd has checked only this program.
        sshd::check_program(program.as_ref()).with_context(context)?;
        let error = Command::new(program).args(arguments).exec();
        return Err(error).with_context(context);
    }
    let Some(file) = KeyFile::open() else {
        let path = paths::live_sidecar(Sidecar::SshKeys);
        let fault = format!(
            "no SSH keys are served, as {} is missing or unusable",
            path.display()
        );
        let cure = "set ssh_keys = true under [accounts], on a bundle's head too, and see `nsswarm status`";
        complain(&format!("{fault}; {cure}"));
        return Ok(());
    };
    let Some(keys) = file.keys_of(name)? else {
        return Ok(());
    };
    nsswarm_reader::usage::report(name);
    match refusal(name, keys.uid) {
        None => io::stdout().write_all(&keys.lines)?,
        // sshd never reaches PAM without a key, so nothing else would log the cause.
        Some(reason) => {
            let message = format!("no keys for {}: {reason}", printable(name));
            syslog::authpriv(&message);
            complain(&message);
        }
    }
    Ok(())
}

/// Whether nsswarm neither serves nor bars the account that this name leads to.
///
/// The old tool knows a user by spellings that we do not, so the name and the uid that it gives
/// must be unknown too. A name that we know is never resolved, and so never waits for that tool.
fn is_left_to_fallback(name: &[u8]) -> bool {
    let is_unknown = |key: Key| login::verdict(key, SSHD.as_bytes()) == Verdict::Unknown;
    if !is_unknown(Key::Name(name)) {
        return false;
    }
    let Ok(Ok(Some(user))) = str::from_utf8(name).map(User::from_name) else {
        return false;
    };
    is_unknown(Key::Name(user.name.as_bytes())) && is_unknown(Key::Id(user.uid.as_raw()))
}

/// Why the keys of the directory's user with this name and uid must not be given out, if they must
/// not.
fn refusal(name: &[u8], uid: u32) -> Option<&'static str> {
    let service = SSHD.as_bytes();
    match access::verdict(name, service) {
        Verdict::Admitted => {}
        Verdict::Unknown => return Some(Refusal::Gone.reason()),
        Verdict::Refused(refusal) => {
            if refusal == Refusal::Withheld {
                login::have_cause_logged(name, service);
            }
            return Some(refusal.reason());
        }
    }
    // sshd logs in whoever the name resolves to. Local accounts come first, and the snapshot may be
    // a moment newer than the keys.
    let is_another = account::uid_of(name).is_some_and(|resolved| resolved != uid);
    is_another.then_some("on this node the name belongs to an account with another uid")
}
