//! FreeIPA's tree in a real 389 with MIT's KDC, which real sssd's `ipa` provider accepts.
//!
//! ```text
//! let server = Ipa::start([
//!     ipa::user("ana", 5000),
//!     ipa::group("staff", Some(ipa::GID)).with("member", ipa::user_dn("ana")),
//!     ipa::host(ipa::HOST),
//!     ipa::hbac_rule("all").with("memberUser", ipa::group_dn("staff")).with("hostCategory", "all"),
//! ]);
//! let _daemon = Daemon::start(&server.source());
//! ```
//!
//! [`Ipa::start`] is the directory alone. [`Ipa::start_enrolled`] adds the KDC, a keytab and an
//! sssd.conf. There is no compat tree and no trust, and nothing makes managed entries.

mod entries;
mod instance;
mod member_of;

use std::ops::{Deref, DerefMut};

use crate::command::{CommandExt, sh, write, write_private};
use crate::realm::{self, Realm};
use crate::{Dirsrv, Process, command, ldif, peers, sandbox};

pub use entries::*;

/// The DNS domain, which is also sssd's domain and the NIS domain of netgroups.
pub const DOMAIN: &str = "example.org";
/// The name that the sandbox's own host has once a server is started.
pub const HOST: &str = "labnode.example.org";

/// The server. It is also a [`Dirsrv`], for `apply`, `modify`, `delete` and `kill`.
///
/// As in FreeIPA, a bound client reads everything, the server keeps `memberOf` and `entryUSN`, and
/// a deleted entry leaves the lists that name it. An anonymous client reads users and groups only.
#[must_use = "the server is killed when this is dropped"]
pub struct Ipa {
    server: Dirsrv,
    /// Only after [`Ipa::start_enrolled`].
    pub realm: Option<Realm>,
}

impl Ipa {
    /// Starts a server that holds FreeIPA's containers and `entries`, parents first, and names this
    /// host [`HOST`].
    #[track_caller]
    pub fn start(entries: impl IntoIterator<Item = impl ToString>) -> Self {
        let hosts = format!(
            "127.0.0.1 {} localhost\n127.0.0.1 {HOST} {}\n",
            realm::SERVER,
            sandbox::HOSTNAME
        );
        write("/etc/hosts", hosts);
        write("/etc/hostname", format!("{HOST}\n"));
        nix::unistd::sethostname(HOST).expect("setting the host name");
        let mut ldif = instance::containers();
        ldif.extend(entries.into_iter().map(|entry| entry.to_string()));
        let keytab = ("KRB5_KTNAME".into(), realm::SERVER_KEYTAB.into());
        Self {
            server: Dirsrv::start_with(&ldif, vec![keytab], instance::prepare),
            realm: None,
        }
    }

    /// As [`start`](Self::start), with this host as `ipa-client-install` leaves it: a keytab, and
    /// [`sssd_config`] in /etc/sssd. `entries` must hold the [`host`] called [`HOST`].
    #[track_caller]
    pub fn start_enrolled(entries: impl IntoIterator<Item = impl ToString>) -> Self {
        let realm = Realm::start();
        // sssd binds with the default keytab, which must be the host's.
        sh("sed -i /default_keytab_name/d /etc/krb5.conf");
        let ldif = String::from_iter(entries.into_iter().map(|entry| entry.to_string()));
        let mut ipa = Self::start([member_of::added_to(&ldif)]);
        ipa.realm = Some(realm);
        write_private("/etc/sssd/sssd.conf", sssd_config());
        ipa
    }

    /// Starts real sssd with what /etc/sssd holds, and waits until it finds `known_user`. End it
    /// with `terminate`.
    #[track_caller]
    pub fn sssd(&self, known_user: &str) -> Process {
        assert!(self.realm.is_some(), "sssd needs Ipa::start_enrolled");
        let mut sssd = peers::sssd_as_configured();
        let lookup = ["-s", "sss", "passwd", known_user];
        sssd.until_ready(|| command("getent").args(lookup).finish().succeeded());
        sssd
    }

    /// The `[source]` table for a client that binds with a password, left open so that more keys
    /// may follow. It has no `[source.ipa]`.
    #[track_caller]
    pub fn source(&self) -> String {
        self.server.source_as_reader() + SCHEMA
    }

    /// As [`source`](Self::source), for a client that binds with this host's keytab.
    pub fn source_with_keytab(&self) -> String {
        let table = realm::source(&format!("ldap://{}", realm::SERVER));
        format!("{table}base = {:?}\n{SCHEMA}", ldif::BASE)
    }

    /// As [`source`](Self::source), for a client that does not bind.
    pub fn anonymous_source(&self) -> String {
        self.server.source() + SCHEMA
    }
}

const SCHEMA: &str = "schema = \"rfc2307bis\"\n";

/// What `ipa-client-install` writes. It ends in the domain's section, so that more of its keys may
/// follow.
pub fn sssd_config() -> String {
    format!(
        "[sssd]\nservices = nss, pam, sudo, ssh\ndomains = {DOMAIN}\n\
         [domain/{DOMAIN}]\nid_provider = ipa\nauth_provider = ipa\naccess_provider = ipa\n\
         selinux_provider = none\nipa_server = {}\nipa_domain = {DOMAIN}\nipa_hostname = {HOST}\n\
         dyndns_update = false\nldap_sudo_random_offset = 0\n",
        realm::SERVER
    )
}

impl Deref for Ipa {
    type Target = Dirsrv;

    fn deref(&self) -> &Dirsrv {
        &self.server
    }
}

impl DerefMut for Ipa {
    fn deref_mut(&mut self) -> &mut Dirsrv {
        &mut self.server
    }
}
