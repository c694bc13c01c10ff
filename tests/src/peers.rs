//! The resolvers that sites run today, on the sandbox's own host. The default configurations are
//! tuned in their favour.
//!
//! Each starter returns once its resolver takes questions. Put its service in nsswitch.conf to use
//! it.

use std::fs;
use std::os::unix::net::UnixStream;

use crate::command::{CommandExt, command, write, write_private};
use crate::ldif::BASE;
use crate::ypserv::DOMAIN;
use crate::{Process, Site};

/// ypbind, bound to the sandbox's [`Ypserv`](crate::Ypserv). The service is `nis`.
#[track_caller]
pub fn ypbind() -> Process {
    let mut ypbind = spawn_ypbind();
    ypbind.until_ready(|| command("ypwhich").finish().succeeded());
    ypbind
}

/// As [`ypbind`], without waiting for it to find its server.
#[track_caller]
pub fn spawn_ypbind() -> Process {
    write(
        "/etc/yp.conf",
        format!("domain {DOMAIN} server 127.0.0.1\n"),
    );
    let _ = fs::remove_file("/run/ypbind.pid");
    Process::spawn("ypbind", command("ypbind").arg("-n"))
}

/// A configuration for [`nslcd`]. More lines may follow.
pub fn nslcd_config(uri: &str) -> String {
    format!("uri {uri}\nbase {BASE}\npagesize 500\n")
}

/// nslcd. The service is `ldap`.
#[track_caller]
pub fn nslcd(config: &str) -> Process {
    write_private("/etc/nslcd.conf", config);
    serve("nslcd", "-n", "/run/nslcd", "socket")
}

/// A configuration for [`sssd`]. It ends in the domain's section, so that more of its keys may
/// follow.
pub fn sssd_config(uri: &str) -> String {
    format!(
        "[sssd]\nservices = nss\ndomains = lab\n\
         [nss]\nmemcache_size_passwd = 64\nmemcache_size_group = 64\nmemcache_size_initgroups = 64\n\
         [domain/lab]\nid_provider = ldap\nauth_provider = none\n\
         ldap_uri = {uri}\nldap_search_base = {BASE}\nldap_page_size = 500\n"
    )
}

/// sssd. The service is `sss`. End it with `terminate`, so that it ends its children too. Its cache
/// outlasts it: see [`clear_sssd_cache`].
#[track_caller]
pub fn sssd(config: &str) -> Process {
    write_private("/etc/sssd/sssd.conf", config);
    sssd_as_configured()
}

/// As [`sssd`], with whatever /etc/sssd holds.
#[track_caller]
pub fn sssd_as_configured() -> Process {
    let _ = fs::remove_file("/run/sssd.pid");
    serve("sssd", "-i", "/var/lib/sss/pipes", "nss")
}

/// Makes the next [`sssd`] start cold.
#[track_caller]
pub fn clear_sssd_cache() {
    crate::sh("rm -f /var/lib/sss/db/* /var/lib/sss/mc/*");
}

/// A configuration for [`nscd`], with shared maps that have room for 100,000 users.
pub fn nscd_config() -> String {
    let cache = |database| {
        format!(
            "enable-cache {database} yes\npositive-time-to-live {database} 3600\n\
             negative-time-to-live {database} 600\nsuggested-size {database} 100003\n\
             shared {database} yes\npersistent {database} no\nmax-db-size {database} 268435456\n"
        )
    };
    cache("passwd") + &cache("group")
}

/// nscd. It caches whatever nsswitch.conf names when it starts, and libc asks it first from then
/// on.
#[track_caller]
pub fn nscd(config: &str) -> Process {
    write("/etc/nscd.conf", config);
    let _ = fs::remove_file("/run/nscd/nscd.pid");
    serve("nscd", "-F", "/run/nscd", "socket")
}

/// Writes the flat files and sorted indexes that libnss-cache reads. The service is `cache`.
#[track_caller]
pub fn nsscache(site: &Site) {
    for (database, text, by_id) in [
        ("passwd", site.passwd(), "ixuid"),
        ("group", site.group(), "ixgid"),
    ] {
        write(format!("/etc/{database}.cache"), &text);
        for (suffix, field) in [("ixname", 0), (by_id, 2)] {
            let mut offset = 0;
            let mut rows = Vec::new();
            for line in text.lines() {
                let key = line.split(':').nth(field).expect("a whole line");
                rows.push(format!("{:\0<31}\n", format!("{key}\0{offset}\0")));
                offset += line.len() + 1;
            }
            rows.sort();
            write(format!("/etc/{database}.cache.{suffix}"), rows.concat());
        }
    }
}

#[track_caller]
fn serve(program: &str, foreground: &str, folder: &str, socket: &str) -> Process {
    fs::create_dir_all(folder).expect("the socket's folder");
    let mut process = Process::spawn(program, command(program).arg(foreground));
    process.until_ready(|| UnixStream::connect(format!("{folder}/{socket}")).is_ok());
    process
}
