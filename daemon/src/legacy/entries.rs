//! The file `entries`: the magic with the version, a BLAKE3 hash of the rest, and the body. In
//! version 2 that is a preamble in bincode, and the entries as a replica still stores them.

use anyhow::{Context, bail, ensure};
use bincode::BorrowDecode;
use bincode::config::standard;
use nsswarm_core::LoginFacts;
use nsswarm_core::entries::{Body, Entries, Entry, Group, Netgroup, User};

/// The version follows it, as one byte.
const MAGIC: &[u8; 15] = b"nsswarm entries";

#[derive(Default, bincode::Decode)]
pub(super) struct Preamble {
    /// The id of the snapshot that was served with the entries.
    pub snapshot: [u8; 32],
    /// That of the file of password hashes which goes with them, if there is one.
    pub hashes: Option<[u8; 32]>,
    pub sync_cookie: String,
    pub refused: Vec<u64>,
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
    let entries = Entries::from_stored(&body[size..]);
    let entries = entries.context("it has an entry that this release does not know")?;
    Ok((preamble, entries))
}

type Bytes<'a> = &'a [u8];
/// The snapshot's id, the entries, the sync cookie, and the digests of what was refused.
type FileV1<'a> = ([u8; 32], Bytes<'a>, String, Vec<u64>);

/// An entry of version 1. These types are that format, and must never change. Its groups and
/// netgroups are encoded as a replica still stores them.
#[derive(BorrowDecode)]
struct EntryV1<'a> {
    key: Bytes<'a>,
    origin: Bytes<'a>,
    normalised_dn: Bytes<'a>,
    rank: u32,
    body: BodyV1<'a>,
}

#[derive(BorrowDecode)]
enum BodyV1<'a> {
    User(UserV1<'a>),
    Group(Group<'a>),
    Netgroup(Netgroup<'a>),
    Unusable(&'a str),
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
        let (entry, size): (EntryV1, _) = bincode::borrow_decode_from_slice(rest, standard())?;
        entries.push(&Entry {
            key: entry.key,
            origin: entry.origin,
            normalised_dn: entry.normalised_dn,
            rank: entry.rank,
            version: 0,
            body: upgrade(entry.body),
        });
        rest = &rest[size..];
    }
    let preamble = Preamble {
        snapshot,
        sync_cookie,
        ..Preamble::default()
    };
    Ok((preamble, entries))
}

fn upgrade(body: BodyV1<'_>) -> Body<'_> {
    match body {
        BodyV1::User(user) => Body::User(User {
            name: user.name,
            aliases: user.aliases,
            uid: user.uid,
            gid: user.gid,
            gecos: user.gecos,
            home: user.home,
            shell: user.shell,
            ageing: user.ageing,
            primary_sid: user.primary_sid,
            ..User::default()
        }),
        BodyV1::Group(group) => Body::Group(group),
        BodyV1::Netgroup(netgroup) => Body::Netgroup(netgroup),
        BodyV1::Unusable(reason) => Body::Unusable(reason),
    }
}
