//! Users and groups, as far as they are compared alike.

use std::collections::HashSet;

use nsswarm_core::Payload;
use nsswarm_core::text::printable;
use nsswarm_host::nss::{Group, Record, User};
use nsswarm_proto::{Table, is_servable_id};

use super::Reason;
use super::difference::{Database, Field};

pub(crate) trait Account: Record {
    const DATABASE: Database;

    fn name(&self) -> &[u8];
    fn password(&self) -> &[u8];
    fn id(&self) -> u32;
    /// The name and value of each field after the password, but not the members.
    fn fields(&self) -> Vec<(Field, Vec<u8>)>;
    /// Why we would never serve this entry.
    fn refusal(&self) -> Option<Reason>;

    /// As getent prints it, but with no hash and no members.
    fn line(&self) -> String {
        let mut parts = vec![printable(self.name()), masked(self.password())];
        parts.extend(self.fields().iter().map(|(_, value)| printable(value)));
        parts.join(":")
    }
}

impl Account for User {
    const DATABASE: Database = Database::Passwd;

    fn name(&self) -> &[u8] {
        &self.name
    }

    fn password(&self) -> &[u8] {
        &self.password
    }

    fn id(&self) -> u32 {
        self.uid
    }

    fn fields(&self) -> Vec<(Field, Vec<u8>)> {
        vec![
            (Field::Uid, self.uid.to_string().into()),
            (Field::Gid, self.gid.to_string().into()),
            (Field::Gecos, self.gecos.clone()),
            (Field::Home, self.home.clone()),
            (Field::Shell, self.shell.clone()),
        ]
    }

    fn refusal(&self) -> Option<Reason> {
        let ids = [self.uid, self.gid];
        refusal(&ids, &[&self.name, &self.home, &self.shell])
    }
}

impl Account for Group {
    const DATABASE: Database = Database::Group;

    fn name(&self) -> &[u8] {
        &self.name
    }

    fn password(&self) -> &[u8] {
        &self.password
    }

    fn id(&self) -> u32 {
        self.gid
    }

    fn fields(&self) -> Vec<(Field, Vec<u8>)> {
        vec![(Field::Gid, self.gid.to_string().into())]
    }

    fn refusal(&self) -> Option<Reason> {
        refusal(&[self.gid], &[&self.name])
    }
}

pub(crate) fn as_served_gecos(gecos: &[u8]) -> Vec<u8> {
    let mended = |byte: &u8| if breaks_a_line(byte) { b' ' } else { *byte };
    gecos.iter().map(mended).collect()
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
pub(crate) fn masked(password: &[u8]) -> String {
    if password.len() <= 2 {
        printable(password)
    } else {
        "(hidden)".to_owned()
    }
}

/// The ids that several accounts of a table have.
pub(crate) fn shared_ids(snapshot: &Payload, table: Table) -> HashSet<u32> {
    let mut seen = HashSet::new();
    let ids = snapshot.records(table).map(|account| account.id());
    ids.filter(|&id| !seen.insert(id)).collect()
}
