//! The snapshot and the socket protocol: round trips, hostile bytes, and samples of each released
//! version.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::snapshot::{
    HEADER_SIZE, Header, NewUser, Snapshot, TooLarge, Unreadable, Writer,
};
use nsswarm_proto::{Damaged, Key, Table};
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FORMAT_1: &[u8] = include_bytes!("fixtures/snapshot-1");

type Bytes = Vec<u8>;

fn name() -> impl Strategy<Value = Bytes> {
    prop_oneof![9 => vec(1..=255u8, 1..12), 1 => vec(1..=255u8, 255)]
        .prop_filter("root", |name| name != b"root")
}

fn id() -> impl Strategy<Value = u32> {
    prop_oneof![1..40u32, 1..u32::MAX]
}

fn user_fields<'a>(record: Record<'a>) -> (u32, u32, [&'a [u8]; 3]) {
    let user = record.user().unwrap();
    (
        user.uid,
        user.gid,
        [user.gecos, user.home, user.shell].map(|start| record.string(start)),
    )
}

fn members(record: Record<'_>) -> Vec<&[u8]> {
    record
        .group()
        .unwrap()
        .members()
        .map(|start| record.string(start.unwrap()))
        .collect()
}

/// Reads all that can be read, and checks that each offset handed out is inside the text that the
/// module copies.
fn read_everything(payload: &[u8]) {
    let Ok(snapshot) = Snapshot::open(payload) else {
        return;
    };
    for table in Table::ALL {
        let keys = [
            Key::Id(5001),
            Key::Id(800),
            Key::Name(b"ana"),
            Key::Name(b"E77"),
            Key::Name(b"eng"),
        ];
        let found = keys
            .into_iter()
            .filter_map(|key| snapshot.find(table, key).ok().flatten());
        let listed = snapshot.records(table).into_iter().flatten().flatten();
        for record in found.chain(listed) {
            let mut starts = Vec::new();
            starts.extend(
                record
                    .user()
                    .iter()
                    .flat_map(|user| [user.password, user.gecos, user.home, user.shell]),
            );
            starts.extend(
                record
                    .group()
                    .iter()
                    .flat_map(|group| group.members().flatten().chain([group.password])),
            );
            starts.extend(record.shadow().map(|shadow| shadow.password));
            assert!(starts.iter().all(|&start| start < record.text().len()));
            assert_eq!(record.text().last(), Some(&0));
            assert!(record.gids().all(|gid| gid != 0));
            let mut rest = record.netgroup();
            while let Ok(Some((_, after))) = NetgroupMember::split(rest) {
                assert!(after.len() < rest.len());
                rest = after;
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_directory_survives_the_round_trip(
        users in btree_map(name(), (id(), id(), [vec(1..=255u8, 0..30), vec(1..=255u8, 0..30), vec(1..=255u8, 0..9)]), 0..40),
        groups in btree_map(name(), (id(), vec(name(), 0..9)), 0..20),
        lists in btree_map(name(), btree_set(id(), 0..9), 0..20),
        stranger in (name(), id()),
    ) {
        let mut writer = Writer::new(false);
        let mut first_with_uid = BTreeMap::new();
        for (name, (uid, gid, [gecos, home, shell])) in &users {
            writer.user(&NewUser { name, shadowed: false, uid: *uid, gid: *gid, gecos, home, shell });
            first_with_uid.entry(*uid).or_insert(&name[..]);
        }
        for (name, (gid, members)) in &groups {
            writer.group(name, *gid, &members.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        for (name, gids) in &lists {
            writer.member(name, 0, &gids.iter().copied().collect::<Vec<_>>());
        }
        let payload = writer.finish().unwrap();
        let snapshot = Snapshot::open(&payload).unwrap();
        let find = |table, key| snapshot.find(table, key).unwrap();

        for (name, (uid, gid, [gecos, home, shell])) in &users {
            let record = find(Table::Users, Key::Name(name)).unwrap();
            prop_assert_eq!(user_fields(record), (*uid, *gid, [&gecos[..], home, shell]));
            prop_assert_eq!(find(Table::Users, Key::Id(*uid)).unwrap().name(), first_with_uid[uid]);
        }
        for (name, (gid, listed)) in &groups {
            prop_assert_eq!(&members(find(Table::Groups, Key::Name(name)).unwrap()), listed);
            prop_assert_eq!(find(Table::Groups, Key::Id(*gid)).unwrap().id(), *gid);
        }
        for (name, gids) in &lists {
            prop_assert_eq!(&find(Table::Members, Key::Name(name)).unwrap().gids().collect::<BTreeSet<_>>(), gids);
        }
        let listed: Vec<_> = snapshot.records(Table::Users).unwrap().map(|record| record.unwrap().name()).collect();
        prop_assert_eq!(listed, users.keys().collect::<Vec<_>>());
        prop_assert_eq!(find(Table::Users, Key::Name(&stranger.0)).is_some(), users.contains_key(&stranger.0));
        prop_assert_eq!(find(Table::Users, Key::Id(stranger.1)).is_some(), first_with_uid.contains_key(&stranger.1));
    }

    #[test]
    fn no_damage_takes_the_reader_out_of_bounds(
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..12),
        cut in prop::option::weighted(0.2, any::<prop::sample::Index>()),
        noise in vec(any::<u8>(), 0..400),
    ) {
        let mut payload = FORMAT_1[HEADER_SIZE..].to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut payload) = *byte);
        payload.truncate(cut.map_or(usize::MAX, |cut| cut.index(payload.len())));
        read_everything(&payload);
        read_everything(&noise);
    }

    #[test]
    fn no_bytes_take_the_decoder_past_its_limits(size in 0..40u16, data in any::<u32>(), body in vec(0..9u8, 0..40)) {
        let bytes = [&b"warm\x01\0"[..], &size.to_le_bytes(), &data.to_le_bytes(), &body].concat();
        let request = message::decode::<Request>(&bytes).ok().flatten().map(|frame| (frame.data_start, frame.data_size));
        let reply = message::decode::<Reply>(&bytes).ok().flatten().map(|frame| (frame.data_start, frame.data_size));
        for (start, size) in request.into_iter().chain(reply) {
            prop_assert!(start <= bytes.len() && size <= nsswarm_proto::snapshot::MAX_PAYLOAD);
        }
    }
}

#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let header = Header::read(FORMAT_1, FORMAT_1.len()).unwrap();
    assert_eq!(
        (header.settings().on_miss, header.settings().miss_timeout_ms),
        (true, 500)
    );
    let snapshot = Snapshot::open(&FORMAT_1[HEADER_SIZE..]).unwrap();
    let find = |table, key| snapshot.find(table, key).unwrap().unwrap();
    for key in [Key::Id(5001), Key::Name(b"ana"), Key::Name(b"E77")] {
        let record = find(Table::Users, key);
        assert_eq!(
            (
                record.name(),
                record.string(record.user().unwrap().password)
            ),
            (&b"ana"[..], &b"x"[..])
        );
        assert_eq!(
            user_fields(record),
            (5001, 800, [&b"Ana K"[..], b"/home/ana", b"/bin/bash"])
        );
    }
    assert_eq!(
        Table::ALL.map(|table| snapshot.count(table)),
        [1, 1, 2, 1, 1]
    );
    assert_eq!(
        members(find(Table::Groups, Key::Id(800))),
        [&b"ana"[..], b"slurm"]
    );
    assert_eq!(
        find(Table::Members, Key::Name(b"slurm"))
            .gids()
            .collect::<Vec<_>>(),
        [800]
    );
    assert_eq!(
        find(Table::Shadow, Key::Name(b"ana"))
            .shadow()
            .unwrap()
            .ageing,
        [19000, 0, 99999, 7, -1, 30000, -1]
    );
    let (first, rest) = NetgroupMember::split(find(Table::Netgroups, Key::Name(b"ops")).netgroup())
        .unwrap()
        .unwrap();
    assert_eq!(first, NetgroupMember::Triple([b"", b"ana", b"-"]));
    assert_eq!(
        NetgroupMember::split(rest),
        Ok(Some((NetgroupMember::Netgroup(b"admins"), &[][..])))
    );
}

#[test]
fn messages_of_version_1_keep_their_bytes() {
    fn check<'a, M>(message: M, bytes: &'a [u8])
    where
        M: bincode::Encode + bincode::BorrowDecode<'a, ()> + Copy + PartialEq + std::fmt::Debug,
    {
        assert_eq!(
            message::encode(message, 0, &mut [0; MAX_FRAME_START]),
            Some(bytes)
        );
        assert_eq!(
            message::decode(bytes).unwrap().map(|frame| frame.message),
            Some(message)
        );
        assert_eq!(message::decode::<M>(&bytes[..bytes.len() - 1]), Ok(None));
    }
    let lookup = |table, key| Request::Lookup {
        table,
        key,
        room: 1024,
    };
    check(
        lookup(Table::Users, Key::Name(b"ana")),
        b"warm\x01\0\x0a\0\0\0\0\0\0\0\0\x03ana\xfb\0\x04",
    );
    check(
        lookup(Table::Groups, Key::Id(80)),
        b"warm\x01\0\x07\0\0\0\0\0\0\x01\x01\x50\xfb\0\x04",
    );
    check(
        Request::Enumerate {
            table: Table::Shadow,
        },
        b"warm\x01\0\x02\0\0\0\0\0\x01\x03",
    );
    check(Request::Status, b"warm\x01\0\x01\0\0\0\0\0\x02");
    check(Request::Snapshot, b"warm\x01\0\x01\0\0\0\0\0\x03");
    check(
        Request::Refresh {
            force: true,
            user: None,
        },
        b"warm\x01\0\x03\0\0\0\0\0\x04\x01\0",
    );
    check(Reply::Done, b"warm\x01\0\x01\0\0\0\0\0\0");
    check(Reply::TooSmall, b"warm\x01\0\x01\0\0\0\0\0\x01");
    check(
        Reply::Absent { ttl_ms: 9 },
        b"warm\x01\0\x02\0\0\0\0\0\x02\x09",
    );
    check(
        Reply::Unconfirmed { pause_ms: 9 },
        b"warm\x01\0\x02\0\0\0\0\0\x03\x09",
    );
    check(
        Reply::Fetching { wait_ms: 9 },
        b"warm\x01\0\x02\0\0\0\0\0\x04\x09",
    );
    check(Reply::NoData, b"warm\x01\0\x01\0\0\0\0\0\x05");
    check(Reply::Failed, b"warm\x01\0\x01\0\0\0\0\0\x06");
}

#[test]
fn a_file_of_another_size_or_format_is_refused() {
    assert_eq!(
        Header::read(FORMAT_1, FORMAT_1.len() - 1).err(),
        Some(Unreadable::Damaged)
    );
    let mut later = FORMAT_1.to_vec();
    later[8] = 3;
    assert_eq!(
        Header::read(&later, later.len()).err(),
        Some(Unreadable::Format(3))
    );
}

#[test]
fn a_zeroed_payload_is_damage_and_not_an_empty_directory() {
    let snapshot = Snapshot::open(&[0; 4096]).unwrap();
    assert_eq!(
        snapshot.find(Table::Users, Key::Id(5001)).err(),
        Some(Damaged)
    );
    assert_eq!(snapshot.records(Table::Users).err(), Some(Damaged));
}

#[test]
fn root_is_never_read_from_a_snapshot() {
    for (name, uid, gid) in [
        (&b"toor"[..], 0, 1),
        (b"ana", 1, 0),
        (b"root", 1, 1),
        (b"root\0x", 1, 1),
    ] {
        let mut writer = Writer::new(false);
        writer.user(&NewUser {
            name,
            shadowed: false,
            uid,
            gid,
            gecos: b"",
            home: b"",
            shell: b"",
        });
        writer.group(name, uid.min(gid), &[]);
        let payload = writer.finish().unwrap();
        let find = |table| {
            Snapshot::open(&payload)
                .unwrap()
                .find(table, Key::Name(name))
                .unwrap()
                .unwrap()
        };
        assert!(find(Table::Users).user().is_err(), "{name:?}");
        assert!(find(Table::Groups).group().is_err(), "{name:?}");
    }
}

#[test]
fn a_field_too_long_for_the_format_is_refused() {
    let mut writer = Writer::new(false);
    writer.group(b"eng", 800, &[&[b'a'; 256]]);
    assert_eq!(writer.finish(), Err(TooLarge));
}
