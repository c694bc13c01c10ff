//! After `init --automount` and `enable`, autofs must have the lines that it had from LDAP or sssd.

use std::fs;

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::{Daemon, Host, Site, Slapd, SlapdOptions};
use nsswarm_lab::{command, peers, sandbox, sh, until, write};

use crate::automount::{etc_files, install_autofs, mounts, until_written};
use crate::common::{assert_has, nsswarm};

/// The automount schema of rfc2307bis. slapd has the older one, of `nisMap` and `nisObject`.
const SCHEMA: &str = "\
attributetype ( 1.3.6.1.1.1.1.31 NAME 'automountMapName' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
attributetype ( 1.3.6.1.1.1.1.32 NAME 'automountKey' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
attributetype ( 1.3.6.1.1.1.1.33 NAME 'automountInformation' EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26 )
objectclass ( 1.3.6.1.1.1.2.16 NAME 'automountMap' STRUCTURAL MUST automountMapName MAY cn )
objectclass ( 1.3.6.1.1.1.2.17 NAME 'automount' STRUCTURAL MUST ( automountKey $ automountInformation ) MAY description )";

fn start_slapd(maps: &[String]) -> Slapd {
    let options = SlapdOptions {
        global: SCHEMA.into(),
        ..SlapdOptions::default()
    };
    Slapd::start_with(&(Site::generate(3).ldif() + &maps.concat()), options)
}

/// A map whose entry has this RDN in the unit, with a line for each key and value. Each line's
/// description is its key.
fn map(unit: &str, rdn: &str, name: &str, lines: &[(&str, &str)]) -> String {
    let dn = format!("{rdn},ou={unit},{BASE}");
    let mut entry = Entry::new(&dn).with("objectClass", "automountMap");
    if let Some(number) = rdn.strip_prefix("cn=") {
        entry = entry.with("cn", number);
    }
    let mut text = entry.with("automountMapName", name).to_string();
    for (key, value) in lines {
        let line = Entry::new(format!("automountKey={key},{dn}"))
            .with("objectClass", "automount")
            .with("automountKey", key)
            .with("automountInformation", value);
        text += &line.with("description", key).to_string();
    }
    text
}

/// A unit with a master map, and homes for ana and for `retired` on the server of the unit's name.
fn unit_with_homes(unit: &str) -> String {
    let location = format!("{unit}:/&");
    let homes = [("ana", &*location), ("retired", &location)];
    let master = [("/home", "auto.home")];
    ldif::unit(unit).to_string()
        + &map(unit, "automountMapName=auto.master", "auto.master", &master)
        + &map(unit, "automountMapName=auto.home", "auto.home", &homes)
}

/// A map with one line, in the older schema.
fn nis_map(unit: &str, name: &str, key: &str, value: &str) -> String {
    let map = Entry::new(format!("nisMapName={name},ou={unit},{BASE}"));
    let line = Entry::new(format!("cn={key},{}", map.dn))
        .with("objectClass", "nisObject")
        .with("cn", key)
        .with("nisMapEntry", value);
    let entries = [map.with("objectClass", "nisMap"), line];
    let named = entries.map(|entry| entry.with("nisMapName", name).to_string());
    named.concat()
}

/// Starts a daemon with no stored data, and waits for its maps.
fn start(config: &str) -> Daemon {
    sh("rm -rf /var/lib/nsswarm/* /run/nsswarm/*");
    let daemon = Daemon::start(config);
    until_written(&daemon.host, "auto.master", "#");
    daemon
}

fn import(host: &Host, file: &str) -> String {
    nsswarm(host, &["init", "--force", "--automount", "--from", file]);
    fs::read_to_string(CONFIG).unwrap()
}

/// Switches over and back. In between, autofs must have `expected` with the server frozen.
#[track_caller]
fn assert_kept(file: &str, slapd: &Slapd, expected: &[&str]) {
    let host = Host::local();
    until(&format!("autofs has {expected:?}"), || {
        mounts(&host) == expected
    });
    let before = etc_files();
    let mut daemon = start(&import(&host, file));
    nsswarm(&host, &["enable", "--no-pam"]);
    assert!(!daemon.nsswarm(&["doctor"]).text().contains("autofs"));
    slapd.freeze();
    assert_eq!(mounts(&host), expected);
    slapd.thaw();
    nsswarm(&host, &["disable"]);
    assert_eq!(etc_files(), before);
    daemon.kill();
}

/// Has autofs read LDAP itself, beside an nslcd whose bases hold no map.
fn install_beside_nslcd(host: &Host, slapd: &Slapd) {
    install_autofs(host, "files ldap");
    let anonymous = r#"<autofs_ldap_sasl_conf usetls="no" tlsrequired="no" authrequired="no"/>"#;
    command::write_private("/etc/autofs_ldap_auth.conf", anonymous);
    let uri = slapd.uri();
    let bases = format!("base ou=people,{BASE}\nbase ou=groups,{BASE}\n");
    write("/etc/nslcd.conf", format!("uri {uri}\n{bases}"));
    write("/etc/ldap/ldap.conf", format!("URI {uri}\n"));
}

#[test]
fn autofs_own_settings_say_where_the_maps_are() {
    sandbox::test(|| {
        let host = Host::local();
        let slapd = start_slapd(&["east", "west"].map(unit_with_homes));
        install_beside_nslcd(&host, &slapd);
        let uri = slapd.uri();
        let [east, west] = ["east", "west"].map(|unit| format!("ou={unit},{BASE}"));
        let master = format!("automountMapName=auto.master,{west}");
        let stock = sh("cat /etc/autofs.conf");
        let expected = ["/home: ana | west:/&", "/home: retired | west:/&"];
        for (autofs_conf, defaults, ldap_conf) in [
            (format!("search_base = {west} # homes"), "".into(), &east),
            ("".into(), format!("SEARCH_BASE=\"{west}\""), &east),
            ("".into(), "".into(), &west),
            // These two have autofs read its master map from the directory, and no file.
            ("".into(), format!("MASTER_MAP_NAME=\"{master}\""), &west),
            (
                format!("master_map_name = ldap:auto.master\nsearch_base = {west}"),
                String::new(),
                &east,
            ),
        ] {
            let autofs_conf = stock.replace("[ amd ]", &format!("{autofs_conf}\n[ amd ]"));
            write("/etc/autofs.conf", autofs_conf + "\n");
            write("/etc/default/autofs", defaults + "\n");
            let libldap = format!("URI {uri}\nBASE {ldap_conf}\n");
            write("/etc/ldap/ldap.conf", libldap);
            assert_kept("/etc/nslcd.conf", &slapd, &expected);
        }

        write("/etc/autofs.conf", stock);
        let line = format!("/home ldap://127.0.0.1/automountMapName=auto.home,{west}\n");
        write("/etc/auto.master", line);
        write("/etc/ldap/ldap.conf", "");
        assert_kept("/etc/nslcd.conf", &slapd, &expected);

        write("/etc/auto.master", "+auto.master\n");
        write(
            "/etc/default/autofs",
            "LDAP_URI=\"ldap://localhost:3890\"\n",
        );
        let config = import(&host, "/etc/nslcd.conf");
        assert_has(&config, "autofs asks localhost");
    });
}

#[test]
fn autofs_keeps_the_directory_while_no_line_of_its_maps_is_fetched() {
    sandbox::test(|| {
        let host = Host::local();
        let slapd = start_slapd(&[unit_with_homes("west")]);
        install_beside_nslcd(&host, &slapd);
        write("/etc/default/autofs", format!("SEARCH_BASE={BASE}\n"));
        let before = mounts(&host);
        assert_eq!(before.len(), 2);
        let elsewhere = format!("[source.automount]\nbases = ['ou=people,{BASE}']\n[automount]\n");
        let _daemon = start(&(slapd.source() + &elsewhere));
        assert_has(nsswarm(&host, &["enable", "--no-pam"]), "fetched no line");
        assert_eq!(mounts(&host), before);
    });
}

/// autofs must keep the homes that it has from an sssd with this schema and this base for maps.
#[track_caller]
fn assert_kept_from_sssd(schema: &str, base: &str, expected: &[&str]) {
    let slapd = start_slapd(&[
        unit_with_homes("moved"),
        nis_map("moved", "auto.master", "/home", "auto.home"),
        nis_map("moved", "auto.home", "ana", "attic:/&"),
        ldif::unit("numbered").to_string(),
        map("numbered", "cn=1", "auto.master", &[("/home", "auto.home")]),
        map("numbered", "cn=2", "auto.home", &[("ana", "numbered:/&")]),
    ]);
    install_autofs(&Host::local(), "files sss");
    let config = peers::sssd_config(&slapd.uri()).replace("= nss", "= nss, autofs");
    let options = format!("ldap_schema = {schema}\nldap_autofs_search_base = {base}\n");
    let _sssd = peers::sssd(&(config + &options));
    assert_kept("/etc/sssd/sssd.conf", &slapd, expected);
}

#[test]
fn a_copy_in_the_older_schema_is_not_served_if_sssd_reads_the_newer() {
    sandbox::test(|| {
        let expected = ["/home: ana | moved:/&", "/home: retired | moved:/&"];
        assert_kept_from_sssd("rfc2307bis", &format!("ou=moved,{BASE}"), &expected);
    });
}

#[test]
fn a_copy_in_the_newer_schema_is_not_served_if_sssd_reads_the_older() {
    sandbox::test(|| {
        let expected = ["/home: ana | attic:/&"];
        assert_kept_from_sssd("rfc2307", &format!("ou=moved,{BASE}"), &expected);
    });
}

#[test]
fn a_line_that_sssds_filter_hides_is_not_served() {
    sandbox::test(|| {
        let base = format!("ou=moved,{BASE}?subtree?(!(description=retired))");
        assert_kept_from_sssd("rfc2307bis", &base, &["/home: ana | moved:/&"]);
    });
}

#[test]
fn a_map_whose_rdn_is_not_its_name_is_served_as_sssd_names_it() {
    sandbox::test(|| {
        let expected = ["/home: ana | numbered:/&"];
        assert_kept_from_sssd("rfc2307bis", &format!("ou=numbered,{BASE}"), &expected);
    });
}

#[test]
fn verify_and_the_trial_find_a_line_that_autofs_would_lose() {
    sandbox::test(|| {
        let host = Host::local();
        let map = |name: &str, lines| map("west", &format!("automountMapName={name}"), name, lines);
        let slapd = start_slapd(&[
            ldif::unit("west").to_string(),
            map("auto.master", &[("/home", "auto.home")]),
            map(
                "auto.home",
                &[("retired", "west:/&"), ("lab", "-fstype=autofs auto.lab")],
            ),
            map("auto.lab", &[("retired", "east:/&"), ("ana", "east:/&")]),
        ]);
        install_autofs(&host, "files sss");
        host.nsswitch_lines(
            &["passwd", "group", "automount"].map(|database| (database, "files sss")),
        );
        let config = peers::sssd_config(&slapd.uri()).replace("= nss", "= nss, autofs");
        let _sssd = peers::sssd(&(config + "ldap_schema = rfc2307bis\n"));
        until("autofs has the homes", || mounts(&host).len() == 2);
        let imported = import(&host, "/etc/sssd/sssd.conf");
        let narrowed = imported.replace(
            "(objectClass=automount)",
            "(&(objectClass=automount)(!(description=retired)))",
        );
        assert_ne!(narrowed, imported);
        let mut daemon = start(&narrowed);
        let before = etc_files();
        for command in ["verify --against sss", "enable --no-pam"] {
            let text = host.nsswarm_exits(command, 1);
            assert_has(&text, "automount /home/retired: only sss has west:/&");
            assert_has(&text, "automount /home/lab/retired: only sss has east:/&");
            assert_has(&text, "source.automount.filter");
        }
        assert_eq!(etc_files(), before);
        daemon.power_off();
        sh("rm -r /var/lib/nsswarm");
        let _daemon = start(&imported);
        for command in ["enable --no-pam", "verify --against sss"] {
            assert_has(host.nsswarm_exits(command, 0), "4 automount lines");
        }
    });
}
