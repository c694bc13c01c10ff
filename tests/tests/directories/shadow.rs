//! `shadow = true`: account expiry and passwords through pam_unix, and hashes that stay secret.

use nsswarm_lab::command::write_private;
use nsswarm_lab::sandbox::NOBODY;
use nsswarm_lab::*;

use crate::common::*;

const SHADOW: &str = "[accounts]\nshadow = true\n";
const PASSWORD: &str = "open sesame";
const GROUP: [&str; 1] = ["eng:*:800:"];

fn hash() -> String {
    command("openssl")
        .args(["passwd", "-6", "-salt", "labsalt", PASSWORD])
        .run()
}

fn passwd_line(name: &str, password: &str, uid: u32) -> String {
    format!("{name}:{password}:{uid}:800:{name}:/:/bin/sh")
}

/// A source in which `ana` has a password, `gone` has one too and has expired, and `bare` has no
/// shadow entry.
fn source_with_shadow(kind: Kind, hash: &str) -> (Source, String) {
    let passwd = [
        passwd_line("ana", "x", 5001),
        passwd_line("gone", "x", 5002),
        passwd_line("bare", "x", 5003),
    ];
    let shadow = [
        ("ana", format!("ana:{hash}:19000:1:99999:7:::")),
        ("gone", format!("gone:{hash}:19000:::::18000:")),
    ];
    let mut source = Source::start(kind, &passwd, &GROUP);
    let mut config = source.config();
    match &mut source {
        Source::Ldap(slapd) => {
            let ana = [
                ("shadowMin", "1"),
                ("shadowMax", "99999"),
                ("shadowWarning", "7"),
            ];
            let entries = [
                ("ana", 5001, &ana[..]),
                ("gone", 5002, &[("shadowExpire", "18000")]),
                ("bare", 5003, &[]),
            ];
            let entries = entries.map(|(name, uid, ageing)| {
                let user = User {
                    gecos: name.into(),
                    home: "/".into(),
                    shell: "/bin/sh".into(),
                    ..User::new(name, uid, 800)
                };
                let common = [
                    ("shadowLastChange", "19000"),
                    ("userPassword", &format!("{{CRYPT}}{hash}")),
                ];
                let all = ageing
                    .iter()
                    .chain(common.iter().filter(|_| name != "bare"));
                let entry = user
                    .entry()
                    .with("objectClass", "shadowAccount")
                    .with("userPassword", "{SSHA}bm90IGNyeXB0");
                all.fold(entry, |entry, (key, value)| entry.with(key, value))
            });
            slapd.restart_with(&directory(&entries));
            config += "[source.users.attributes]\npassword = \"userPassword\"\n";
        }
        Source::Nis(ypserv) => ypserv.write_secure_map("shadow.byname", &shadow),
        Source::Files => write_private(
            format!("{ACCOUNTS}/shadow"),
            shadow.map(|(_, line)| line + "\n").concat(),
        ),
    }
    (source, config)
}

fn serve_logins(config: &str) -> Daemon {
    let daemon = serve(config);
    Host::local().nsswitch_lines(&[
        ("passwd", "files warm"),
        ("group", "files warm"),
        ("shadow", "files warm"),
    ]);
    // A wrong password would otherwise cost seconds.
    write(
        "/etc/pam.d/su",
        "auth sufficient pam_rootok.so\nauth required pam_unix.so nodelay\naccount required pam_unix.so\nsession required pam_permit.so\n",
    );
    daemon
}

fn su(caller: u32, user: &str, password: &str) -> Finished {
    command_as(caller, "su")
        .args([user, "-c", "id -u"])
        .finish_with(format!("{password}\n"))
}

