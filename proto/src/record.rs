//! One account, laid out the same in a snapshot and on the socket.
//!
//! A record is a head, then its text, then extra bytes that depend on its table. The text is the
//! record's C strings, name first, so that the module fills the caller's buffer with one copy.

use zerocopy::little_endian::{I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Damaged, is_servable_id};

/// Records begin at multiples of this, which leaves index buckets room for a tag.
pub(crate) const ALIGN: usize = 4;
/// The record is another name for the one whose offset is its id.
pub(crate) const ALIAS: u8 = 1;
/// A one-letter password field and its NUL.
const PASSWORD_SIZE: usize = 2;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Head {
    pub text_size: U32,
    pub extra_size: U32,
    pub id: U32,
    pub name_length: u8,
    pub flags: u8,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct UserExtra {
    pub gid: U32,
    pub gecos_length: U16,
    pub home_length: U16,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    // Whole words: copying the packed head about costs a lookup more than its cache misses do.
    id: u32,
    flags: u32,
    name: &'a [u8],
    text: &'a [u8],
    extra: &'a [u8],
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record that `bytes` begins with.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let (head, rest) = Head::read_from_prefix(bytes).map_err(|_| Damaged)?;
        let (text, rest) = rest
            .split_at_checked(head.text_size.get() as usize)
            .ok_or(Damaged)?;
        let extra = rest.get(..head.extra_size.get() as usize).ok_or(Damaged)?;
        let name = text.get(..head.name_length.into()).ok_or(Damaged)?;
        if text.get(name.len()) != Some(&0) || text.last() != Some(&0) {
            return Err(Damaged);
        }
        let size = (size_of::<Head>() + text.len() + extra.len()).next_multiple_of(ALIGN);
        Ok(Self {
            id: head.id.get(),
            flags: head.flags.into(),
            name,
            text,
            extra,
            bytes: bytes.get(..size).ok_or(Damaged)?,
        })
    }

    pub fn name(&self) -> &'a [u8] {
        self.name
    }

    /// The uid or gid, in the tables that have one.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its C strings, end to end. The last byte is a NUL.
    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// The whole record, as `parse` takes it.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes after the text. Their meaning depends on the table or section.
    pub fn extra(&self) -> &'a [u8] {
        self.extra
    }

    /// Whether this record is only another name for the one before it.
    pub fn is_alias(&self) -> bool {
        self.flags & u32::from(ALIAS) != 0
    }

    /// Where the password field begins in the text of a user, group or shadow record, if it may be
    /// served at all.
    #[inline(always)]
    fn password_start(&self) -> Result<usize, Damaged> {
        let start = self.name.len() + 1;
        // The name as a C program sees it, which ends at the first NUL, whatever the head says.
        let servable = is_servable_id(self.id()) && !self.text.starts_with(b"root\0");
        if servable && start < self.text.len() {
            Ok(start)
        } else {
            Err(Damaged)
        }
    }

    #[inline(always)]
    pub fn user(&self) -> Result<User, Damaged> {
        let extra = UserExtra::read_from_bytes(self.extra).map_err(|_| Damaged)?;
        let password = self.password_start()?;
        let gecos = password + PASSWORD_SIZE;
        let home = gecos + usize::from(extra.gecos_length.get()) + 1;
        let shell = home + usize::from(extra.home_length.get()) + 1;
        if shell >= self.text.len() || !is_servable_id(extra.gid.get()) {
            return Err(Damaged);
        }
        Ok(User {
            uid: self.id(),
            gid: extra.gid.get(),
            password,
            gecos,
            home,
            shell,
        })
    }

    #[inline(always)]
    pub fn group(&self) -> Result<Group<'a>, Damaged> {
        let password = self.password_start()?;
        Ok(Group {
            gid: self.id(),
            password,
            member_lengths: self.extra,
            text_size: self.text.len(),
        })
    }

    /// The groups of a record in `Table::Members`, ascending.
    #[inline(always)]
    pub fn gids(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.extra
            .as_chunks()
            .0
            .iter()
            .map(|gid| u32::from_le_bytes(*gid))
            .filter(|&gid| is_servable_id(gid))
    }

    pub fn shadow(&self) -> Result<Shadow<'a>, Damaged> {
        let (ageing, tag) = <[I64; 7]>::read_from_prefix(self.extra).map_err(|_| Damaged)?;
        Ok(Shadow {
            password: self.password_start()?,
            ageing: ageing.map(I64::get),
            tag,
        })
    }

    /// The members of a record in `Table::Netgroups`, for `NetgroupMember::split`.
    pub fn netgroup(&self) -> &'a [u8] {
        self.extra
    }

    /// The C string that begins at `start` in the text, without its NUL.
    pub fn string(&self, start: usize) -> &'a [u8] {
        self.text
            .get(start..)
            .and_then(split_string)
            .map_or(&[], |(string, _)| string)
    }
}

/// The `usize` fields are offsets of C strings, each within the record's text.
#[derive(Clone, Copy, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub password: usize,
    pub gecos: usize,
    pub home: usize,
    pub shell: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Group<'a> {
    pub gid: u32,
    /// An offset within the record's text.
    pub password: usize,
    member_lengths: &'a [u8],
    text_size: usize,
}

impl<'a> Group<'a> {
    /// The offset of each member's name within the record's text.
    #[inline(always)]
    pub fn members(&self) -> impl ExactSizeIterator<Item = Result<usize, Damaged>> + use<'a> {
        let (mut next, end) = (self.password + PASSWORD_SIZE, self.text_size);
        self.member_lengths.iter().map(move |&length| {
            let start = next;
            next = start.wrapping_add(usize::from(length) + 1);
            if next <= end { Ok(start) } else { Err(Damaged) }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shadow<'a> {
    /// An offset within the record's text.
    pub password: usize,
    /// A shadow line's seven numbers, -1 where absent.
    pub ageing: [i64; 7],
    /// The writer's own note. Empty in a published snapshot.
    pub tag: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetgroupMember<'a> {
    /// Host, user and domain. An empty one is a wildcard.
    Triple([&'a [u8]; 3]),
    Netgroup(&'a [u8]),
}

impl<'a> NetgroupMember<'a> {
    pub(crate) const TRIPLE: u8 = 0;
    pub(crate) const NETGROUP: u8 = 1;

    /// The first member in `bytes` and the bytes after it; `None` at the end.
    pub fn split(bytes: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Damaged> {
        let Some((&kind, rest)) = bytes.split_first() else {
            return Ok(None);
        };
        let (first, rest) = split_string(rest).ok_or(Damaged)?;
        match kind {
            Self::NETGROUP => Ok(Some((Self::Netgroup(first), rest))),
            Self::TRIPLE => {
                let (user, rest) = split_string(rest).ok_or(Damaged)?;
                let (domain, rest) = split_string(rest).ok_or(Damaged)?;
                Ok(Some((Self::Triple([first, user, domain]), rest)))
            }
            _ => Err(Damaged),
        }
    }
}

fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    Some((bytes.get(..end)?, bytes.get(end + 1..)?))
}

/// A run of records, without the aliases. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Damaged>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.0.is_empty() {
            let record = Record::parse(self.0);
            self.0 = record
                .ok()
                .and_then(|record| self.0.get(record.bytes.len()..))
                .unwrap_or_default();
            if !record.is_ok_and(|record| record.is_alias()) {
                return Some(record);
            }
        }
        None
    }
}
