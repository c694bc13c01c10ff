//! What an admin has laid over the source's word: a pin, and blocked users.

use std::collections::BTreeSet;
use std::sync::Arc;

use nsswarm_proto::login::Rule;
use nsswarm_proto::snapshot::{Assembly, Writer};
use nsswarm_proto::{Part, Section};

use super::edition::Edition;
use super::payload::Payload;

/// Users' names.
pub type Blocked = BTreeSet<Vec<u8>>;

/// An admin's order.
#[derive(Clone, Debug)]
pub enum Steer {
    /// Serve the edition whose id begins with this.
    Pin(String),
    Unpin,
    Block(Vec<u8>),
    Unblock(Vec<u8>),
}

/// The most that orders have changed since the daemon started. That must reach a head's nodes even if the source has
/// not answered since.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Steered {
    Nothing,
    /// A user was blocked or unblocked.
    Blocks,
    /// A pin was set or lifted.
    Edition,
}

#[derive(Clone, Default)]
pub struct Steering {
    pub pin: Option<Pin>,
    pub blocked: Arc<Blocked>,
}

#[derive(Clone)]
pub struct Pin {
    /// `Edition::id`, as the history has it.
    pub id: String,
    pub edition: Edition,
}

impl Steering {
    pub fn pinned_id(&self) -> Option<&str> {
        self.pin.as_ref().map(|pin| pin.id.as_str())
    }

    /// The edition to serve, where `latest` is what the source gives.
    ///
    /// A pin takes back the directory's records alone. The access lists, a head's blocks and the password hashes stay
    /// the latest. A head writes its blocks into the snapshot, for its nodes.
    pub fn applied_to(&self, latest: &Edition, is_head: bool) -> Edition {
        let mut edition = latest.clone();
        if let Some(pin) = &self.pin {
            edition.snapshot = Arc::clone(&pin.edition.snapshot);
            for (sidecar, payload) in &mut edition.sidecars {
                if let Some(pinned) = pin.edition.sidecar(*sidecar)
                    && !sidecar.is_secret()
                {
                    *payload = Arc::clone(pinned);
                }
            }
        }
        let mut access = latest.snapshot.part(Section::Access.into()).map(Vec::from);
        if is_head {
            access = access.map(|_| access_with(&latest.snapshot, &self.blocked));
        }
        if let Some(access) = access
            && edition.snapshot.part(Section::Access.into()) != Some(&access)
        {
            edition.snapshot = Arc::new(with_access(&edition.snapshot, &access, &latest.snapshot));
        }
        match self.pin {
            Some(_) => Edition::new(edition.snapshot, edition.sidecars, edition.skipped),
            None => edition,
        }
    }
}

/// The users whom the head that made this snapshot has blocked.
pub fn blocked_in(snapshot: &Payload) -> Blocked {
    let mut blocked = Blocked::new();
    for record in snapshot.records(Section::Access) {
        if let Ok(Rule::BlockUser(name)) = Rule::read(record) {
            blocked.insert(name.into());
        }
    }
    blocked
}

/// The records of the snapshot's access section, with `blocked` in the place of its own blocks.
fn access_with(snapshot: &Payload, blocked: &Blocked) -> Vec<u8> {
    let mut writer = Writer::default();
    for name in blocked {
        Rule::BlockUser(name).write(&mut writer);
    }
    let blocks = writer
        .records(Section::Access.into())
        .expect("a blocked name was a served name");
    let mut records = blocks.unwrap_or_default().to_vec();
    for record in snapshot.records(Section::Access) {
        if !matches!(Rule::read(record), Ok(Rule::BlockUser(_))) {
            records.extend(record.bytes());
        }
    }
    records
}

/// `snapshot` with these access records. A section that it lacks, as one of 0.1.0 does, comes from `latest`.
fn with_access(snapshot: &Payload, access: &[u8], latest: &Payload) -> Payload {
    let mut assembly = Assembly::new(snapshot.snapshot().folds_case());
    for part in Part::all() {
        if part == Part::Section(Section::Access) {
            assembly.append(part, access);
        } else if let Some(records) = snapshot.part(part).or_else(|| latest.part(part)) {
            assembly.append(part, records);
        }
    }
    let bytes = assembly
        .finish()
        .expect("a few rules more fit in a payload");
    Payload::new(bytes).expect("a payload that was just assembled can be read")
}
