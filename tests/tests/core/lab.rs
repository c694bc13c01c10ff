//! The lab itself: if these fail, the other tests prove nothing.

use std::fs;

use nsswarm_lab::slapd::Tls;
use nsswarm_lab::*;

#[test]
fn sandbox_leaves_the_real_host_alone() {
    let before = fs::read("/etc/nsswitch.conf").ok();
    sandbox::test(|| {
        nsswitch("nothing");
        assert_eq!(getent("passwd", "daemon"), None);
        assert_eq!(sh("ip -brief link show up | cut -d' ' -f1"), "lo");
    });
    if !sandbox::is_inside() {
        assert_eq!(fs::read("/etc/nsswitch.conf").ok(), before);
    }
}

#[test]
fn sandbox_has_no_way_to_tune_the_kernel_or_to_signal_its_caller() {
    sandbox::test(|| {
        let session = nix::unistd::getsid(None).unwrap();
        assert_eq!(session.as_raw(), 1);
        assert_eq!(nix::unistd::getpgrp(), session);
        assert_eq!(
            sh("ls /dev | xargs"),
            "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
        );
        for folder in ["/proc/sys", "/sys"] {
            let flags = nix::sys::statvfs::statvfs(folder).unwrap().flags();
            assert!(
                flags.contains(nix::sys::statvfs::FsFlags::ST_RDONLY),
                "{folder}"
            );
        }
        let capabilities = sh("setpriv --dump | grep bounding");
        assert!(!capabilities.contains("sys_boot"), "{capabilities}");
        assert_eq!(
            sh("df --output=size -h /run /var /dev/shm | xargs"),
            "Size 3.0G 3.0G 3.0G"
        );
    });
}

#[test]
fn nodes_have_their_own_state() {
    sandbox::test(|| {
        let nodes = [Host::local(), Host::node("a"), Host::node("b")];
        let files = [
            "/etc/nsswarm/x",
            "/run/nsswarm/x",
            "/var/lib/nsswarm/x",
            "/run/nscd/x",
        ];
        for node in &nodes {
            files.iter().for_each(|file| node.write(file, node.name()));
        }
        write("/run/lab/shared", "all");
        for node in &nodes {
            assert_eq!(
                node.command_as(1234, "cat").args(files).run(),
                node.name().repeat(files.len())
            );
            assert_eq!(node.command_as(1234, "id").arg("-G").run(), "1234");
            assert_eq!(node.sh("cat /run/lab/shared"), "all");
        }
    });
}

#[test]
fn peers_resolve_the_site() {
    sandbox::test(|| {
        let mut site = Site::generate(600);
        let pki = Pki::new("lab");
        let slapd = Slapd::start_with(
            &site.ldif(),
            SlapdOptions {
                tls: Some(Tls::new(&pki)),
                ..Default::default()
            },
        );
        command("ldapwhoami")
            .args(["-x", "-H", &slapd.ldaps_uri()])
            .env("LDAPTLS_CACERT", &pki.ca_file)
            .run();
        let mut ypserv = Ypserv::start(&site);
        site.users.push(User::new("ana", 5001, 5000));
        slapd.apply(site.users[600].entry());
        ypserv.publish(&site);
        peers::nsscache(&site);
        let _peers = [
            peers::ypbind(),
            peers::nslcd(&peers::nslcd_config(&slapd.uri())),
            peers::sssd(&peers::sssd_config(&slapd.uri())),
        ];
        let check = |service: &str| {
            // sssd takes questions before it has reached its server.
            until(&format!("{service} answers"), || {
                getent("passwd", "ana") == Some(site.users[600].line())
            });
            assert_eq!(
                groups_of("u000007").as_ref(),
                Some(&site.memberships()["u000007"]),
                "{service}"
            );
        };
        for service in ["nis", "sss", "cache", "ldap"] {
            nsswitch(service);
            check(service);
        }
        let _nscd = peers::nscd(&peers::nscd_config());
        check("nscd");
        assert!(
            slapd
                .searches()
                .iter()
                .any(|search| search.contains("(uid=ana)"))
        );
        assert!(slapd.connections() > 2 && slapd.entries_sent() > 2);
    });
}
