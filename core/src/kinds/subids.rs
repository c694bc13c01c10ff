//! What the sources say on subordinate ids. `crate::subids` settles who gets which.
//!
//! The directory's ranges and the users are two kinds of record, joined by the owner's DN.
//! So a change of a user rewrites only that user's record.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bincode::config::standard;
use bincode::{Decode, Encode};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::{Kind, Made, Shown};
use crate::change::Subject;
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Object, Packed, id_in};
use crate::merge::own_key;
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::subids::{Range, Ranges};
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

/// A record's id is the user's uid, and its extra bytes are a `Claim`.
pub(super) const CLAIMS: Kind = Kind {
    sidecar: Some(Sidecar::Subids),
    is_served: |rules| rules.subids.is_some(),
    shown: Shown::OfUser(claim_fields),
    ..Kind::plain(
        Part::Section(Section::Subids),
        Made::ForEachUser(write_claim),
    )
};

/// A record's name is an `OwnerKey`, its id is the source's place in the order of
/// precedence, and its extra bytes are a list of `Ranges`. With `first_uid`, the only record has
/// that name and that id.
pub(super) const RANGES: Kind = Kind {
    sidecar: Some(Sidecar::Subids),
    is_served: |rules| rules.subids.is_some(),
    shown: Shown::Main(Subject::SubidRange, range_fields),
    ..Kind::plain(
        Part::Section(Section::SubidRanges),
        Made::Whole(&[EntryKind::Subids], write_ranges),
    )
};

const FIRST_UID: &[u8] = b"first_uid";

/// The attributes of a start and a count, each in FreeIPA's schema and in sssd's.
const UID_ATTRIBUTES: [[&str; 2]; 2] = [
    ["ipaSubUidNumber", "subUidNumber"],
    ["ipaSubUidCount", "subUidCount"],
];
const GID_ATTRIBUTES: [[&str; 2]; 2] = [
    ["ipaSubGidNumber", "subGidNumber"],
    ["ipaSubGidCount", "subGidCount"],
];
const OWNER_ATTRIBUTES: [&str; 2] = ["ipaOwner", "subidRangeOwner"];

/// A DN in one source: its first part, for people to read, and a hash of both.
#[derive(PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) struct OwnerKey(Vec<u8>);

impl OwnerKey {
    fn of(source: SourceId, normalised_dn: &[u8]) -> Self {
        const MOST_SHOWN: usize = 64;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(source.0 as u64).to_le_bytes());
        hasher.update(normalised_dn);
        let first_part = normalised_dn.iter().take_while(|it| !b",\0".contains(it));
        let mut key = Vec::from_iter(first_part.take(MOST_SHOWN).copied());
        key.extend(format!(" [{:.16}]", hasher.finalize().to_hex()).bytes());
        Self(key)
    }

    /// The owner's ranges, with their source's place in the order of precedence.
    pub(crate) fn ranges(&self, sidecar: &Payload) -> Option<(u32, Vec<Ranges>)> {
        let record = sidecar.named(Section::SubidRanges, &self.0)?;
        Some((record.id(), decode(record)?))
    }
}

/// Where a user's ranges come from. A user whose range follows from their uid has no claim.
#[derive(Encode, Decode)]
pub(crate) enum Claim {
    /// The directory's entries that name this owner, if there are any.
    Directory(OwnerKey),
    /// An override's `subid_start`.
    Override(u32),
}

impl Claim {
    pub(crate) fn read(record: Record) -> Option<Self> {
        decode(record)
    }
}

/// The `first_uid` that the sidecar was built with, which on a bundle node is the head's.
pub fn first_uid(sidecar: &Payload) -> Option<u32> {
    Some(sidecar.named(Section::SubidRanges, FIRST_UID)?.id())
}

fn configured_first_uid(judge: &Judge) -> Option<u32> {
    judge.rules.subids.as_ref()?.first_uid
}

fn write_claim(user: &User, judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    let claim = match user.raw.subid_start {
        Some(start) => Claim::Override(start),
        None if configured_first_uid(judge).is_some() => return,
        None => match dn_of(user.entry) {
            Some(dn) => Claim::Directory(OwnerKey::of(user.entry.source(), &dn)),
            None => return,
        },
    };
    writer.record(Section::Subids, user.name, user.uid, &encode(claim));
}