/// The files of the daemon that hold `hash`, after demanding that nobody else can get it by any
/// route.
#[track_caller]
fn assert_secret(daemon: &Daemon, hash: &str) -> Vec<String> {
    let holders = |id| {
        let search = command_as(id, "grep")
            .args([
                "-rlF",
                "-D",
                "skip",
                hash,
                "/run/nsswarm",
                "/var/lib/nsswarm",
            ])
            .finish();
        search.stdout.lines().map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(holders(NOBODY), [""; 0]);
    let ask = |words: &[&str]| command_as(NOBODY, "getent").args(words).finish().text();
    let shown = [
        ask(&["shadow", "ana"]),
        ask(&["shadow"]),
        ask(&["passwd"]),
        ask(&["group"]),
        daemon.log(),
        daemon.metrics(),
    ];
    let exported = ["passwd", "group"].map(|database| daemon.nsswarm(&["export", database]).text());
    for text in shown
        .iter()
        .chain(&exported)
        .chain([&daemon.status().to_string()])
    {
        assert!(!text.contains(hash), "{text}");
    }
    holders(0)
}

fn expiry_and_passwords_work(kind: Kind) {
    let hash = hash();
    let (_source, config) = source_with_shadow(kind, &hash);
    let mut daemon = serve_logins(&(config + MANUAL + SHADOW));
    assert_eq!(
        found("shadow", "ana"),
        format!("ana:{hash}:19000:1:99999:7:::")
    );
    assert_eq!(
        ["ana", "gone", "bare"].map(|name| field(&found("passwd", name), 1)),
        ["x", "x", "*"]
    );
    assert_eq!(
        [su(0, "ana", "").stdout, su(0, "bare", "").stdout],
        ["5001", "5003"]
    );
    let expired = su(0, "gone", "");
    assert!(
        !expired.succeeded() && expired.text().contains("expired"),
        "{expired:?}"
    );
    assert!(!su(NOBODY, "gone", PASSWORD).succeeded());
    assert!(!su(NOBODY, "ana", "wrong").succeeded() && !su(NOBODY, "bare", "").succeeded());
    assert_eq!(su(NOBODY, "ana", PASSWORD).stdout, "5001");
    let holders = assert_secret(&daemon, &hash);
    assert!(
        holders.len() == 1 && holders[0].starts_with("/var/lib/nsswarm/"),
        "{holders:?}"
    );
    daemon.kill();
    assert_eq!(su(NOBODY, "ana", PASSWORD).stdout, "5001", "with no daemon");
}

#[test]
fn expiry_and_passwords_work_from_ldap() {
    sandbox::test(|| expiry_and_passwords_work(Kind::Ldap));
}

#[test]
fn expiry_and_passwords_work_from_a_secure_nis_map() {
    sandbox::test(|| expiry_and_passwords_work(Kind::Nis));
}

#[test]
fn expiry_and_passwords_work_from_files() {
    sandbox::test(|| expiry_and_passwords_work(Kind::Files));
}

#[test]
fn password_in_the_nis_passwd_map_works_and_stays_secret() {
    sandbox::test(|| {
        let hash = hash();
        let source = Source::start(Kind::Nis, &[passwd_line("ana", &hash, 5001)], &GROUP);
        let daemon = serve_logins(&(source.config() + MANUAL + SHADOW));
        assert_eq!(found("passwd", "ana"), passwd_line("ana", "x", 5001));
        assert_eq!(su(NOBODY, "ana", PASSWORD).stdout, "5001");
        assert_secret(&daemon, &hash);
    });
}

fn an_expired_account_is_refused_by_default(kind: Kind) {
    let hash = hash();
    let (_source, config) = source_with_shadow(kind, &hash);
    let daemon = serve_logins(&(config + MANUAL));
    write(
        "/etc/pam.d/su",
        "auth sufficient pam_rootok.so\naccount required pam_warm.so\nsession required pam_permit.so\n",
    );
    let logins = ["ana", "gone", "bare"].map(|name| su(0, name, "").succeeded());
    assert_eq!(logins, [true, false, true]);
    assert_eq!(assert_secret(&daemon, &hash), [""; 0]);
}

#[test]
fn an_account_that_a_secure_nis_map_ends_is_refused_by_default() {
    sandbox::test(|| an_expired_account_is_refused_by_default(Kind::Nis));
}

#[test]
fn an_account_that_a_shadow_file_ends_is_refused_by_default() {
    sandbox::test(|| an_expired_account_is_refused_by_default(Kind::Files));
}

#[test]
fn without_shadow_a_hash_is_stored_nowhere() {
    sandbox::test(|| {
        let hash = hash();
        let passwd = [
            passwd_line("ana", &hash, 5001),
            passwd_line("toor", &hash, 0),
            format!("short:{hash}:5002"),
        ];
        on_each_source(
            &passwd.each_ref().map(String::as_str),
            &[&format!("eng:{hash}:800:")],
            "",
            |_, daemon| {
                assert_eq!(
                    [found("passwd", "ana"), found("group", "eng")],
                    [&passwd_line("ana", "*", 5001), GROUP[0]]
                );
                assert_eq!(assert_secret(daemon, &hash), [""; 0]);
            },
        );
    });
}

#[test]
fn changed_and_removed_ldap_passwords_land_with_the_next_check() {
    sandbox::test(|| {
        let (source, config) = source_with_shadow(Kind::Ldap, &hash());
        let Source::Ldap(slapd) = &source else {
            unreachable!()
        };
        let ana = User::new("ana", 5001, 800).dn();
        let _daemon = serve_logins(&(config + CHECKING + SHADOW));
        slapd.modify(&ana, "replace", "userPassword", &["{crypt}$6$other"]);
        until("the new hash", || {
            field(&found("shadow", "ana"), 1) == "$6$other"
        });
        slapd.modify(&ana, "delete", "userPassword", &[]);
        until("no hash", || field(&found("shadow", "ana"), 1) == "*");
    });
}
