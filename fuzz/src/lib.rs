//! What must hold for any input, one function for each parser. Each returns whether the parser took
//! the input.
//!
//! tests/tests/quick/fuzz_seeds.rs includes this file, and replays `seeds/` without a fuzzer.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use nsswarm::bundle::manifest::Manifest;
use nsswarm::serve::nscd::wire;
use nsswarm_admin::import::{self, Host, Note};
use nsswarm_core::config::Config;
use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::old_tool::OldTool;
use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, MAX_PAYLOAD, Snapshot};
use nsswarm_proto::{Key, Table};
use nsswarm_source::net::ldap::{Body, Inbox, Message, Reply as SearchReply, page_cookie};
use nsswarm_source::{ldap, nis};
use tokio::io::{AsyncRead, ReadBuf};

/// The header is followed by a whole payload, or by an overlay and its base.
pub fn snapshot(file: &[u8]) -> bool {
    let whole = Header::read(file, file.len()).is_ok();
    let Ok(snapshot) = Snapshot::open(file.get(HEADER_SIZE..).unwrap_or_default()) else {
        return false;
    };
    for table in Table::ALL {
        let runs = snapshot.runs(table).into_iter().flatten().flatten();
        for record in runs.flat_map(with_aliases) {
            check_record(record);
            if let Ok(Some(found)) = snapshot.find(table, Key::Name(record.name())) {
                check_record(found);
            }
            if let Ok(Some(found)) = snapshot.find(table, Key::Id(record.id())) {
                assert_eq!(found.id(), record.id());
                check_record(found);
            }
        }
    }
    whole
}

fn with_aliases(mut run: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let record = Record::parse(run).ok()?;
        run = &run[record.bytes().len()..];
        Some(record)
    })
}

/// The module copies the text and makes pointers from the offsets, so each must lead to a string
/// that ends inside it.
fn check_record(record: Record) {
    let check = |start: usize| assert!(record.text()[start..].contains(&0));
    let is_root = record.id() == 0 || record.string(0) == b"root";
    if let Ok(user) = record.user() {
        assert!(!is_root && user.uid != 0 && user.gid != 0);
        [0, user.password, user.gecos, user.home, user.shell]
            .into_iter()
            .for_each(check);
    }
    if let Ok(group) = record.group() {
        assert!(!is_root && group.gid != 0);
        group
            .members()
            .flatten()
            .chain([0, group.password])
            .for_each(check);
    }
    if let Ok(shadow) = record.shadow() {
        assert!(!is_root);
        check(shadow.password);
    }
    assert!(record.gids().all(|gid| gid != 0));
    let mut rest = record.netgroup();
    while let Ok(Some((_, after))) = NetgroupMember::split(rest) {
        assert!(after.len() < rest.len());
        rest = after;
    }
}

pub fn socket(bytes: &[u8]) -> bool {
    let request = message::decode::<Request>(bytes);
    let reply = message::decode::<Reply>(bytes);
    assert!(
        request != Ok(None) || bytes.len() < MAX_FRAME_START,
        "the daemon would wait with a full buffer"
    );
    if let Ok(Some(frame)) = request {
        let mut buffer = [0; MAX_FRAME_START];
        let again = message::encode(frame.message, frame.data_size, &mut buffer)
            .expect("what was read can be written");
        assert_eq!(
            message::decode(again).unwrap().map(|again| again.message),
            Some(frame.message)
        );
    }
    if let Ok(Some(frame)) = reply {
        assert!(frame.data_start <= bytes.len() && frame.data_size <= MAX_PAYLOAD);
        if let Ok(record) = Record::parse(&bytes[frame.data_start..]) {
            check_record(record);
        }
    }
    matches!(request, Ok(Some(_))) || matches!(reply, Ok(Some(_)))
}

pub fn nscd(bytes: &[u8]) -> bool {
    let (whole, begun) = (wire::parse(bytes), wire::parse(&bytes[..bytes.len() / 2]));
    assert!(
        whole != Ok(None) || bytes.len() < wire::MAX_REQUEST,
        "the daemon would wait with a full buffer"
    );
    assert!(
        begun == Ok(None) || begun == whole,
        "the meaning depends on how much has arrived"
    );
    matches!(whole, Ok(Some(_)))
}

