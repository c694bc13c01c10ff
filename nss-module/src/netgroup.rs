//! Walks one netgroup. glibc expands the nested ones, and builds `innetgr` from this.

use core::ffi::{c_char, c_int};

use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::{Key, Table};
use nsswarm_reader::heap::Heap;
use nsswarm_reader::{Error, Result, resolve};

use crate::fill::{self, Buffer};

/// The start of glibc's `struct __netgrent`, which no installed header declares. All state lives
/// here, since `innetgr` takes no lock.
#[repr(C)]
pub struct Walk {
    /// 0 for a triple, 1 for the name of another netgroup.
    kind: c_int,
    strings: [*const c_char; 3],
    /// glibc asserts that this is null between walks.
    members: Option<Heap>,
}

impl Walk {
    pub fn begin(&mut self, name: &[u8]) -> Result<()> {
        let mut copy = None;
        let mut keep = |found: Record| {
            Heap::copy_of(core::iter::once(Ok(found.netgroup())))
                .map(|members| copy = Some(members))
        };
        resolve::lookup(Table::Netgroups, Key::Name(name), usize::MAX, &mut keep)?;
        self.members = copy;
        Ok(())
    }

    /// False at the end.
    pub fn step(&mut self, buffer: &mut Buffer) -> Result<bool> {
        let members = self.members.as_mut().ok_or(Error::NotFound)?;
        let Some((member, rest)) = NetgroupMember::split(members.rest())? else {
            return Ok(false);
        };
        (self.kind, self.strings) = match member {
            NetgroupMember::Triple(fields) => (0, fill::strings(fields, buffer)?),
            NetgroupMember::Netgroup([]) => return Err(Error::Unavailable),
            NetgroupMember::Netgroup(name) => (1, fill::strings([name, b"", b""], buffer)?),
        };
        let remaining = rest.len();
        members.leave(remaining);
        Ok(true)
    }

    pub fn end(&mut self) {
        self.members = None;
    }
}
