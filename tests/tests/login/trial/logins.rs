//! What the trial and `verify` compare, and what they only report.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;
use serde_json::{Value, json};

use super::{Import, assert_refused, directory, edited_files};
use crate::common::*;
use crate::old_tool::{Tool, verdicts};

fn user(name: &str, uid: u32) -> Entry {
    User::new(name, uid, 5000)
        .entry()
        .with("objectClass", "extensibleObject")
}

fn small_directory(more: &[Entry]) -> Slapd {
    let more = String::from_iter(more.iter().map(Entry::to_string));
    directory(&(small_site().ldif() + &more), false)
}

fn differences(service: &str, code: i32) -> Value {
    let done = Host::local().nsswarm(&["verify", "--against", service, "--json"]);
    assert_eq!(done.code(), code, "{done:?}");
    serde_json::from_str::<Value>(&done.stdout).unwrap()["differences"].take()
}

fn assert_a_lost_login_is_refused_until_accepted(tool: Tool, service: &str) {
    let slapd = small_directory(&[]);
    tool.install();
    let _old = tool.start(&slapd, "");
    let mut import = Import::new("");
    import.change(
        "access",
        "rules = [{ hosts = ['*'], users = ['ana'], services = ['cron'] }]",
    );
    let line = "login bob through cron: warm refuses (no rule of [[access.rules]] for this host and service names the user)";
    assert_refused("", &[line, "see [[access.rules]]"]);
    assert_refused("--dry-run", &[line]);
    let found = differences(service, 1);
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    let fields =
        ["database", "key", "services", "other", "cure"].map(|field| found[0][field].clone());
    assert_eq!(
        json!(fields),
        json!(["login", "bob", ["cron"], "admits", "see [[access.rules]]"])
    );

    assert_has(nsswarm("enable --accept-differences", 0), line);
    assert_eq!(verdicts([("cron", "bob"), ("sshd", "bob")]), [false, true]);
    assert_has(nsswarm("enable", 0), "Nothing to change");
    assert_eq!(
        differences(service, 1),
        found,
        "the old stack is still known"
    );
}

#[test]
fn after_sssd_a_lost_login_is_refused_until_it_is_accepted() {
    sandbox::test(|| assert_a_lost_login_is_refused_until_accepted(Tool::Sssd, "sss"));
}

#[test]
fn after_nslcd_a_lost_login_is_refused_until_it_is_accepted() {
    sandbox::test(|| assert_a_lost_login_is_refused_until_accepted(Tool::Nslcd, "ldap"));
}

#[test]
fn a_login_that_would_be_gained_is_refused() {
    sandbox::test(|| {
        // Each password has a day of its own, and only one is too old.
        let today = (nsswarm_host::access::now() / 86_400) as u32;
        let ageing = |number: u32| {
            let (name, age) = if number == 333 {
                ("aged".into(), 2000)
            } else {
                (format!("u{number}"), number)
            };
            let entry = user(&name, 6000 + number).with("objectClass", "shadowAccount");
            let entry = entry.with("shadowLastChange", (today - age).to_string());
            entry.with("shadowMax", "900").with("shadowInactive", "1")
        };
        let slapd = small_directory(&Vec::from_iter((0..600).map(ageing)));
        Tool::Nslcd.install();
        let _nslcd = Tool::Nslcd.start(&slapd, "");
        let mut import = Import::new("");
        import.change("accounts", "shadow");
        let text = assert_refused(
            "",
            &[
                "login aged through sshd and ",
                "warm admits; ldap refuses",
                "accounts.shadow",
            ],
        );
        assert!(!text.contains("login ana"), "{text}");
        import.restore();
        nsswarm("enable", 0);
    });
}

#[test]
fn a_block_and_what_no_user_suffers_from_are_only_reported() {
    sandbox::test(|| {
        let slapd = small_directory(&[user("cy", 5003).with("mail", "c.young@example.org")]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        let mut import = Import::new("");
        import.change("source.users.attributes", "gecos = 'sn'");
        nsswarm("block bob", 0);
        let text = nsswarm("enable", 0);
        for part in [
            "has blocked the user.\n  login bob through sshd and ",
            "set source.users.attributes.gecos.\n  passwd",
            "Kept on purpose (4): a mail address",
            "no user would gain or lose anything",
        ] {
            assert_has(&text, part);
        }
        let kept = nsswarm("verify --against sss --json", 1);
        assert_has(&kept, "c.young@example.org");
    });
}

#[test]
fn a_lost_spelling_is_found_and_stops_enable_only_if_it_is_the_letter_case() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "case_sensitive = false\n");
        let mut import = Import::new("");
        assert_eq!(differences("sss", 0), json!([]));
        import.change("accounts", "fold_case");
        assert_refused(
            "",
            &[
                "passwd ANA: only sss takes it for ana",
                "accounts.fold_case",
            ],
        );
        import.change("accounts", "other_name_formats");
        let text = nsswarm("verify --against sss", 1);
        assert_has(
            &text,
            "add that form to accounts.other_name_formats.\n  passwd ",
        );
        assert_has(&text, "passwd ana@lab: only sss takes it for ana");
        nsswarm("enable", 0);
    });
}