/// A user's DN in normal form, if they have one. Where groups hold no DNs, the source keeps only the
/// server's spelling, which differs from the normal form in its case.
fn dn_of(entry: Packed<'_>) -> Option<Cow<'_, [u8]>> {
    if !entry.normalised_dn().is_empty() {
        return own_key(entry.source(), entry.normalised_dn()).map(Cow::Borrowed);
    }
    let origin = str::from_utf8(entry.origin()).ok()?;
    let is_dn = origin.contains('=');
    is_dn.then(|| origin.to_lowercase().into_bytes().into())
}

fn claim_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    match Claim::read(record)? {
        Claim::Override(start) => Some(vec![("subid_start", Value::One(start.to_string()))]),
        Claim::Directory(_) => Some(Vec::new()),
    }
}

fn write_ranges(entries: &[Packed], judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    if let Some(first_uid) = configured_first_uid(judge) {
        writer.record(Section::SubidRanges, FIRST_UID, first_uid, b"");
        return;
    }
    let mut owners: BTreeMap<OwnerKey, (SourceId, Vec<Ranges>)> = BTreeMap::new();
    for &entry in entries {
        let Some(object) = entry.object() else {
            continue;
        };
        match read_entry(&object) {
            Ok((owner, ranges)) => {
                let key = OwnerKey::of(entry.source(), owner);
                let (_, all) = owners.entry(key).or_insert((entry.source(), Vec::new()));
                all.push(ranges);
            }
            Err(reason) => findings.report(entry, reason),
        }
    }
    for (OwnerKey(name), (source, mut ranges)) in owners {
        ranges.sort_unstable();
        ranges.dedup();
        let place = source.0 as u32;
        writer.record(Section::SubidRanges, &name, place, &encode(ranges));
    }
}

fn range_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    if record.name() == FIRST_UID {
        return Some(vec![("first_uid", Value::One(record.id().to_string()))]);
    }
    let (mut uids, mut gids) = (Vec::new(), Vec::new());
    for ranges in decode::<Vec<Ranges>>(record)? {
        uids.push(ranges.uids.to_string().into_bytes().into());
        gids.push(ranges.gids.to_string().into_bytes().into());
    }
    Some(vec![
        ("subuids", Value::Many(uids)),
        ("subgids", Value::Many(gids)),
    ])
}

/// The owner's DN, and the ranges.
fn read_entry<'a>(object: &Object<'a>) -> Result<(&'a [u8], Ranges), String> {
    let ranges = Ranges {
        uids: read_range(object, UID_ATTRIBUTES)?,
        gids: read_range(object, GID_ATTRIBUTES)?,
    };
    Ok((only_value(object, OWNER_ATTRIBUTES)?, ranges))
}

fn read_range(object: &Object, [start, count]: [[&str; 2]; 2]) -> Result<Range, String> {
    let number = |attributes @ [ipa, plain]: [&str; 2]| {
        id_in(only_value(object, attributes)?)
            .ok_or_else(|| format!("its {ipa} or {plain} is no number of 32 bits; correct it"))
    };
    let range = Range {
        start: number(start)?,
        count: number(count)?,
    };
    range.check()?;
    Ok(range)
}

fn only_value<'a>(object: &Object<'a>, [ipa, plain]: [&str; 2]) -> Result<&'a [u8], String> {
    match (object.values(ipa), object.values(plain)) {
        ([value], []) | ([], [value]) => Ok(value),
        _ => Err(format!("it needs one {ipa} or {plain}; correct it")),
    }
}

fn encode(value: impl Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, standard()).expect("numbers can be encoded")
}

fn decode<T: Decode<()>>(record: Record) -> Option<T> {
    const MOST_BYTES: usize = 16 << 20;
    let format = standard().with_limit::<MOST_BYTES>();
    let (value, _) = bincode::decode_from_slice(record.extra(), format).ok()?;
    Some(value)
}
