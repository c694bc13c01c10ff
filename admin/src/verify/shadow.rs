//! Compares what pam_unix would go by: when an account expires, and which password applies.

use nsswarm_host::nss::{Shadow, User};
use nsswarm_proto::Key;

use super::difference::{Database, Field};
use super::{Comparison, Lookup};

const AGEING: [Field; 6] = [
    Field::LastChange,
    Field::Min,
    Field::Max,
    Field::Warn,
    Field::Inactive,
    Field::Expire,
];

/// The password that pam_unix would check a user's against. It is `None` if nothing matches, as
/// with `*` or a locked hash.
fn password<'a>(user: &'a User, shadow: Option<&'a Shadow>) -> Option<&'a [u8]> {
    let field = shadow.map_or(&user.password, |shadow| &shadow.password);
    match &field[..] {
        b"x" | [b'*' | b'!' | b'#', ..] => None,
        hash => Some(hash),
    }
}

fn describe(password: Option<&[u8]>) -> &'static str {
    match password {
        None => "no usable password",
        Some([]) => "an empty password",
        Some(_) => "a password",
    }
}

/// Whether pam_unix would look for the user's shadow record.
fn is_shadowed(user: &User) -> bool {
    user.password == b"x" || user.password.strip_prefix(b"##") == Some(&user.name)
}

impl Comparison {
    pub(crate) fn shadow(&mut self, ours: &User, theirs: &User) {
        // Only root may read shadow records from most services, and sssd has none.
        let mut our_record: Option<Shadow> = None;
        if is_shadowed(ours) {
            our_record = self.warm.get(Key::Name(&ours.name)).unwrap_or(None);
        }
        let mut their_record: Option<Shadow> = None;
        if is_shadowed(theirs) || our_record.is_some() {
            their_record = self.other.get(Key::Name(&theirs.name)).unwrap_or(None);
        }
        let lookup = Lookup(Database::Shadow, &ours.name);
        match (&our_record, &their_record) {
            (Some(ours), Some(theirs)) => self.ageing(lookup, ours.ageing, theirs.ageing),
            (None, Some(theirs)) if !is_shadowed(ours) => {
                self.ageing(lookup, [-1; 6], theirs.ageing)
            }
            _ => {}
        }
        if !self.is_root {
            return;
        }
        let their_record = their_record.filter(|_| is_shadowed(theirs));
        let our_password = password(ours, our_record.as_ref());
        let their_password = password(theirs, their_record.as_ref());
        let sides = match (our_password, their_password) {
            _ if our_password == their_password => return,
            (Some([_, ..]), Some([_, ..])) => ["one password", "another"],
            _ => [describe(our_password), describe(their_password)],
        };
        let sides = sides.map(|side| Some(side.into()));
        self.record(lookup, Field::LoginPassword, sides, None);
    }

    fn ageing(&mut self, lookup: Lookup, ours: [i64; 6], theirs: [i64; 6]) {
        for (index, field) in AGEING.into_iter().enumerate() {
            if ours[index] != theirs[index] {
                let sides = [ours, theirs].map(|side| Some(side[index].to_string()));
                self.record(lookup, field, sides, None);
            }
        }
    }
}
