//! An entry as bytes. Its kind, key and place can be read without decoding the rest, which makes a
//! scan over all entries cheap.
//!
//! The bytes are a header, the content in bincode, and the user's password hash if there is one.

use bincode::config::standard;
use bincode::{BorrowDecode, Decode, Encode};

use super::entry::{Body, Entry, EntryKind, Group, User};
use super::object::Object;

/// The header's fields begin at these offsets. The first two are the sizes of the content and of
/// the password hash.
const CONTENT_SIZE: usize = 0;
const PASSWORD_SIZE: usize = 4;
/// The low bits of this byte are the kind. In the merge, the high ones are the `SourceId`.
const KIND: usize = 8;
const VERSION: usize = 9;
const SERVER: usize = 17;
const HEADER_SIZE: usize = 21;

const KIND_BITS: u32 = 4;

const CHECKED: &str = "an entry was checked when it was packed or read";

/// A source's place in `Config::sources`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId(pub usize);

impl SourceId {
    pub const FIRST: Self = Self(0);
    /// How many sources there may be, the cluster's own accounts among them.
    pub const LIMIT: usize = 1 << (u8::BITS - KIND_BITS);

    /// Each id, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::LIMIT).map(Self)
    }
}

/// Stands for the database that gave a copy of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ServerId(u32);

impl ServerId {
    pub fn of(name: &str) -> Self {
        let [a, b, c, d, ..] = *blake3::hash(name.as_bytes()).as_bytes();
        Self(u32::from_le_bytes([a, b, c, d]))
    }
}

/// An entry's kind and its DN, or else its origin. A directory has one entry in each place.
pub(crate) type Place<'a> = (EntryKind, &'a [u8]);

/// A short hash that is the same in every release, so that it can be stored.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    let hash = blake3::hash(bytes);
    u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

#[derive(Clone, Copy, Debug)]
pub struct Packed<'a>(&'a [u8]);

/// The key, the origin, the normalised DN, the rank, and the number of the body's variant.
type BeforeBody<'a> = (&'a [u8], &'a [u8], &'a [u8], u32, u32);

