//! Compares what pam_unix would go by: when an account expires, and which password applies.

use nsswarm_host::nss::{Shadow, User};
use nsswarm_proto::Key;

use super::comparison::{Comparison, Lookup};

const AGEING: [&str; 6] = ["last_change", "min", "max", "warn", "inactive", "expire"];

/// The password that pam_unix would check a user's against.
#[derive(PartialEq)]
enum Password<'a> {
    /// Nothing matches, as with `*` or a locked hash.
    Unusable,
    Empty,
    Hash(&'a [u8]),
}

impl<'a> Password<'a> {
    fn of(user: &'a User, shadow: Option<&'a Shadow>) -> Self {
        let field = match shadow {
            Some(shadow) => &shadow.password[..],
            None => &user.password[..],
        };
        match field {
            [] => Self::Empty,
            b"x" | [b'*' | b'!' | b'#', ..] => Self::Unusable,
            hash => Self::Hash(hash),
        }
    }

    fn describe(&self) -> &'static str {
        match self {
            Self::Unusable => "no usable password",
            Self::Empty => "an empty password",
            Self::Hash(_) => "a password",
        }
    }
}

/// Whether pam_unix would look for the user's shadow record.
fn is_shadowed(user: &User) -> bool {
    user.password == b"x" || user.password.strip_prefix(b"##") == Some(&user.name)
}

impl Comparison {
    pub(crate) fn shadow(&mut self, ours: &User, theirs: &User) {
        // Only root may read shadow records from most services, and sssd has none.
        let mut our_record = None;
        if is_shadowed(ours) {
            our_record = self
                .warm
                .get::<Shadow>(Key::Name(&ours.name))
                .unwrap_or(None);
        }
        let mut their_record = None;
        if is_shadowed(theirs) || our_record.is_some() {
            their_record = self
                .other
                .get::<Shadow>(Key::Name(&theirs.name))
                .unwrap_or(None);
        }
        let lookup = Lookup("shadow", &ours.name);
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
        if !is_shadowed(theirs) {
            their_record = None;
        }
        let our_password = Password::of(ours, our_record.as_ref());
        let their_password = Password::of(theirs, their_record.as_ref());
        let sides = match (&our_password, &their_password) {
            _ if our_password == their_password => return,
            (Password::Hash(_), Password::Hash(_)) => ["one password", "another"],
            _ => [our_password.describe(), their_password.describe()],
        };
        self.record(
            lookup,
            "login_password",
            sides.map(|side| Some(side.into())),
            None,
        );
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
