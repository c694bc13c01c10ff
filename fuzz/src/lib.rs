//! What must hold for any input, one function for each parser. Each returns whether the parser took the input.
//!
//! tests/tests/package/fuzz_seeds.rs includes this file, so that CI compiles it and replays `seeds/` without a fuzzer.

use nsswarm::bundle::manifest::Manifest;
use nsswarm::config::Config;
use nsswarm::import::{Concern, Host, Tool};
use nsswarm::serve::nscd::wire;
use nsswarm::source::{ldap, nis};
use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, MAX_PAYLOAD, Snapshot};
use nsswarm_proto::{Key, Table};

pub fn snapshot(file: &[u8]) -> bool {
    let whole = Header::read(file, file.len()).is_ok();
    let Ok(snapshot) = Snapshot::open(file.get(HEADER_SIZE..).unwrap_or_default()) else { return false };
    for table in Table::ALL {
        let listed = snapshot.records(table).into_iter().flatten().flatten().map(|record| (record.name(), record));
        for (name, record) in listed.chain(snapshot.aliases(table)) {
            check_record(record);
            if let Ok(Some(found)) = snapshot.find(table, Key::Name(name)) {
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

/// The module copies the text and makes pointers from the offsets, so each must lead to a string that ends inside it.
fn check_record(record: Record) {
    let check = |start: usize| assert!(record.text()[start..].contains(&0));
    let is_root = record.id() == 0 || record.string(0) == b"root";
    if let Ok(user) = record.user() {
        assert!(!is_root && user.uid != 0 && user.gid != 0);
        [0, user.password, user.gecos, user.home, user.shell].into_iter().for_each(check);
    }
    if let Ok(group) = record.group() {
        assert!(!is_root && group.gid != 0);
        group.members().flatten().chain([0, group.password]).for_each(check);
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
    let (request, reply) = (message::decode::<Request>(bytes), message::decode::<Reply>(bytes));
    assert!(request != Ok(None) || bytes.len() < MAX_FRAME_START, "the daemon would wait with a full buffer");
    if let Ok(Some(frame)) = request {
        let mut buffer = [0; MAX_FRAME_START];
        let again = message::encode(frame.message, frame.data_size, &mut buffer).expect("what was read can be written");
        assert_eq!(message::decode(again).unwrap().map(|again| again.message), Some(frame.message));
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
    assert!(whole != Ok(None) || bytes.len() < wire::MAX_REQUEST, "the daemon would wait with a full buffer");
    assert!(begun == Ok(None) || begun == whole, "the meaning depends on how much has arrived");
    matches!(whole, Ok(Some(_)))
}

pub fn xdr(bytes: &[u8]) -> bool {
    let decode = |chunk| {
        let mut records = Vec::new();
        let ended =
            nis::xdr::decode_map(bytes, chunk, |record| records.push((record.key.to_vec(), record.value.to_vec())));
        (ended, records)
    };
    let at_once = decode(bytes.len());
    assert_eq!(decode(3), at_once, "the meaning depends on how the bytes arrive");
    at_once.0.is_ok()
}

pub fn dn(bytes: &[u8]) -> bool {
    let normal = ldap::dn::normal(ldap::dn::without_unique_id(bytes));
    assert_eq!(ldap::dn::normal(&normal), normal, "a normal form is its own");
    assert!(ldap::dn::is_under(&ldap::dn::normal(&[b"cn=a,", &normal[..]].concat()), &normal));
    ldap::dn::rdn(bytes).all(|(_, value)| !value.is_empty())
}

pub fn manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse_unverified(bytes) else { return false };
    assert_eq!(nsswarm::bundle::manifest::milliseconds(manifest.time()), manifest.checked);
    for payload in &manifest.payloads {
        assert!(nsswarm::bundle::payload::is_file_name(&payload.file_name()));
        assert!(payload.size_to_read().is_ok_and(|size| size <= 2 * MAX_PAYLOAD) || payload.unpack(&[]).is_err());
    }
    manifest.payload().is_ok()
}

/// The bytes serve as each tool's file, as nsswitch.conf and as our own configuration.
pub fn import(bytes: &[u8]) -> bool {
    let _ = Config::parse(&String::from_utf8_lossy(bytes));
    let host = Host { nsswitch: nsswarm::nsswitch::Nsswitch::parse(bytes), ..Host::default() };
    let mut taken = false;
    for tool in Tool::ALL {
        let Ok(draft) = tool.import(bytes, None, &host) else { continue };
        let text = draft.render("/etc/nsswarm/bind-password".as_ref());
        if draft.notes(Concern::Missing).next().is_none() {
            Config::parse(&text).unwrap_or_else(|error| panic!("{error:#}\n{text}"));
            taken |= Tool::recognise(bytes) == Some(tool);
        }
    }
    taken
}
