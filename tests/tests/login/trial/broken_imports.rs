//! An import that is wrong for a few users in a large directory is refused.

use std::os::unix::net::UnixStream;

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use super::{Import, assert_refused, directory};
use crate::common::*;
use crate::old_tool::Tool;

/// A table of the configuration, a wrong setting in it, the start of the line that must name a user,
/// and the key that must be named as the cure.
type Break = [&'static str; 4];

const SOCKETS: [&str; 2] = ["/var/lib/sss/pipes/private/pam", "/var/lib/sss/pipes/ssh"];

const FIVE: [Break; 5] = [
    [
        "source.users",
        "bases = ['ou=people,dc=example,dc=org']",
        "passwd guest",
        "source.users.bases",
    ],
    [
        "source",
        "nesting = 0",
        "initgroups nested",
        "source.nesting",
    ],
    [
        "accounts",
        "default_home = '/wrong/%u'",
        "passwd homeless",
        "accounts.default_home",
    ],
    [
        "access",
        "deny_groups = ['leavers', 'visitors']",
        "login visitor",
        "access.deny_groups",
    ],
    [
        "source.users",
        "attributes.ssh_key = 'description'",
        "ssh_keys keyed",
        "source.users.attributes.ssh_key",
    ],
];

const MORE: [Break; 9] = [
    [
        "source.groups",
        "filter",
        "initgroups u00",
        "source.groups.filter",
    ],
    [
        "source.users",
        "attributes.home = 'street'",
        "passwd u000555",
        "source.users.attributes.home",
    ],
    [
        "source.users",
        "filter = '(&(objectClass=posixAccount)(!(employeeType=left))(!(sn=student)))'",
        "passwd student",
        "source.users.filter",
    ],
    [
        "source.users",
        "filter",
        "passwd gone",
        "source.users.filter",
    ],
    [
        "source.groups",
        "bases = ['ou=groups,dc=example,dc=org']",
        "initgroups project",
        "source.groups.bases",
    ],
    [
        "accounts",
        "max_id = 999999",
        "passwd high",
        "accounts.max_id",
    ],
    [
        "accounts",
        "exclude_users = ['u000777']",
        "passwd u000777",
        "accounts.exclude_users",
    ],
    [
        "accounts.shell_map",
        "'/bin/tcsh' = '/usr/sbin/nologin'",
        "passwd tcsh",
        "accounts.shell_map",
    ],
    [
        "accounts",
        "replace_spaces = '_'",
        "group 900005",
        "replace_spaces",
    ],
];

/// Ordinary users, and a few of each rare kind. Their uids lie among the others'.
fn site(size: u32) -> String {
    let mut site = Site::generate(size);
    let key = sh("ssh-keygen -q -t ed25519 -N '' -f /srv/key; cat /srv/key.pub");
    for user in &mut site.users {
        user.uid *= 2;
    }
    let mut text =
        ldif::skeleton() + &ldif::unit("guests").to_string() + &ldif::unit("projects").to_string();
    // A second attribute for the home is right for all but one, and one description closes its group.
    for user in &site.users {
        let street = if user.name == "u000555" {
            "/elsewhere"
        } else {
            &user.home
        };
        text += &user.entry().with("street", street).to_string();
    }
    for group in &site.groups {
        let state = if group.name == "g000123" {
            "closed"
        } else {
            "open"
        };
        text += &group
            .bis_entry()
            .with("description", format!("{} is {state}", group.name))
            .to_string();
    }
    let kinds = [
        "guest", "nested", "homeless", "visitor", "keyed", "student", "gone", "project", "high",
        "tcsh", "leaver",
    ];
    let names = |kind: &str| Vec::from_iter((0..3).map(|number| format!("{kind}{number}")));
    for (place, kind) in (1..).zip(kinds) {
        for (number, name) in (0..).zip(names(kind)) {
            let user = User::new(
                &name,
                2 * (site::FIRST_UID + 77 * place + 3 * number) + 1,
                site::FIRST_GID,
            );
            let mut entry = user
                .entry()
                .with("objectClass", "extensibleObject")
                .with("street", &user.home);
            match kind {
                "guest" => entry.dn = format!("uid={name},ou=guests,{BASE}"),
                "homeless" => entry = entry.without("homeDirectory").without("street"),
                "keyed" => entry = entry.with("sshPublicKey", &key),
                "student" => entry = entry.replacing("sn", "student"),
                "gone" => entry = entry.with("employeeType", "left"),
                "high" => entry = entry.replacing("uidNumber", (2_000_000 + number).to_string()),
                "tcsh" => entry = entry.replacing("loginShell", "/bin/tcsh"),
                _ => {}
            }
            text += &entry.to_string();
        }
    }
    let group = |name: &str, gid: u32, kind: &str| -> Entry {
        let members = names(kind);
        Group::new(
            name,
            gid,
            &Vec::from_iter(members.iter().map(String::as_str)),
        )
        .bis_entry()
    };
    let inner = group("inner", 900_000, "nested");
    let outer = group("outer", 900_001, "tcsh").with("member", &inner.dn);
    let mut project = group("project", 900_002, "project");
    project.dn = format!("cn=project,ou=projects,{BASE}");
    let members = Vec::from_iter(site.users[..150].iter().map(|user| user.name.as_str()));
    let large = Group::new("lab team", 900_005, &members);
    let others = [
        group("visitors", 900_003, "visitor"),
        group("leavers", 900_004, "leaver"),
        large.bis_entry(),
    ];
    text.extend(
        [inner, outer, project]
            .iter()
            .chain(&others)
            .map(Entry::to_string),
    );
    text
}

/// sssd's cache would lead a trial to the users whom the one before has found.
fn restart_cold(sssd: &mut Process) {
    sssd.terminate();
    peers::clear_sssd_cache();
    for socket in SOCKETS {
        let _ = std::fs::remove_file(socket);
    }
    *sssd = peers::sssd_as_configured();
    sssd.until_ready(|| {
        SOCKETS
            .iter()
            .all(|socket| UnixStream::connect(socket).is_ok())
    });
}

fn assert_only_broken_imports_are_refused(size: u32, breaks: &[Break]) {
    let slapd = directory(&site(size), true);
    Tool::Sssd.install();
    write(
        "/etc/ssh/sshd_config",
        "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\n",
    );
    let mut sssd = peers::sssd(&format!(
        "[sssd]\nservices = nss, pam, ssh\ndomains = lab\n[domain/lab]\nid_provider = ldap\nldap_uri = {}\n\
         ldap_search_base = {BASE}\nldap_user_search_base = {BASE}?subtree?(!(employeeType=left))\nldap_schema = rfc2307bis\n\
         ldap_group_search_base = {BASE}?subtree?(!(description=*closed*))\n\
         ldap_id_use_start_tls = false\nfallback_homedir = /scratch/%u\naccess_provider = simple\nsimple_deny_groups = leavers\n",
        slapd.uri()
    ));
    let mut import = Import::new("");
    for [table, setting, named, cure] in breaks {
        import.change(table, setting);
        restart_cold(&mut sssd);
        let (_, took) =
            timed(|| assert_refused("", &[&format!("\n  {named}"), cure, "--accept-differences"]));
        println!("{setting}: refused in {took:.1?}");
    }
    import.restore();
    restart_cold(&mut sssd);
    let before = slapd.searches().len();
    let (text, took) = timed(|| nsswarm("enable", 0));
    let searches = slapd.searches().len() - before;
    println!("passed in {took:.1?}, with {searches} searches:\n{text}");
    assert_has(&text, "no user would gain or lose anything");
    assert!(searches < 6000, "{searches} searches");
}

#[test]
fn five_broken_imports_are_refused_at_50_000_users_and_the_unbroken_one_passes() {
    let limit = std::time::Duration::from_mins(8);
    sandbox::test_within(limit, || {
        assert_only_broken_imports_are_refused(50_000, &FIVE)
    });
}

#[test]
fn other_broken_imports_are_refused() {
    sandbox::test(|| assert_only_broken_imports_are_refused(2000, &MORE));
}

#[test]
fn a_user_whom_nis_serves_otherwise_is_found_among_thousands() {
    sandbox::test(|| {
        let mut site = Site::generate(3000);
        site.users[1234].shell = "/bin/tcsh".into();
        let _ypserv = Ypserv::start(&site);
        let _ypbind = peers::ypbind();
        nsswitch("files nis");
        pam::stock_stacks(&[]);
        let mut import = Import::new("");
        let connections = || read("/proc/net/tcp").lines().count();
        for (setting, named) in [
            ("exclude_users = ['u002345']", "passwd u002345"),
            ("exclude_groups = ['g000123']", "initgroups u"),
        ] {
            import.change("accounts", setting);
            let before = connections();
            assert_refused("", &[named]);
            assert!(connections() < before + 30, "each takes a reserved port");
        }
        import.restore();
        assert_has(
            nsswarm("enable", 0),
            "with nis: no user would gain or lose anything",
        );
    });
}

#[test]
fn a_bundle_node_finds_what_its_heads_search_has_wrong() {
    sandbox::test(|| {
        let netgroup = |name: &str, unit: &str| {
            let entry = Entry::new(format!("cn={name},ou={unit},{BASE}"))
                .with("objectClass", "nisNetgroup");
            entry
                .with("cn", name)
                .with("nisNetgroupTriple", "(n1,-,)")
                .to_string()
        };
        let mut guest = User::new("guest", 5001, 5000).entry();
        guest.dn = format!("uid=guest,ou=guests,{BASE}");
        let mut text =
            Site::generate(1000).ldif() + &ldif::unit("guests").to_string() + &guest.to_string();
        text.extend((0..200).map(|number| netgroup(&format!("rack{number}"), "groups")));
        let slapd = Slapd::start(&(text + &netgroup("rack101b", "guests")));
        Tool::Sssd.install();
        Host::local().nsswitch_lines(
            &["passwd", "group", "netgroup"].map(|database| (database, "files sss")),
        );
        let _sssd = Tool::Sssd.start(
            &slapd,
            &format!("ldap_netgroup_search_base = ou=groups,{BASE}\n"),
        );
        nsswarm("keygen --out /srv/fleet.key", 0);
        let head = format!(
            "{}[source.users]\nbases = ['ou=people,{BASE}']\n[metrics]\nlisten = 'off'\n\
             [publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '/srv/fleet.key'\n",
            slapd.source()
        );
        let _head = Daemon::start_on(&Host::node("head"), &head);
        let _node = Daemon::start(
            "[source]\nkind = 'bundle'\nurls = ['file:///srv/bundle/']\npublic_key_files = ['/srv/fleet.key.pub']\n",
        );
        assert_refused(
            "",
            &[
                "passwd guest: only sss has",
                "netgroup rack101b: members: only warm has",
            ],
        );
    });
}
