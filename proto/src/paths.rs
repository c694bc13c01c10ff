//! Where the module finds the daemon. Fixed, since the module runs in setuid programs and takes no settings.

use core::ffi::CStr;

pub const LIVE_FOLDER: &CStr = c"/run/nsswarm";
pub const SNAPSHOT: &CStr = c"/run/nsswarm/snapshot";
pub const SOCKET: &CStr = c"/run/nsswarm/socket";
pub const DURABLE_FOLDER: &CStr = c"/var/lib/nsswarm";
/// Password hashes, as a snapshot with only a shadow table.
pub const HASHES: &CStr = c"/var/lib/nsswarm/hashes";