#[test]
fn neither_sides_old_copy_is_a_difference() {
    sandbox::test(|| {
        let slapd = small_directory(&[user("gone", 5003)]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "[nss]\nentry_negative_timeout = 6\n");
        let mut import = Import::new("");
        import.change("refresh", "interval = '1h'");
        sh("id ana; id bob; id gone; ! id new");
        // sssd takes a group whose timestamp shows the same second for unchanged.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let site = small_site();
        slapd.modify(
            &site.users[0].dn(),
            "replace",
            "homeDirectory",
            &["/new/ana"],
        );
        slapd.modify(&site.groups[1].dn(), "add", "memberUid", &["bob"]);
        slapd.modify(&site.groups[1].dn(), "replace", "gidNumber", &["6001"]);
        slapd.delete([user("gone", 5003).dn]);
        slapd.apply(user("new", 5004));
        import.daemon.refresh();
        assert_has(getent("passwd", "ana").unwrap(), "/home/ana");

        // And now ours is the old one.
        slapd.apply(user("newer", 5005));
        assert_has(nsswarm("enable", 0), "no user would gain or lose anything");
    });
}

#[test]
fn no_other_module_runs_and_no_refusal_is_logged() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(
            &slapd,
            "access_provider = simple\nsimple_deny_users = bob\n",
        );
        sh("sed -i '1i account required pam_exec.so /usr/bin/touch /srv/ran' /etc/pam.d/sshd");
        let syslog = std::os::unix::net::UnixDatagram::bind("/dev/log").unwrap();
        syslog.set_nonblocking(true).unwrap();
        let _import = Import::new("");
        while syslog.recv(&mut [0; 1000]).is_ok() {}
        assert_has(nsswarm("verify --against sss", 0), "their logins through");
        nsswarm("enable", 0);
        assert!(!std::fs::exists("/srv/ran").unwrap());
        let mut line = [0; 1000];
        while let Ok(size) = syslog.recv(&mut line) {
            let line = String::from_utf8_lossy(&line[..size]);
            assert!(!line.contains("bob"), "{line}");
        }
    });
}

#[test]
fn another_domain_is_lost_without_the_fallback() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        let options = SlapdOptions {
            port: 3890,
            ..SlapdOptions::default()
        };
        let pia = User::new("pia", 600_001, 600_000).entry();
        let partner = Slapd::start_with(&(ldif::skeleton() + &pia.to_string()), options);
        Tool::Sssd.install();
        let domain = |name: &str, server: &Slapd| {
            let uri = server.uri();
            format!(
                "[domain/{name}]\nid_provider = ldap\nldap_uri = {uri}\nldap_search_base = {BASE}\nldap_id_use_start_tls = false\n"
            )
        };
        let domains = domain("campus", &slapd) + &domain("partner", &partner);
        let _sssd = peers::sssd(&format!(
            "[sssd]\nservices = nss, pam\ndomains = campus, partner\n{domains}"
        ));
        let _import = Import::new("--domain campus");
        assert_refused("", &["passwd pia: only sss has", "--keep-fallback"]);
        nsswarm("enable --keep-fallback", 0);
        assert_eq!(verdicts([("sshd", "pia")]), [true]);
        assert_refused("", &["passwd pia: only sss has"]);
    });
}

#[test]
fn with_nothing_to_ask_enable_says_so_and_goes_on() {
    sandbox::test(|| {
        let mut slapd = small_directory(&[]);
        Tool::Sssd.install();
        let mut sssd = Tool::Sssd.start(&slapd, "");
        let mut import = Import::new("");
        import.change("accounts", "override_home = '/wrong'");
        let before = edited_files();
        let assert_goes_on = |arguments: &str, said: &str| {
            assert_has(nsswarm(format!("enable {arguments}").trim(), 0), said);
            assert_has(read("/etc/nsswitch.conf"), "files warm");
            nsswarm("disable", 0);
            assert_eq!(edited_files(), before);
        };
        assert_goes_on("--no-trial", "now uses nsswarm");
        slapd.kill();
        assert_goes_on("", "nothing to ask: sss has no directory that answers");
        sssd.terminate();
        assert_goes_on("", "nothing to ask: sss does not answer");
        import.daemon.power_off();
        assert_goes_on("--force", "nothing to ask: no daemon answers");
    });
}

