//! Where the modules find the daemon. Fixed, since they run in setuid programs and take no
//! settings.

use core::ffi::CStr;

pub const LIVE_FOLDER: &CStr = c"/run/nsswarm";
pub const SNAPSHOT: &CStr = c"/run/nsswarm/snapshot";
/// This node's own rules for logins, as a snapshot with only an `Access` section.
pub const ACCESS: &CStr = c"/run/nsswarm/access";
pub const SOCKET: &CStr = c"/run/nsswarm/socket";
pub const DURABLE_FOLDER: &CStr = c"/var/lib/nsswarm";
/// Password hashes, as a snapshot with only a shadow table.
pub const HASHES: &CStr = c"/var/lib/nsswarm/hashes";
/// An empty file, which exists while the daemon cannot bring the password hashes up to date.
pub const STALE_HASHES: &CStr = c"/run/nsswarm/stale-hashes";
