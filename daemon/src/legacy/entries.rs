//! The file `entries`: the magic with the version, a BLAKE3 hash of the rest, and the body. In
//! version 2 that is a preamble in bincode, and the entries, each with a header.

use anyhow::{Context, bail, ensure};
use bincode::BorrowDecode;
use bincode::config::{legacy, standard};
use nsswarm_core::LoginFacts;
use nsswarm_core::entries::{
    Automount, Body, Entries, Entry, Group, Login, Netgroup, ServerId, User,
};

/// The version follows it, as one byte.
const MAGIC: &[u8; 15] = b"nsswarm entries";

#[derive(Default, bincode::Decode)]
pub(super) struct Preamble {
    /// The id of the snapshot that was served with the entries.
    pub snapshot: [u8; 32],
    /// That of the file of password hashes which goes with them, if there is one.
    _hashes: Option<[u8; 32]>,
    pub sync_cookie: String,
    _refused: Vec<u64>,
    logins: u32,
}

impl Preamble {
    pub(super) fn logins(&self) -> LoginFacts {
        match self.logins {
            1 => LoginFacts::Flags,
            2 => LoginFacts::FlagsAndFilter,
            _ => LoginFacts::None,
        }
    }
}

pub(super) fn decode(bytes: &[u8]) -> anyhow::Result<(Preamble, Entries)> {
    let rest = bytes.strip_prefix(MAGIC).context("it is damaged")?;
    let (&version, rest) = rest.split_first().context("it is cut short")?;
    let (hash, body) = rest.split_first_chunk().context("it is cut short")?;
    ensure!(
        blake3::hash(body) == *hash,
        "it is damaged: its hash does not match"
    );
    match version {
        1 => decode_v1(body),
        2 => decode_v2(body),
        _ => bail!("it has format {version}, which this release does not know"),
    }
}

fn decode_v2(body: &[u8]) -> anyhow::Result<(Preamble, Entries)> {
    let (preamble, size) = bincode::decode_from_slice(body, standard())?;
    let mut rest = &body[size..];
    let mut entries = Entries::default();
    while !rest.is_empty() {
        let (header, size): (HeaderV2, _) = bincode::decode_from_slice(rest, legacy())?;
        let (_content_size, _password_size, _kind, version, server) = header;
        let (entry, content_size): (OldEntry<UserV2>, _) =
            bincode::borrow_decode_from_slice(&rest[size..], standard())?;
        entries.push_copy(&entry.upgraded(version), b"", server);
        rest = &rest[size + content_size..];
    }
    Ok((preamble, entries))
}

type Bytes<'a> = &'a [u8];
/// The snapshot's id, the entries, the sync cookie, and the digests of what was refused.
type FileV1<'a> = ([u8; 32], Bytes<'a>, String, Vec<u64>);

/// Its numbers have fixed widths.
type HeaderV2 = (u32, u32, u8, u64, ServerId);

/// An entry of either version. These types are those formats, and must never change. All but users
/// and groups are encoded as a replica still stores them.
#[derive(BorrowDecode)]
struct OldEntry<'a, U> {
    key: Bytes<'a>,
    origin: Bytes<'a>,
    normalised_dn: Bytes<'a>,
    rank: u32,
    body: OldBody<'a, U>,
}

#[derive(BorrowDecode)]
enum OldBody<'a, U> {
    User(U),
    Group(OldGroup<'a>),
    Netgroup(Netgroup<'a>),
    Unusable(&'a str),
    Automount(Automount<'a>),
}

#[derive(BorrowDecode)]
struct OldGroup<'a> {
    name: Bytes<'a>,
    aliases: Vec<Bytes<'a>>,
    gid: Option<Bytes<'a>>,
    members: Vec<Bytes<'a>>,
    member_dns: Vec<Bytes<'a>>,
    sid: Bytes<'a>,
    distribution: bool,
}

#[derive(BorrowDecode)]
struct UserV2<'a> {
    first_fields: UserV1<'a>,
    disabled: bool,
    filtered_out: bool,
    /// A lockout, or the day on which the account begins.
    locked_until: Option<i64>,
    expires: Option<i64>,
    ssh_keys: Vec<Bytes<'a>>,
}

#[derive(BorrowDecode)]
struct UserV1<'a> {
    name: Bytes<'a>,
    aliases: Vec<Bytes<'a>>,
    uid: Bytes<'a>,
    gid: Bytes<'a>,
    gecos: Bytes<'a>,
    home: Option<Bytes<'a>>,
    shell: Option<Bytes<'a>>,
    ageing: Option<[i64; 7]>,
    primary_sid: Bytes<'a>,
}

fn decode_v1(body: &[u8]) -> anyhow::Result<(Preamble, Entries)> {
    // The digests of what was refused are of the old encoding, and so of no use now.
    let (file, _): (FileV1, _) = bincode::borrow_decode_from_slice(body, standard())?;
    let (snapshot, mut rest, sync_cookie, _refused) = file;
    let mut entries = Entries::default();
    while !rest.is_empty() {
        let (entry, size): (OldEntry<UserV1>, _) =
            bincode::borrow_decode_from_slice(rest, standard())?;
        entries.push(&entry.upgraded(0));
        rest = &rest[size..];
    }
    let preamble = Preamble {
        snapshot,
        sync_cookie,
        ..Preamble::default()
    };
    Ok((preamble, entries))
}

impl<'a, U: Into<User<'a>>> OldEntry<'a, U> {
    fn upgraded(self, version: u64) -> Entry<'a> {
        Entry {
            key: self.key,
            origin: self.origin,
            normalised_dn: self.normalised_dn,
            rank: self.rank,
            version,
            body: match self.body {
                OldBody::User(user) => Body::User(user.into()),
                OldBody::Group(group) => Body::Group(Group {
                    name: group.name,
                    aliases: group.aliases,
                    gid: group.gid,
                    members: group.members,
                    member_dns: group.member_dns,
                    sid: group.sid,
                    distribution: group.distribution,
                    ..Group::default()
                }),
                OldBody::Netgroup(netgroup) => Body::Netgroup(netgroup),
                OldBody::Unusable(reason) => Body::Unusable(reason),
                OldBody::Automount(line) => Body::Automount(line),
            },
        }
    }
}

impl<'a> From<UserV1<'a>> for User<'a> {
    fn from(user: UserV1<'a>) -> Self {
        Self {
            name: user.name,
            aliases: user.aliases,
            uid: user.uid,
            gid: user.gid,
            gecos: user.gecos,
            home: user.home,
            shell: user.shell,
            ageing: user.ageing,
            primary_sid: user.primary_sid,
            ..Self::default()
        }
    }
}

impl<'a> From<UserV2<'a>> for User<'a> {
    /// Whoever was locked stays so until the full sync that follows a conversion.
    fn from(user: UserV2<'a>) -> Self {
        Self {
            login: Login {
                disabled: user.disabled,
                filtered_out: user.filtered_out,
                starts: user.locked_until,
                locked_until: None,
                expires: user.expires,
            },
            ssh_keys: user.ssh_keys,
            ..user.first_fields.into()
        }
    }
}
