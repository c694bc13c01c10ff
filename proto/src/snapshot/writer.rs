//! Encodes records. The same calls in the same order give the same bytes.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::{Assembly, MAX_PAYLOAD, TooLarge};
use crate::record::{ALIAS, ALIGN, Head, NetgroupMember, Record, UserExtra};
use crate::{Part, Section, Table};

/// No string holds a NUL. Names are at most `MAX_NAME` bytes, and other fields under 64 KiB.
pub struct NewUser<'a> {
    pub name: &'a [u8],
    /// Whether the shadow table has this user.
    pub shadowed: bool,
    pub uid: u32,
    pub gid: u32,
    pub gecos: &'a [u8],
    pub home: &'a [u8],
    pub shell: &'a [u8],
}

/// Each method that writes a record returns the part that it went into, for `alias`.
#[derive(Default)]
pub struct Writer {
    fold_case: bool,
    overflowed: bool,
    written: usize,
    /// By `Part::place`. `None` until the part has a record or is declared.
    records: [Option<Vec<u8>>; Part::COUNT],
}

impl Writer {
    /// With `fold_case`, every name given must already be folded.
    pub fn new(fold_case: bool) -> Self {
        Self {
            fold_case,
            ..Self::default()
        }
    }

    pub fn user(&mut self, user: &NewUser) -> Part {
        let extra = UserExtra {
            gid: user.gid.into(),
            gecos_length: self.narrow::<u16>(user.gecos.len()).into(),
            home_length: self.narrow::<u16>(user.home.len()).into(),
        };
        let password = if user.shadowed { b"x" } else { b"*" };
        let fields = [password, user.gecos, user.home, user.shell];
        self.write(
            Table::Users.into(),
            0,
            user.name,
            user.uid,
            &fields,
            extra.as_bytes(),
        )
    }

    pub fn group(&mut self, name: &[u8], gid: u32, members: &[&[u8]]) -> Part {
        let lengths: Vec<u8> = members
            .iter()
            .map(|member| self.narrow(member.len()))
            .collect();
        let fields = [&[&b"*"[..]], members].concat();
        self.write(Table::Groups.into(), 0, name, gid, &fields, &lengths)
    }

    /// `uid` is 0 for a non-directory member.
    pub fn member(&mut self, name: &[u8], uid: u32, gids: &[u32]) -> Part {
        let gids: Vec<[u8; 4]> = gids.iter().map(|gid| gid.to_le_bytes()).collect();
        self.write(
            Table::Members.into(),
            0,
            name,
            uid,
            &[],
            gids.as_flattened(),
        )
    }

    pub fn shadow(
        &mut self,
        name: &[u8],
        uid: u32,
        password: &[u8],
        ageing: [i64; 7],
        tag: &[u8],
    ) -> Part {
        let extra = [ageing.map(i64::to_le_bytes).as_flattened(), tag].concat();
        self.write(Table::Shadow.into(), 0, name, uid, &[password], &extra)
    }

    pub fn netgroup(&mut self, name: &[u8], members: &[NetgroupMember]) -> Part {
        let mut extra = Vec::new();
        for member in members {
            let (kind, strings) = match member {
                NetgroupMember::Triple(fields) => (NetgroupMember::TRIPLE, &fields[..]),
                NetgroupMember::Netgroup(name) => {
                    (NetgroupMember::NETGROUP, core::slice::from_ref(name))
                }
            };
            extra.push(kind);
            push_strings(strings, &mut extra);
        }
        self.write(Table::Netgroups.into(), 0, name, 0, &[], &extra)
    }

    /// Makes the payload serve a section, even if it gets no record.
    pub fn declare(&mut self, section: Section) {
        self.records[Part::from(section).place()].get_or_insert_default();
    }

    /// Writes a record whose only text is its name. The part gives `id` and `extra` their meaning.
    pub fn record(&mut self, part: impl Into<Part>, name: &[u8], id: u32, extra: &[u8]) -> Part {
        self.write(part.into(), 0, name, id, &[], extra)
    }

    /// Writes a record of another payload as it is, with its aliases.
    pub fn copy(&mut self, part: impl Into<Part>, record: Record, aliases: &[&[u8]]) {
        let part = part.into();
        self.written += record.bytes().len();
        self.overflowed |= self.written > MAX_PAYLOAD;
        let records = self.records[part.place()].get_or_insert_default();
        records.extend_from_slice(record.bytes());
        self.aliases(aliases, part);
    }

    /// Writes all the records of another writer.
    pub fn append(&mut self, later: Self) {
        self.written += later.written;
        self.overflowed |= later.overflowed || self.written > MAX_PAYLOAD;
        for (own, later) in self.records.iter_mut().zip(later.records) {
            match (own, later) {
                (Some(own), Some(later)) => own.extend(later),
                (Some(_), None) => {}
                (own @ None, later) => *own = later,
            }
        }
    }

    pub fn aliases(&mut self, names: &[&[u8]], part: Part) {
        for name in names {
            self.alias(name, part);
        }
    }

    /// Gives another name to the record that was last written into `part`.
    pub fn alias(&mut self, name: &[u8], part: Part) {
        self.write(part, ALIAS, name, 0, &[], &[]);
    }

    /// The records written into a part so far, or `None` for a section that is not served.
    pub fn records(&self, part: Part) -> Result<Option<&[u8]>, TooLarge> {
        if self.overflowed {
            return Err(TooLarge);
        }
        match (&self.records[part.place()], part) {
            (Some(records), _) => Ok(Some(records)),
            (None, Part::Table(_)) => Ok(Some(&[])),
            (None, Part::Section(_)) => Ok(None),
        }
    }

    pub fn assembly(&self) -> Result<Assembly<'_>, TooLarge> {
        let mut assembly = Assembly::new(self.fold_case);
        for part in Part::all() {
            if let Some(records) = self.records(part)? {
                assembly.append(part, records);
            }
        }
        Ok(assembly)
    }

    pub fn finish(self) -> Result<Vec<u8>, TooLarge> {
        self.assembly()?.finish()
    }

    fn write(
        &mut self,
        part: Part,
        flags: u8,
        name: &[u8],
        id: u32,
        fields: &[&[u8]],
        extra: &[u8],
    ) -> Part {
        let text_size = fields
            .iter()
            .fold(name.len() + 1, |size, field| size + field.len() + 1);
        let head = Head {
            text_size: self.narrow::<u32>(text_size).into(),
            extra_size: self.narrow::<u32>(extra.len()).into(),
            id: id.into(),
            name_length: self.narrow(name.len()),
            flags,
        };
        self.written += size_of::<Head>() + text_size + extra.len();
        self.overflowed |= self.written > MAX_PAYLOAD;
        if self.overflowed {
            return part;
        }
        let records = self.records[part.place()].get_or_insert_default();
        records.extend_from_slice(head.as_bytes());
        push_strings(&[name], records);
        push_strings(fields, records);
        records.extend_from_slice(extra);
        records.resize(records.len().next_multiple_of(ALIGN), 0);
        part
    }

    fn narrow<T: TryFrom<usize> + Default>(&mut self, value: usize) -> T {
        T::try_from(value).unwrap_or_else(|_| {
            self.overflowed = true;
            T::default()
        })
    }
}

fn push_strings(strings: &[&[u8]], out: &mut Vec<u8>) {
    for string in strings {
        out.extend_from_slice(string);
        out.push(0);
    }
}