impl<'a> Packed<'a> {
    /// Appends an entry to `out`.
    pub(crate) fn write(entry: &Entry, password: &[u8], server: ServerId, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + HEADER_SIZE, 0);
        let content = (
            entry.key,
            entry.origin,
            entry.normalised_dn,
            entry.rank,
            &entry.body,
        );
        let size = bincode::encode_into_std_write(content, out, standard())
            .expect("writing to memory cannot fail");
        let header = &mut out[start..];
        set(header, CONTENT_SIZE, (size as u32).to_le_bytes());
        set(header, KIND, [entry.body.kind() as u8]);
        set(header, VERSION, entry.version.to_le_bytes());
        finish(out, start, password, server);
    }

    /// Appends an entry of the merge to `out`.
    pub(crate) fn write_merged(
        entry: &Entry,
        password: &[u8],
        source: SourceId,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        Self::write(entry, password, ServerId::default(), out);
        out[start + KIND] |= (source.0 as u8) << KIND_BITS;
    }

    /// Appends this entry to `out`, with another password hash and server.
    pub(crate) fn rewrite(self, password: &[u8], server: ServerId, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.0[..HEADER_SIZE + self.size_at(CONTENT_SIZE)]);
        finish(out, start, password, server);
    }

    /// Names another server in each of the entries that `bytes` holds.
    pub(crate) fn set_server(mut bytes: &mut [u8], server: ServerId) {
        while let Some(size) = Packed::split_off(&mut &*bytes).map(|entry| entry.0.len()) {
            set(bytes, SERVER, server.0.to_le_bytes());
            bytes = &mut bytes[size..];
        }
    }

    /// Takes the first entry off `bytes`. `None` if there is no whole one.
    pub(crate) fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let header = Self(bytes.get(..HEADER_SIZE)?);
        let size = HEADER_SIZE + header.size_at(CONTENT_SIZE) + header.size_at(PASSWORD_SIZE);
        bytes.split_off(..size).map(Self)
    }

    /// Whether bytes from a file are an entry that this release knows. The other methods rely on
    /// that.
    pub(crate) fn is_valid(self) -> bool {
        self.try_decode()
            .is_some_and(|entry| entry.body.kind() as u8 == self.0[KIND])
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn kind(self) -> EntryKind {
        EntryKind::ALL[usize::from(self.0[KIND] % (1 << KIND_BITS))]
    }

    /// The source of an entry of the merge.
    pub fn source(self) -> SourceId {
        SourceId(usize::from(self.0[KIND] >> KIND_BITS))
    }

    pub fn version(self) -> u64 {
        u64::from_le_bytes(self.field(VERSION))
    }

    pub fn server(self) -> ServerId {
        ServerId(u32::from_le_bytes(self.field(SERVER)))
    }

    /// The content and the password hash. They are equal exactly when two copies would be served
    /// alike.
    pub fn substance(self) -> &'a [u8] {
        &self.0[HEADER_SIZE..]
    }

    /// The user's password hash, or nothing.
    pub fn password(self) -> &'a [u8] {
        &self.substance()[self.size_at(CONTENT_SIZE)..]
    }

    pub fn key(self) -> &'a [u8] {
        self.start()
    }

    pub fn origin(self) -> &'a [u8] {
        let (_key, origin): (&[u8], &[u8]) = self.start();
        origin
    }

    pub fn normalised_dn(self) -> &'a [u8] {
        let (_key, _origin, normalised_dn): (&[u8], &[u8], &[u8]) = self.start();
        normalised_dn
    }

    pub fn place(self) -> Place<'a> {
        let (_key, origin, normalised_dn): (&[u8], &[u8], &[u8]) = self.start();
        match normalised_dn {
            [] => (self.kind(), origin),
            dn => (self.kind(), dn),
        }
    }

    /// The name and the aliases of an entry that is a user or a group.
    pub fn names(self) -> (&'a [u8], Vec<&'a [u8]>) {
        let (_, name, aliases): (BeforeBody, _, _) = self.start();
        (name, aliases)
    }

    /// The rank of a group, and the group with only its names and its gid. This reads no member.
    pub(crate) fn group_names_and_gid(self) -> Option<(u32, Group<'a>)> {
        (self.kind() == EntryKind::Group).then(|| {
            let ((.., rank, _), name, aliases, gid): (BeforeBody, _, _, _) = self.start();
            let group = Group {
                name,
                aliases,
                gid,
                ..Group::default()
            };
            (rank, group)
        })
    }

    pub fn decode(self) -> Entry<'a> {
        self.try_decode().expect(CHECKED)
    }

    pub fn user(self) -> Option<User<'a>> {
        match self.body_if(EntryKind::User)? {
            Body::User(user) => Some(user),
            _ => None,
        }
    }

    pub fn group(self) -> Option<Group<'a>> {
        match self.body_if(EntryKind::Group)? {
            Body::Group(group) => Some(group),
            _ => None,
        }
    }

    pub fn object(self) -> Option<Object<'a>> {
        match self.decode().body {
            Body::Object(object) => Some(object),
            _ => None,
        }
    }

    /// A group entry with other members: first those by name, then those by DN.
    pub(crate) fn with_members(self, lists: [Vec<&'a [u8]>; 2]) -> Option<Entry<'a>> {
        let [members, member_dns] = lists;
        let entry = self.decode();
        let Body::Group(group) = entry.body else {
            return None;
        };
        let body = Body::Group(Group {
            members,
            member_dns,
            ..group
        });
        Some(Entry { body, ..entry })
    }

    /// This spares the decoding of a large group where a user is wanted.
    fn body_if(self, kind: EntryKind) -> Option<Body<'a>> {
        (self.kind() == kind).then(|| self.decode().body)
    }

    fn try_decode(self) -> Option<Entry<'a>> {
        let ((key, origin, normalised_dn, rank, body), _) =
            bincode::borrow_decode_from_slice(self.substance(), standard()).ok()?;
        Some(Entry {
            key,
            origin,
            normalised_dn,
            rank,
            version: self.version(),
            body,
        })
    }

    /// Decodes only the fields that the content begins with.
    fn start<T: BorrowDecode<'a, ()>>(self) -> T {
        let decoded = bincode::borrow_decode_from_slice(self.substance(), standard());
        decoded.expect(CHECKED).0
    }

    fn size_at(self, at: usize) -> usize {
        u32::from_le_bytes(self.field(at)) as usize
    }

    fn field<const SIZE: usize>(self, at: usize) -> [u8; SIZE] {
        *self.0[at..].first_chunk().expect("within the header")
    }
}

/// Gives the entry that begins at `start`, and is the last in `out`, its password hash and server.
fn finish(out: &mut Vec<u8>, start: usize, password: &[u8], server: ServerId) {
    out.extend_from_slice(password);
    let header = &mut out[start..];
    set(header, PASSWORD_SIZE, (password.len() as u32).to_le_bytes());
    set(header, SERVER, server.0.to_le_bytes());
}

fn set<const SIZE: usize>(header: &mut [u8], at: usize, value: [u8; SIZE]) {
    header[at..at + SIZE].copy_from_slice(&value);
}
