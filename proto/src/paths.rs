//! Where the modules find the daemon. Fixed, since they run in setuid programs and take no
//! settings.

use core::ffi::CStr;

pub const LIVE_FOLDER: &CStr = c"/run/nsswarm";
pub const SNAPSHOT: &CStr = c"/run/nsswarm/snapshot";
/// The public access file: who is refused now, with no cause and no date.
pub const ACCESS: &CStr = c"/run/nsswarm/access";
/// The private access file, with the causes and the dates.
pub const PRIVATE_ACCESS: &CStr = c"/run/nsswarm/access-private";
/// The private sidecar that has, among other things, the numbers of the shadow lines.
pub const LOGINS: &CStr = c"/run/nsswarm/logins";
pub const SOCKET: &CStr = c"/run/nsswarm/socket";
pub const DURABLE_FOLDER: &CStr = c"/var/lib/nsswarm";
/// Password hashes, as a snapshot with only a shadow table.
pub const HASHES: &CStr = c"/var/lib/nsswarm/hashes";
/// An empty file, which exists while the daemon cannot bring the password hashes up to date.
pub const STALE_HASHES: &CStr = c"/run/nsswarm/stale-hashes";
/// An empty file, which exists while the directory refuses the bind of this node or of its head.
pub const BIND_REFUSED: &CStr = c"/run/nsswarm/bind-refused";
/// What `nsswarm enable` knows of the old tools' access rules. It is not under /etc/nsswarm, which a
/// container may have mounted from elsewhere.
pub const PAM_RECORD: &CStr = c"/etc/security/nsswarm-old-rules";
