//! This host's own names, as sssd and nslcd work them out.

use std::ffi::CString;
use std::{mem, ptr};

use super::bytes;

#[derive(Clone, Debug, PartialEq)]
pub struct HostNames {
    /// As `hostname` prints it.
    pub own: String,
    /// As `hostname --fqdn` prints it, or the same as `own` where the resolver does not know the
    /// host.
    pub full: String,
}

impl HostNames {
    /// The full name after its first dot.
    pub fn domain(&self) -> Option<&str> {
        let (_, domain) = self.full.split_once('.')?;
        Some(domain)
    }
}

/// This may wait for DNS.
pub fn host_names() -> Option<HostNames> {
    let own = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    let own = own.trim_end().to_owned();
    let full = canonical_name(&own).unwrap_or(own.clone());
    Some(HostNames { own, full })
}

fn canonical_name(name: &str) -> Option<String> {
    let name = CString::new(name).ok()?;
    let mut found = ptr::null_mut();
    // SAFETY: all zeroes is a valid `addrinfo`. After a success `found` is a list whose first
    // member has the name as a C string, and the list is freed once, after that is copied.
    let canonical = unsafe {
        let mut hints: libc::addrinfo = mem::zeroed();
        hints.ai_flags = libc::AI_CANONNAME;
        if libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut found) != 0 {
            return None;
        }
        let canonical = bytes((*found).ai_canonname);
        libc::freeaddrinfo(found);
        canonical
    };
    String::from_utf8(canonical).ok()
}
