//! Users and groups, as far as they are compared alike.

use nsswarm_core::text::printable;
use nsswarm_host::nss::{Group, Record, User};
use nsswarm_proto::is_servable_id;

use super::Reason;

/// sssd gives its copies of local accounts this password field, and the directory's accounts `*`.
const LOCAL_PASSWORD_FIELD: &[u8] = b"x";

/// The name of a field, and its value.
pub(crate) type Field = (&'static str, Vec<u8>);

pub(crate) trait Account: Record {
    const DATABASE: &'static str;

    fn name(&self) -> &[u8];
    fn id(&self) -> u32;
    /// As getent prints it, but with no hash and no members.
    fn line(&self) -> String;
    /// Why we would never serve this entry.
    fn refusal(&self) -> Option<Reason>;
    /// All fields but the name and the members.
    fn fields(&self) -> Vec<Field>;
    /// Whether this answer of sssd's is its copy of `local`, and not the directory's account of
    /// that name.
    fn is_copy_of(&self, local: &Self) -> bool;
}

impl Account for User {
    const DATABASE: &'static str = "passwd";

    fn name(&self) -> &[u8] {
        &self.name
    }

    fn id(&self) -> u32 {
        self.uid
    }

    fn line(&self) -> String {
        let [name, gecos, home, shell] =
            [&self.name, &self.gecos, &self.home, &self.shell].map(printable);
        format!(
            "{name}:{}:{}:{}:{gecos}:{home}:{shell}",
            masked(&self.password),
            self.uid,
            self.gid
        )
    }

    fn refusal(&self) -> Option<Reason> {
        refusal(
            &[self.uid, self.gid],
            &[&self.name, &self.home, &self.shell],
        )
    }

    fn is_copy_of(&self, local: &Self) -> bool {
        self.uid == local.uid && self.password == LOCAL_PASSWORD_FIELD
    }

    fn fields(&self) -> Vec<Field> {
        vec![
            ("password", self.password.clone()),
            ("uid", self.uid.to_string().into()),
            ("gid", self.gid.to_string().into()),
            ("gecos", self.gecos.clone()),
            ("home", self.home.clone()),
            ("shell", self.shell.clone()),
        ]
    }
}

impl Account for Group {
    const DATABASE: &'static str = "group";

    fn name(&self) -> &[u8] {
        &self.name
    }

    fn id(&self) -> u32 {
        self.gid
    }

    fn line(&self) -> String {
        format!(
            "{}:{}:{}",
            printable(&self.name),
            masked(&self.password),
            self.gid
        )
    }

    fn refusal(&self) -> Option<Reason> {
        refusal(&[self.gid], &[&self.name])
    }

    fn is_copy_of(&self, local: &Self) -> bool {
        self.gid == local.gid && self.password == LOCAL_PASSWORD_FIELD
    }

    fn fields(&self) -> Vec<Field> {
        vec![
            ("password", self.password.clone()),
            ("gid", self.gid.to_string().into()),
        ]
    }
}

/// The two values of a field as they are shown, and the reason if they differ on purpose. `None` if
/// they count as equal.
pub(crate) fn mismatch(
    field: &str,
    ours: &[u8],
    theirs: &[u8],
) -> Option<([String; 2], Option<Reason>)> {
    if field == "password" {
        let shown = [ours, theirs].map(masked);
        return (shown[0] != shown[1]).then_some((shown, Some(Reason::PasswordField)));
    }
    let spaced = theirs
        .iter()
        .map(|byte| if breaks_a_line(byte) { &b' ' } else { byte });
    let reason = (field == "gecos" && spaced.eq(ours)).then_some(Reason::Gecos);
    (ours != theirs).then(|| ([ours, theirs].map(printable), reason))
}

fn breaks_a_line(byte: &u8) -> bool {
    matches!(byte, b':' | b'\n')
}

/// `texts` begins with the name.
fn refusal(ids: &[u32], texts: &[&[u8]]) -> Option<Reason> {
    if ids.contains(&0) || texts[0] == b"root" {
        return Some(Reason::Root);
    }
    let is_broken = !ids.iter().copied().all(is_servable_id)
        || texts.iter().copied().flatten().any(breaks_a_line);
    is_broken.then_some(Reason::Unservable)
}

/// NIS hands out hashes, and this output ends up in tickets.
fn masked(password: &[u8]) -> String {
    if password.len() <= 2 {
        printable(password)
    } else {
        "(hidden)".to_owned()
    }
}