/// The bytes are a NIS server's answer to the request for a whole map, whose id was 0.
pub fn xdr(bytes: &[u8]) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime");
    let decode = |chunk| {
        let mut records = Vec::new();
        let keep = |key: &[u8], value: &[u8]| {
            records.push((key.to_vec(), value.to_vec()));
            Ok(())
        };
        let read = nis::read_map(Chunks { bytes, chunk }, 0, "domain", "map", keep);
        let is_whole = runtime.block_on(read).is_ok();
        (is_whole, records)
    };
    let at_once = decode(bytes.len());
    assert_eq!(
        decode(3),
        at_once,
        "the meaning depends on how the bytes arrive"
    );
    at_once.0
}

/// A stream that gives at most `chunk` bytes at each read.
struct Chunks<'a> {
    bytes: &'a [u8],
    chunk: usize,
}

impl AsyncRead for Chunks<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let count = self.bytes.len().min(self.chunk).min(buffer.remaining());
        let (part, rest) = self.bytes.split_at(count);
        buffer.put_slice(part);
        self.bytes = rest;
        Poll::Ready(Ok(()))
    }
}

/// The bytes are all that an LDAP server sends on one connection.
pub fn ldap(bytes: &[u8]) -> bool {
    let at_once = ldap_messages(bytes, bytes.len().max(1));
    assert_eq!(
        ldap_messages(bytes, 3),
        at_once,
        "the meaning depends on how the bytes arrive"
    );
    let (messages, is_whole) = at_once;
    let mut entries = Vec::new();
    for message in messages {
        match message.body {
            Body::Search(SearchReply::Entry(entry)) => entries.push(entry),
            Body::Search(SearchReply::Done(outcome))
            | Body::Bind(outcome, _)
            | Body::Extended(outcome) => {
                let _ = page_cookie(&outcome);
                assert!(!outcome.said().contains(char::is_control));
            }
            Body::Search(_) => {}
        }
    }
    // The entries are joined as the ranges of one are.
    if let Some(mut joined) = entries.pop() {
        for entry in entries {
            let _ = joined.append(entry);
        }
        while joined.take_range().is_some() {}
        assert!(!joined.has_range() && joined.size() <= bytes.len());
        for name in joined.names().take(20) {
            let name = String::from_utf8_lossy(name);
            assert!(joined.values(&name).count() <= joined.size() / 2);
            assert!(joined.values_with_options(&name).count() <= joined.size() / 2);
        }
    }
    is_whole
}

/// The messages up to the first fault, and whether they were all of the bytes.
fn ldap_messages(bytes: &[u8], chunk: usize) -> (Vec<Message>, bool) {
    let mut inbox = Inbox::default();
    inbox.expect_entries();
    let mut messages = Vec::new();
    for part in bytes.chunks(chunk) {
        inbox.push(part);
        loop {
            match inbox.take() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break,
                Err(_) => return (messages, false),
            }
        }
    }
    (messages, inbox.is_empty())
}

pub fn dn(bytes: &[u8]) -> bool {
    let normal = ldap::dn::normal(ldap::dn::without_unique_id(bytes));
    assert_eq!(
        ldap::dn::normal(&normal),
        normal,
        "a normal form is its own"
    );
    assert!(ldap::dn::is_under(
        &ldap::dn::normal(&[b"cn=a,", &normal[..]].concat()),
        &normal
    ));
    ldap::dn::rdn(bytes).all(|(_, value)| !value.is_empty())
}

pub fn manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse_unverified(bytes) else {
        return false;
    };
    // A time is printed in messages, which must not fail.
    assert!(!nsswarm_core::date(nsswarm_core::unix_seconds(manifest.time()) as u64).is_empty());
    for payload in &manifest.payloads {
        assert!(nsswarm::bundle::payload::series(&payload.file_name()).is_some());
    }
    manifest.payload().is_ok()
}

/// The bytes serve as each tool's file, as nsswitch.conf and as our own configuration.
pub fn import(bytes: &[u8]) -> bool {
    let _ = Config::parse(&String::from_utf8_lossy(bytes));
    let host = Host {
        nsswitch: nsswarm_host::nsswitch::Nsswitch::parse(bytes),
        ..Host::default()
    };
    let mut taken = false;
    for tool in OldTool::ALL {
        let Ok(draft) = import::import(tool, bytes, None, &host) else {
            continue;
        };
        let text = draft.render("/etc/nsswarm".as_ref());
        if !draft.has_notes(Note::Missing) {
            Config::parse(&text).unwrap_or_else(|error| panic!("{error:#}\n{text}"));
            taken |= import::recognise(bytes) == Some(tool);
        }
    }
    taken
}
