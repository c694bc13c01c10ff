//! Private hosts with real directory servers, for the end-to-end tests and the benchmark.
//!
//! ```text
//! #[test]
//! fn directory_user_resolves() {
//!     sandbox::test(|| {
//!         let site = Site::generate(100);
//!         let slapd = Slapd::start(&site.ldif());
//!         let _daemon = Daemon::start(&slapd.source());
//!         nsswitch("files warm");
//!         assert_eq!(getent("passwd", "u000007"), Some(site.users[7].line()));
//!     });
//! }
//! ```
//!
//! The sandbox needs root. The hosts of [`rootless`] do not, and have no servers.
//!
//! Everything here panics when it fails, with the cause in the message; the sandbox then prints the
//! logs. A server or daemon is killed when its handle is dropped.

pub mod client;
pub mod command;
pub mod daemon;
pub mod dirsrv;
pub mod host;
pub mod ipa;
pub mod ldif;
pub mod nginx;
pub mod pam;
pub mod peers;
pub mod pki;
pub mod process;
pub mod product;
pub mod proxy;
pub mod realm;
pub mod release;
pub mod rootless;
pub mod samba;
pub mod sandbox;
pub mod shorthand;
pub mod site;
pub mod slapd;
pub mod ypserv;

pub use client::Client;
pub use command::{
    CommandExt, Finished, command, command_as, compile_c, files_under, sh, timed, until,
    until_within, write,
};
pub use daemon::Daemon;
pub use dirsrv::Dirsrv;
pub use host::{Host, getent, groups_of, nsswitch};
pub use ipa::Ipa;
pub use pki::Pki;
pub use process::Process;
pub use proxy::{Link, Proxy};
pub use samba::Samba;
pub use site::{Group, Site, User};
pub use slapd::{Slapd, SlapdOptions};
pub use ypserv::Ypserv;
