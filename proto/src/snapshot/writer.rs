//! Builds a payload. The same calls in the same order give the same bytes.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::{Contents, FOLD_CASE, MAX_PAYLOAD, Parts, Span, index};
use crate::Table;
use crate::record::{ALIAS, ALIGN, Head, NetgroupMember, UserExtra};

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

/// Where a record was written.
#[derive(Clone, Copy, Debug)]
pub struct Offset(Table, usize);

/// A field, or the payload as a whole, is beyond what the format holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// Where records of a table share a name or an id, the one written first answers for it.
#[derive(Default)]
pub struct Writer {
    fold_case: bool,
    overflowed: bool,
    tables: [Draft; Table::ALL.len()],
}

#[derive(Default)]
struct Draft {
    count: u32,
    records: Vec<u8>,
    by_name: Vec<(u64, usize)>,
    by_id: Vec<(u64, usize)>,
}

impl Writer {
    /// With `fold_case`, every name given must already be folded.
    pub fn new(fold_case: bool) -> Self {
        Self { fold_case, ..Self::default() }
    }

    pub fn user(&mut self, user: &NewUser) -> Offset {
        let extra = UserExtra {
            gid: user.gid.into(),
            gecos_length: self.narrow::<u16>(user.gecos.len()).into(),
            home_length: self.narrow::<u16>(user.home.len()).into(),
        };
        let fields = [if user.shadowed { b"x" } else { b"*" }, user.gecos, user.home, user.shell];
        self.record(Table::Users, 0, user.name, user.uid, &fields, extra.as_bytes())
    }

    pub fn group(&mut self, name: &[u8], gid: u32, members: &[&[u8]]) -> Offset {
        let lengths: Vec<u8> = members.iter().map(|member| self.narrow(member.len())).collect();
        self.record(Table::Groups, 0, name, gid, &[&[&b"*"[..]], members].concat(), &lengths)
    }

    pub fn member(&mut self, name: &[u8], gids: &[u32]) -> Offset {
        let gids: Vec<[u8; 4]> = gids.iter().map(|gid| gid.to_le_bytes()).collect();
        self.record(Table::Members, 0, name, 0, &[], gids.as_flattened())
    }

    pub fn shadow(&mut self, name: &[u8], uid: u32, password: &[u8], ageing: [i64; 7], tag: &[u8]) -> Offset {
        let extra = [ageing.map(i64::to_le_bytes).as_flattened(), tag].concat();
        self.record(Table::Shadow, 0, name, uid, &[password], &extra)
    }

    pub fn netgroup(&mut self, name: &[u8], members: &[NetgroupMember]) -> Offset {
        let mut extra = Vec::new();
        for member in members {
            let (kind, strings) = match member {
                NetgroupMember::Triple(fields) => (NetgroupMember::TRIPLE, &fields[..]),
                NetgroupMember::Netgroup(name) => (NetgroupMember::NETGROUP, core::slice::from_ref(name)),
            };
            extra.push(kind);
            push_strings(strings, &mut extra);
        }
        self.record(Table::Netgroups, 0, name, 0, &[], &extra)
    }

    pub fn alias(&mut self, name: &[u8], Offset(table, target): Offset) {
        let target = self.narrow(target);
        self.record(table, ALIAS, name, target, &[], &[]);
    }

    pub fn finish(self) -> Result<Vec<u8>, TooLarge> {
        let size = self.tables.iter().fold(size_of::<Contents>(), |size, draft| {
            size + draft.records.len() + index::size(draft.by_name.len()) + index::size(draft.by_id.len())
        });
        if self.overflowed || size > MAX_PAYLOAD {
            return Err(TooLarge);
        }
        let mut payload = Vec::with_capacity(size);
        payload.resize(size_of::<Contents>(), 0);
        let mut append = |write: &dyn Fn(&mut Vec<u8>)| {
            let start = payload.len();
            write(&mut payload);
            Span { start: (start as u32).into(), size: ((payload.len() - start) as u32).into() }
        };
        let tables = self.tables.map(|draft| Parts {
            count: draft.count.into(),
            by_name: append(&|out| index::write(&draft.by_name, out)),
            by_id: append(&|out| index::write(&draft.by_id, out)),
            records: append(&|out| out.extend(&draft.records)),
        });
        let contents = Contents { flags: if self.fold_case { FOLD_CASE } else { 0 }.into(), tables };
        payload[..size_of::<Contents>()].copy_from_slice(contents.as_bytes());
        Ok(payload)
    }

    fn record(&mut self, table: Table, flags: u8, name: &[u8], id: u32, fields: &[&[u8]], extra: &[u8]) -> Offset {
        let text_size = fields.iter().fold(name.len() + 1, |size, field| size + field.len() + 1);
        let head = Head {
            text_size: self.narrow::<u32>(text_size).into(),
            extra_size: self.narrow::<u32>(extra.len()).into(),
            id: id.into(),
            name_length: self.narrow(name.len()),
            flags,
        };
        let written: usize = self.tables.iter().map(|draft| draft.records.len()).sum();
        self.overflowed |= written + text_size + extra.len() > MAX_PAYLOAD;
        let draft = &mut self.tables[table as usize];
        let offset = draft.records.len();
        if self.overflowed {
            return Offset(table, offset);
        }
        draft.records.extend(head.as_bytes());
        push_strings(&[name], &mut draft.records);
        push_strings(fields, &mut draft.records);
        draft.records.extend(extra);
        draft.records.resize(draft.records.len().next_multiple_of(ALIGN), 0);
        draft.by_name.push((index::hash_name(name), offset));
        if flags & ALIAS == 0 {
            draft.count += 1;
            // Thousands of entries under one id would make one long run of slots.
            let key = index::hash_id(id);
            if matches!(table, Table::Users | Table::Groups) && draft.by_id.last().is_none_or(|last| last.0 != key) {
                draft.by_id.push((key, offset));
            }
        }
        Offset(table, offset)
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
        out.extend(*string);
        out.push(0);
    }
}
