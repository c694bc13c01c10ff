//! Walks a module's netgroups as glibc does.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CString, c_char, c_int};

use super::{Module, NOTFOUND, Next, SUCCESS, bytes};

/// Host, user and domain. An empty one is a wildcard.
pub type Triple = [Vec<u8>; 3];

/// glibc's `struct __netgrent`, which is in no installed header.
#[derive(Default)]
#[repr(C)]
struct Walk {
    is_netgroup: c_int,
    /// A triple, or in the first place the name of a nested netgroup.
    strings: [*const c_char; 3],
    /// The module's and glibc's own state, which begins as zeroes.
    rest: [usize; 7],
}

type Start = unsafe extern "C" fn(*const c_char, *mut Walk) -> c_int;
type End = unsafe extern "C" fn(*mut Walk) -> c_int;

impl Module {
    /// Every triple of a netgroup and of those within it. `None` if the module has no such
    /// netgroup, or none at all.
    pub fn netgroup(&mut self, name: &[u8]) -> anyhow::Result<Option<BTreeSet<Triple>>> {
        // SAFETY: those are these entry points' types.
        let functions = unsafe { self.enumeration::<Start, Next<Walk>, End>("netgr") };
        let Some((start, next, end)) = functions else {
            return Ok(None);
        };
        let mut triples = BTreeSet::new();
        let mut seen = HashSet::from([name.to_vec()]);
        let mut pending = vec![name.to_vec()];
        while let Some(current) = pending.pop() {
            let text = CString::new(current.clone())?;
            let mut walk = Walk::default();
            let mut errno = 0;
            // SAFETY: the calls come in glibc's order, on a struct that stays in place and a buffer
            // of the size given. After a success the strings in use are null or C strings, and they
            // are copied before the next call.
            let status = unsafe {
                let status = start(text.as_ptr(), &mut walk);
                let (buffer, size) = (self.buffer.as_mut_ptr().cast(), self.buffer.len());
                while status == SUCCESS && next(&mut walk, buffer, size, &mut errno) == SUCCESS {
                    if walk.is_netgroup == 0 {
                        triples.insert(walk.strings.map(|string| bytes(string)));
                    } else if seen.insert(bytes(walk.strings[0])) {
                        pending.push(bytes(walk.strings[0]));
                    }
                }
                end(&mut walk);
                status
            };
            match status {
                NOTFOUND if current == name => return Ok(None),
                NOTFOUND.. => {}
                _ => return Err(self.failure(errno)),
            }
        }
        Ok(Some(triples))
    }
}
