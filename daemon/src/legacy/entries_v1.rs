//! Reads version 1 of the file `entries`. These types are that format, and must never change.

use bincode::BorrowDecode;
use bincode::config::standard;
use nsswarm_core::entries::{self, Entries};
use nsswarm_core::pipeline::LoginFacts;

use super::entries::OldEntries;

type Bytes<'a> = &'a [u8];

#[derive(BorrowDecode)]
struct File<'a> {
    snapshot: [u8; 32],
    entries: Bytes<'a>,
    sync_cookie: String,
    /// These digests are of the old encoding, and so of no use now.
    _refused: Vec<u64>,
}

#[derive(BorrowDecode)]
struct Entry<'a> {
    key: Bytes<'a>,
    origin: Bytes<'a>,
    normalised_dn: Bytes<'a>,
    rank: u32,
    body: Body<'a>,
}

#[derive(BorrowDecode)]
enum Body<'a> {
    User {
        name: Bytes<'a>,
        aliases: Vec<Bytes<'a>>,
        uid: Bytes<'a>,
        gid: Bytes<'a>,
        gecos: Bytes<'a>,
        home: Option<Bytes<'a>>,
        shell: Option<Bytes<'a>>,
        ageing: Option<[i64; 7]>,
        primary_sid: Bytes<'a>,
    },
    Group {
        name: Bytes<'a>,
        aliases: Vec<Bytes<'a>>,
        gid: Option<Bytes<'a>>,
        members: Vec<Bytes<'a>>,
        member_dns: Vec<Bytes<'a>>,
        sid: Bytes<'a>,
        distribution: bool,
    },
    Netgroup {
        name: Bytes<'a>,
        members: Bytes<'a>,
    },
    Unusable(&'a str),
}

/// `body` is what follows the file's hash.
pub(super) fn decode(body: &[u8]) -> anyhow::Result<OldEntries> {
    let (file, _): (File, _) = bincode::borrow_decode_from_slice(body, standard())?;
    let mut entries = Entries::default();
    let mut rest = file.entries;
    while !rest.is_empty() {
        let (
            Entry {
                key,
                origin,
                normalised_dn,
                rank,
                body,
            },
            size,
        ) = bincode::borrow_decode_from_slice(rest, standard())?;
        entries.push(&entries::Entry {
            key,
            origin,
            normalised_dn,
            rank,
            version: 0,
            body: upgrade(body),
        });
        rest = &rest[size..];
    }
    Ok(OldEntries {
        snapshot: file.snapshot.into(),
        hashes: None,
        entries,
        sync_cookie: file.sync_cookie,
        refused: Vec::new(),
        logins: LoginFacts::None,
    })
}

fn upgrade(body: Body<'_>) -> entries::Body<'_> {
    match body {
        Body::User {
            name,
            aliases,
            uid,
            gid,
            gecos,
            home,
            shell,
            ageing,
            primary_sid,
        } => entries::Body::User(entries::User {
            name,
            aliases,
            uid,
            gid,
            gecos,
            home,
            shell,
            ageing,
            primary_sid,
            ..entries::User::default()
        }),
        Body::Group {
            name,
            aliases,
            gid,
            members,
            member_dns,
            sid,
            distribution,
        } => entries::Body::Group(entries::Group {
            name,
            aliases,
            gid,
            members,
            member_dns,
            sid,
            distribution,
        }),
        Body::Netgroup { name, members } => {
            entries::Body::Netgroup(entries::Netgroup { name, members })
        }
        Body::Unusable(reason) => entries::Body::Unusable(reason),
    }
}
