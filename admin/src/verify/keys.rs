//! Compares a user's SSH keys with those that sshd's old key command prints.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nsswarm_core::kinds;
use nsswarm_core::text::printable;
use nsswarm_host::access;
use nsswarm_host::nss::User;
use nsswarm_host::ssh_keys::KeyFile;
use nsswarm_proto::login::{SSHD, Verdict};

use super::difference::{Database, Field};
use super::members::one_sided;
use super::{Comparison, Extras, Lookup};
use crate::sshd::{self, KeyCommand, SSSD_SOCKET};

const SSSD_COMMAND: &str = "/usr/bin/sss_ssh_authorizedkeys";

/// The command that gives the old keys.
pub(super) struct Keys(KeyCommand);

impl Keys {
    /// sshd's old command, or else sssd's. `None` if there is neither, or nsswarm serves no keys.
    pub(super) fn of_host(has_sssd: bool) -> Result<Option<Self>> {
        if KeyFile::open().is_none() {
            return Ok(None);
        }
        let mut command = sshd::old_key_command()?;
        if command.is_none() && has_sssd && Path::new(SSSD_SOCKET).exists() {
            let words = vec![SSSD_COMMAND.into(), "%u".into()];
            command = Some(KeyCommand { words, user: None });
        }
        // sshd would not run a program that others can replace, and neither does root here.
        let is_safe = |command: &KeyCommand| {
            let program = command.words.first().map(Path::new);
            program.is_some_and(|program| sshd::check_program(program).is_ok())
        };
        Ok(command.filter(is_safe).map(Self))
    }

    /// The command for one user. `None` if it needs what only a real login has, such as the key
    /// that was offered.
    fn words(&self, user: &User) -> Option<Vec<Vec<u8>>> {
        let expand = |word: &String| {
            let mut expanded = Vec::new();
            let mut bytes = word.bytes();
            while let Some(byte) = bytes.next() {
                if byte != b'%' {
                    expanded.push(byte);
                    continue;
                }
                match bytes.next()? {
                    b'%' => expanded.push(b'%'),
                    b'u' => expanded.extend(&user.name),
                    b'U' => expanded.extend(user.uid.to_string().bytes()),
                    b'h' => expanded.extend(&user.home),
                    _ => return None,
                }
            }
            Some(expanded)
        };
        self.0.words.iter().map(expand).collect()
    }
}

impl Comparison {
    /// `user` is the account that the name leads to on the new node.
    pub(super) fn keys(&mut self, user: &User) -> Result<()> {
        let is_local = self.local::<User>(&user.name).is_some();
        let Some(logins) = &mut self.logins else {
            return Ok(());
        };
        let Some(keys) = &logins.keys else {
            return Ok(());
        };
        let verdict = access::verdict(&user.name, SSHD.as_bytes());
        match verdict {
            // A user whom we do not serve keeps the old command, or has lost more than a key.
            Verdict::Unknown => return Ok(()),
            // A refusal shows in the logins, unless a local account shares the name.
            Verdict::Refused(_) if !is_local => return Ok(()),
            _ => {}
        }
        let Some(words) = keys.words(user) else {
            logins.keys = None;
            self.cannot_compare(
                "SSH keys",
                "sshd's key command needs what only a real login has",
            );
            return Ok(());
        };
        self.other.in_turn();
        let theirs = logins.old.run(words, keys.0.user.clone())?;
        let theirs = without_comments(&theirs.unwrap_or_default());
        // A refresh may have replaced the file since the last user.
        let ours = KeyFile::open()
            .map(|file| file.keys_of(&user.name))
            .transpose()?
            .flatten();
        let ours = ours.filter(|keys| verdict == Verdict::Admitted && keys.uid == user.uid);
        let ours = without_comments(&ours.map(|keys| keys.lines).unwrap_or_default());
        self.summary.compared_keys = true;
        let mut extras = Extras::new();
        for (side, key) in one_sided(&ours, &theirs) {
            extras.entry(None).or_default()[side as usize].push(abridged(key));
        }
        self.record_sets(Lookup(Database::SshKeys, &user.name), Field::Keys, extras);
        Ok(())
    }
}

/// The options, type and data of each line that sshd can use.
fn without_comments(lines: &[u8]) -> BTreeSet<Vec<u8>> {
    let mut keys = BTreeSet::new();
    for line in lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let words = Vec::from_iter(
            line.split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty()),
        );
        // The data of every key begins with a small length.
        let data = words.iter().position(|word| word.starts_with(b"AAAA"));
        if let (Some(data), true) = (data, kinds::ssh_keys::is_line(line)) {
            keys.insert(words[..=data].join(&b' '));
        }
    }
    keys
}

/// A key with only the end of its data.
fn abridged(key: &[u8]) -> String {
    const SHOWN: usize = 12;
    let data_start = key
        .iter()
        .rposition(u8::is_ascii_whitespace)
        .unwrap_or_default();
    let (start, data) = key.split_at(data_start);
    let end = &data[data.len().saturating_sub(SHOWN)..];
    format!("{} ...{}", printable(start), printable(end))
}