#[test]
fn active_directorys_disabled_accounts_do_not_stop_enable() {
    sandbox::test(|| {
        let samba = Samba::start(&samba::user("ana", 2001).to_string());
        Tool::Sssd.install();
        let _sssd = peers::sssd(
            &samba
                .sssd_config()
                .replace("services = nss", "services = nss, pam"),
        );
        let _import = Import::new("");
        let text = nsswarm("enable", 0);
        assert_has(&text, "Active Directory has disabled the account");
        assert_has(&text, "no user would gain or lose anything");
    });
}

#[test]
fn settings_that_the_daemon_has_not_loaded_are_not_tried() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        let import = Import::new("");
        let narrow = format!("{}[source.users]\nfilter = '(uid=ana)'\n", import.config);
        import.daemon.write_config(&format!("{narrow}scpe = 1\n"));
        assert_refused("", &["scpe"]);
        import.daemon.write_config(&narrow);
        assert_refused("", &["run `nsswarm reload`"]);
    });
}

#[test]
fn a_silent_first_server_hides_no_difference() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        let _silent = std::net::TcpListener::bind("127.0.0.1:3890").unwrap();
        Tool::Nslcd.install();
        let _nslcd = Tool::Nslcd.start(
            &slapd,
            "uri ldap://127.0.0.1:3890\nfilter group (cn=staff)\n",
        );
        let mut import = Import::new("");
        let config = read("/etc/nslcd.conf").replace("uri ldap://127.0.0.1:3890\n", "");
        command::write_private(
            "/etc/nslcd.conf",
            format!("uri ldap://127.0.0.1:3890\n{config}"),
        );
        import.change("source.groups", "filter");
        assert_refused("", &["initgroups ana: groups: only warm has 6000"]);
    });
}

#[test]
fn the_lines_of_a_service_count_as_they_are_written() {
    sandbox::test(|| {
        let slapd = small_directory(&[Group::new("münchen", 7000, &["ana", "bob"]).entry()]);
        Tool::Sssd.install();
        // Only sssd can apply this rule, and it refuses everybody.
        let _sssd = Tool::Sssd.start(&slapd, "access_provider = deny\n");
        write(
            "/etc/pam.d/sshd",
            "account required pam_succeed_if.so user ingroup münchen\n\
             account sufficient pam_succeed_if.so user ingroup hpc\naccount required pam_sss.so\n",
        );
        assert_eq!(verdicts([("sshd", "ana"), ("sshd", "bob")]), [true, false]);
        let _import = Import::new("");
        assert_refused("", &["login ana through sshd: warm refuses; sss admits"]);
    });
}

#[test]
fn a_service_that_never_asked_sssd_is_only_reported() {
    sandbox::test(|| {
        let slapd = small_directory(&[]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(
            &slapd,
            "access_provider = simple\nsimple_deny_users = bob\n",
        );
        write("/etc/pam.d/slurm", "account required pam_unix.so\n");
        let _import = Import::new("");
        assert_has(
            nsswarm("enable", 0),
            "whom that tool bars.\n  login bob through slurm",
        );
        assert_eq!(
            verdicts([("slurm", "ana"), ("slurm", "bob")]),
            [true, false]
        );
    });
}

#[test]
fn a_local_account_that_would_lose_the_directorys_key_is_named() {
    sandbox::test(|| {
        let key = sh("ssh-keygen -q -t ed25519 -N '' -f /srv/key; cat /srv/key.pub");
        let slapd = small_directory(&[user(LOCAL, 5003).with("sshPublicKey", key)]);
        add_local_account();
        Tool::Sssd.install();
        let mut sssd = Tool::Sssd.start(&slapd, "");
        sssd.terminate();
        let _sssd = peers::sssd(&read("/etc/sssd/sssd.conf").replace("nss, pam", "nss, pam, ssh"));
        until("sssd serves keys", || {
            std::fs::exists("/var/lib/sss/pipes/ssh").unwrap()
        });
        let _import = Import::new("");
        assert_refused("", &["ssh_keys operator: only sss has ssh-ed25519 ..."]);
    });
}
