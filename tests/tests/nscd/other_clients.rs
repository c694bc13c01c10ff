//! Programs that cannot load the module.

use std::fs;

use nsswarm_lab::*;

use crate::common::*;

fn assert_knows(client: &mut Client, site: &Site) {
    let (user, group) = (&site.users[3], &site.groups[2]);
    assert_eq!(client.ask("pwnam stranger"), "none");
    // With this length, musl asks a second time in the other byte order if it gets no reply.
    assert_eq!(client.ask(&format!("pwnam {}", "x".repeat(130))), "none");
    assert_eq!(client.ask("grgid 7777"), "none");
    assert_eq!(client.ask("groups stranger"), "");
    assert_eq!(client.ask("pwuid 0"), ROOT_LINE);
    assert_eq!(client.ask(&format!("pwnam {}", user.name)), user.line());
    assert_eq!(client.ask(&format!("pwuid {}", user.uid)), user.line());
    assert_eq!(client.ask(&format!("grnam {}", group.name)), group.line());
    assert_eq!(client.ask(&format!("grgid {}", group.gid)), group.line());
    let gids = client.ask(&format!("groups:{} {}", user.gid, user.name));
    let mut gids: Vec<u32> = gids.split(' ').map(|gid| gid.parse().unwrap()).collect();
    gids.sort_unstable();
    assert_eq!(gids, site.memberships()[user.name.as_str()]);
}

#[test]
fn a_static_glibc_program_needs_no_module() {
    sandbox::test(|| {
        let site = Site::generate(50);
        let _daemon = serve(&site);
        fs::remove_file(product::module_path("warm")).unwrap();
        assert_knows(&mut Client::spawn(&mut command(static_lookup())), &site);
    });
}

#[test]
fn a_root_with_only_the_socket_sees_the_hosts_accounts() {
    sandbox::test(|| {
        let site = Site::generate(50);
        let _daemon = serve(&site);
        let mut glibc = client_in_container(&static_lookup(), &[]);
        assert_knows(&mut glibc, &site);
        assert_reads_maps(&mut glibc, &site.users[9]);
    });
}

#[test]
fn musl_gets_what_files_and_warm_know_whatever_follows_them() {
    sandbox::test(|| {
        let site = Site::generate(50);
        let _daemon = serve(&site);
        let musl = musl_lookup();
        for services in [
            "files warm",
            "files warm systemd",
            "files warm [SUCCESS=continue] systemd",
        ] {
            println!("under {services}");
            nsswitch(services);
            assert_knows(&mut Client::spawn(&mut command(&musl)), &site);
        }
    });
}

#[test]
fn a_group_larger_than_the_sockets_buffer_arrives_whole() {
    sandbox::test(|| {
        let mut site = Site::generate(10);
        site.groups[0].members = (0..30_000)
            .map(|index| format!("member{index:05}"))
            .collect();
        let _daemon = serve(&site);
        assert!(
            Client::spawn(&mut command(musl_lookup())).ask("grnam g000000")
                == site.groups[0].line()
        );
        // getent begins with a small buffer.
        assert!(getent("group", "g000000") == Some(site.groups[0].line()));
    });
}

#[test]
fn an_account_made_a_moment_ago_is_fetched() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let settings = "[serve]\nnscd = true\n[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\nmiss_timeout = \"4s\"\n";
        let _daemon = serve_config(&(slapd.source() + settings));
        let mut client = client_in_container(&static_lookup(), &[]);
        let user = User::new("newcomer", 4000, 4000);
        let group = Group::new("newcomers", 4001, &["newcomer"]);
        slapd.apply(user.entry());
        assert_eq!(client.ask("pwnam newcomer"), user.line());
        slapd.apply(group.entry());
        assert_eq!(client.ask("grgid 4001"), group.line());
    });
}
