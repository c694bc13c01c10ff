//! What the directory says on one user's logins.

use bincode::config::standard;
use bincode::{Decode, Encode};
use nsswarm_proto::Section;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;

/// A user of whom it says nothing has no record. In a record the id is the uid, and the extra bytes
/// are this in bincode. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Permit {
    pub is_disabled: bool,
    pub is_filtered_out: bool,
    pub starts: Option<u64>,
    /// The end of a lockout for wrong passwords.
    pub locked_until: Option<u64>,
    pub expires: Option<u64>,
    /// The values of `host` and of `authorizedService`.
    pub hosts: Vec<Vec<u8>>,
    pub services: Vec<Vec<u8>>,
    /// The directory's primary gid, where another is served.
    pub primary_gid: Option<u32>,
    /// The name of the user's source, unless it is the first. `Facts::source_of` gives either.
    pub source: Option<String>,
    /// The directory's name for a user whom an override has renamed.
    pub original_name: Option<Vec<u8>>,
    /// The directory's uid for a user to whom an override has given another.
    pub original_uid: Option<u32>,
    /// What HBAC rules call the user, where that is not the served name. It is empty for a user whom
    /// no rule can name.
    pub hbac_name: Option<Vec<u8>>,
    /// What the directory now says of a user whose record a hold or a pin keeps.
    pub is_gone: bool,
    pub has_no_shell: bool,
    pub new_name: Option<Vec<u8>>,
    /// A group of `deny_groups` that the user was in, and whose members the server no longer shows.
    pub hidden_group: Option<String>,
    /// Some of these limits are ones that the server no longer shows.
    pub has_hidden_limits: bool,
}

impl Permit {
    /// A record that cannot be read bars its user.
    pub fn read(record: Record) -> Self {
        let limited = standard().with_limit::<{ 1 << 27 }>();
        match bincode::decode_from_slice(record.extra(), limited) {
            Ok((permit, size)) if size == record.extra().len() => permit,
            _ => Self {
                is_disabled: true,
                ..Self::default()
            },
        }
    }

    pub fn write(&self, name: &[u8], uid: u32, writer: &mut Writer) {
        let bytes = bincode::encode_to_vec(self, standard());
        let bytes = bytes.expect("writing to memory cannot fail");
        writer.record(Section::Permits, name, uid, &bytes);
    }

    /// Whether an admin has ended the account, as is done to somebody who leaves.
    pub(crate) fn has_ended(&self, now: u64) -> bool {
        self.is_disabled || self.expires.is_some_and(|time| time <= now)
    }
}
