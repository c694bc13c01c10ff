//! Automount maps, as the real automounter reads them. Mounting takes a kernel with autofs, which
//! the `kernel` suite has.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::sandbox::SERVICE_ID;
use nsswarm_lab::{
    CommandExt, Daemon, Host, Ypserv, command, command_as, peers, product, sandbox, sh, until,
    write,
};

use crate::common::{
    ACCOUNTS, BUNDLE, MANUAL, assert_has, assert_skipped, files_source, nsswarm, publish,
    start_node,
};

const FOLDER: &str = "/var/lib/nsswarm/automount";
const RELOAD_REQUEST: &str = "/run/nsswarm/reload-autofs";
const ANA: &str = "ana:*:5001:800::/home/ana:/bin/sh";
const ENG: &str = "eng:*:800:";

/// Gives the host Debian's own autofs settings, and this `automount` line.
pub fn install_autofs(host: &Host, services: &str) {
    host.sh(
        "cp /usr/share/autofs/conffiles/auto.master /usr/share/autofs/conffiles/autofs.conf /etc/",
    );
    host.nsswitch_lines(&[("automount", services)]);
}

/// Each line that autofs has for a mount point, as `mount point: key | value`, sorted.
pub fn mounts(host: &Host) -> Vec<String> {
    // With sssd as a source it may leave a core file in its folder.
    let mut automount = host.command("automount");
    let dump = automount.current_dir("/run").arg("--dumpmaps").run();
    let mut mount_point = "";
    let mut mounts = Vec::new();
    for line in dump.lines() {
        if let Some(path) = line.strip_prefix("Mount point: ") {
            mount_point = path;
        } else if line.contains(" | ") {
            mounts.push(format!("{mount_point}: {}", line.trim()));
        }
    }
    mounts.sort();
    // A map is listed once for each way in which it is reached.
    mounts.dedup();
    mounts
}

/// The configuration files that `enable` may edit, with their content.
pub fn etc_files() -> BTreeMap<String, Vec<u8>> {
    let paths = sh("find /etc/auto* /etc/default /etc/nsswitch.conf* -type f");
    paths
        .lines()
        .map(|path| (path.to_owned(), fs::read(path).unwrap()))
        .collect()
}

pub fn until_written(host: &Host, map: &str, part: &str) {
    until(&format!("{map} has {part:?}"), || {
        fs::read_to_string(host.path(&format!("{FOLDER}/{map}")))
            .is_ok_and(|text| text.contains(part))
    });
}

fn map_names() -> String {
    sh(&format!("ls -A {FOLDER} | xargs"))
}

#[test]
fn autofs_has_the_same_mounts_from_our_files_as_from_nis() {
    sandbox::test(|| {
        let host = Host::local();
        let mut ypserv = Ypserv::start_with_lines(&[ANA], &[ENG]);
        let master = [
            ("/home", "auto_home -rw"),
            ("/-", "auto.direct"),
            ("/data", "yp:data.map"),
            ("/apps", "auto.apps"),
        ];
        ypserv.write_map("auto.master", &master);
        ypserv.write_map(
            "auto.home",
            &[("ana", "-soft nfs1:/home/ana"), ("*", "nfs2:/home/&")],
        );
        ypserv.write_map("auto.direct", &[("/opt/tools", "-ro nfs1:/tools")]);
        ypserv.write_map("data.map", &[("genomes", "nfs3:/genomes")]);
        ypserv.write_map("auto.apps", &[("gcc", "nfs1:/gcc")]);
        ypserv.write_map("auto.scratch", &[("fast", "nfs4:/fast")]);
        install_autofs(&host, "files nis");
        write(
            "/etc/auto.master.d/site.autofs",
            "# Données\n/scratch\tauto.scratch --timeout 60\n/net /etc/auto.net",
        );
        write_with_mode("/etc/auto.net", "#!/bin/sh\n", 0o755);
        write("/etc/auto.apps", "own nfs9:/own\n+auto.apps\n");
        let mut ypbind = peers::ypbind();
        let from_nis = mounts(&host);
        assert_eq!(from_nis.len(), 7, "{from_nis:#?}");
        let before = etc_files();

        let mut daemon = Daemon::start(&(ypserv.source() + "[automount]\n" + MANUAL));
        until_written(&host, "auto.master", "/home");
        assert_has(
            daemon.nsswarm(&["doctor"]).text(),
            "/etc/auto.master does not lead autofs to the maps",
        );
        assert_has(
            nsswarm(&host, &["enable", "--no-pam", "--dry-run"]),
            "- +auto.master",
        );
        assert_eq!(etc_files(), before);
        nsswarm(&host, &["enable", "--no-pam"]);
        let enabled = etc_files();
        nsswarm(&host, &["enable", "--no-pam"]);
        assert_eq!(etc_files(), enabled);
        assert_eq!(sh("grep ^automount /etc/nsswitch.conf"), "automount: files");
        assert!(!daemon.nsswarm(&["doctor"]).text().contains("autofs"));

        // A check finds the edit by itself, even in a map that only the master map's line makes an
        // automount map.
        ypserv.write_map("data.map", &[("genomes", "nfs5:/genomes")]);
        daemon.reload(&(ypserv.source() + "[automount]\n" + &MANUAL.replacen("1h", "200ms", 1)));
        until_written(&host, "data.map", "nfs5");

        ypbind.kill();
        ypserv.kill();
        daemon.power_off();
        let expected: Vec<_> = from_nis
            .iter()
            .map(|line| line.replace("nfs3", "nfs5"))
            .collect();
        assert_eq!(mounts(&host), expected);
        nsswarm(&host, &["disable"]);
        assert_eq!(etc_files(), before);
    });
}

#[test]
fn a_map_that_is_not_served_keeps_the_old_service_on_the_automount_line() {
    sandbox::test(|| {
        let host = Host::local();
        let source = files_source(ANA, ENG);
        write(
            format!("{ACCOUNTS}/auto.home"),
            "ana nfs1:/home/ana\nbob nfs1:/home/bob\n",
        );
        install_autofs(&host, "files sss");
        write("/etc/auto.master", "/home auto.home\n/old yp:auto.old\n");
        write("/etc/auto.home", "own nfs9:/own");
        let _daemon = Daemon::start(&(source + "[automount]\n" + MANUAL));
        until_written(&host, "auto.master", "#");

        let output = nsswarm(&host, &["enable", "--no-pam"]);
        assert_has(
            &output,
            "`/old yp:auto.old` in /etc/auto.master leads autofs to the directory",
        );
        assert_eq!(
            sh("grep ^automount /etc/nsswitch.conf"),
            "automount: files sss"
        );
        write("/etc/auto.master", "/home auto.home\n");
        nsswarm(&host, &["enable", "--no-pam"]);
        assert_eq!(sh("grep ^automount /etc/nsswitch.conf"), "automount: files");
        assert_eq!(
            mounts(&host),
            [
                "/home: ana | nfs1:/home/ana",
                "/home: bob | nfs1:/home/bob",
                "/home: own | nfs9:/own"
            ]
        );
        nsswarm(&host, &["disable"]);
        assert_eq!(
            fs::read_to_string("/etc/auto.home").unwrap(),
            "own nfs9:/own"
        );
    });
}

#[test]
fn nothing_in_the_directory_becomes_a_program_a_path_or_a_secret() {
    sandbox::test(|| {
        let host = Host::local();
        let mut ypserv = Ypserv::start_with_lines(&["ana:x:5001:800:::"], &[ENG]);
        ypserv.write_secure_map("shadow.byname", &[("ana", "ana:$6$secret:1::::::")]);
        write_with_mode("/srv/program", "#!/bin/sh\ntouch /srv/ran\n", 0o755);
        let master = [
            ("/a", "program:/srv/program"),
            ("/b", "/srv/program"),
            ("/c", "yp:../../../etc/cron.d/x"),
            ("/d", "shadow.byname"),
            ("/home", "auto.home"),
            ("+auto.more", "x"),
        ];
        ypserv.write_map("auto.master", &master);
        let home = [
            ("ana", "nfs1:/ana"),
            ("quote", "nfs1:/\"x"),
            ("sub", "-fstype=autofs exec:/srv/program"),
        ];
        ypserv.write_map("auto.home", &home);
        install_autofs(&host, "files nis");
        let daemon =
            Daemon::start(&(ypserv.source() + "[accounts]\nshadow = true\n[automount]\n" + MANUAL));
        until_written(&host, "auto.master", "/home");
        nsswarm(&host, &["enable", "--no-pam"]);

        let dump = command("automount").arg("--dumpmaps").run();
        assert!(
            dump.contains("map: /srv/program") && !dump.contains(": program"),
            "{dump}"
        );
        assert!(!Path::new("/srv/ran").exists());
        assert_eq!(
            mounts(&host)
                .iter()
                .filter(|line| line.starts_with("/home"))
                .collect::<Vec<_>>(),
            ["/home: ana | nfs1:/ana"]
        );
        assert_eq!(map_names(), "auto.home auto.master shadow.byname");
        assert!(!sh(&format!("cat {FOLDER}/*")).contains("$6$"));
        for file in fs::read_dir(FOLDER).unwrap() {
            assert_eq!(
                file.unwrap().metadata().unwrap().permissions().mode() & 0o7777,
                0o644
            );
        }
        assert_skipped(
            &daemon,
            &[
                "auto.home: quote: the value has a quote",
                "auto.home: sub: it names a program map",
                "auto.master: +auto.more: it includes",
                "auto.master: /a: it names a program map",
                "auto.master: /c: it names a map by more than letters",
                "auto.master: /d: its map shadow.byname is empty or was not fetched",
            ],
        );
    });
}

#[test]
fn an_unprivileged_daemon_asks_for_a_reload_only_when_autofs_needs_one() {
    sandbox::test(|| {
        let host = Host::local();
        let source = files_source(ANA, ENG);
        let homes = "ana nfs1:/ana\n\"two words\" -rw,\\\nsoft nfs1:/two\nana nfs2:/ana\n";
        write(
            format!("{ACCOUNTS}/auto_master"),
            "# Site\r\n/home auto.home\r\n/- auto.direct\r\n/- auto.more\r\n",
        );
        write(format!("{ACCOUNTS}/auto.home"), homes);
        write(
            format!("{ACCOUNTS}/auto.direct"),
            "/opt/a nfs1:/a\n/opt/b nfs1:/b\n/opt/c nfs1:/c\n/opt/d nfs1:/d\n",
        );
        write(format!("{ACCOUNTS}/auto.more"), "/opt/more nfs1:/more\n");
        write(format!("{ACCOUNTS}/auto.unused"), "x nfs1:/x\n");
        write(format!("{ACCOUNTS}/auto.net"), "#!/bin/sh\necho host:/x\n");
        sh(&format!(
            "install -d -o nsswarm /run/nsswarm /var/lib/nsswarm {FOLDER}; echo mine >{FOLDER}/notes"
        ));
        install_autofs(&host, "files");
        host.write(
            "/etc/nsswarm/config.toml",
            source + "[automount]\n" + MANUAL,
        );
        let mut daemon =
            Daemon::spawn_command(&host, command_as(SERVICE_ID, product::PROGRAM).arg("run"));
        daemon.until_serving();
        let take_request = || {
            until("a request to reload", || {
                fs::remove_file(RELOAD_REQUEST).is_ok()
            })
        };
        take_request();
        nsswarm(&host, &["enable", "--no-pam"]);
        let mounts = mounts(&host);
        assert_eq!(
            mounts[4..],
            [
                "/-: /opt/more | nfs1:/more",
                "/home: ana | nfs1:/ana",
                "/home: two words | -rw,soft nfs1:/two"
            ]
        );
        assert_skipped(
            &daemon,
            &[
                "auto.home: ana: repeat 1: auto.home: ana has the same key",
                "auto.net: is a program",
            ],
        );

        let change = |script: &str| {
            sh(&format!("cd {ACCOUNTS}; {script}"));
            daemon.refresh();
        };
        // The maps are written one edition at a time, so the first change is done once the second
        // shows.
        for user in ["bob", "cy"] {
            change(&format!("echo '{user} nfs1:/{user}' >>auto.home"));
            until_written(&host, "auto.home", user);
        }
        assert!(!Path::new(RELOAD_REQUEST).exists());
        for script in [
            "sed -i 1d auto.direct",
            "echo '/new auto.home' >>auto_master",
            "rm auto.unused",
        ] {
            change(script);
            take_request();
        }
        assert_eq!(
            map_names(),
            "auto.direct auto.home auto.master auto.more auto_master notes"
        );
    });
}

#[test]
fn a_bundle_node_writes_the_maps_of_its_head_if_it_uses_them() {
    sandbox::test(|| {
        let source = files_source(ANA, ENG);
        write(format!("{ACCOUNTS}/auto.master"), "/home auto.home\n");
        write(format!("{ACCOUNTS}/auto.home"), "* nfs1:/home/&\n");
        let head = Daemon::start(&(source + "[automount]\n" + &publish() + MANUAL));
        let url = format!("file://{BUNDLE}/");
        let node = start_node("user", &url, "[automount]\n");
        let other = start_node("other", &url, "");
        until_written(&node.host, "auto.master", "/home");
        install_autofs(&node.host, "files sss");
        nsswarm(&node.host, &["enable", "--no-pam"]);
        assert_eq!(mounts(&node.host), ["/home: * | nfs1:/home/&"]);
        assert!(!other.host.path(FOLDER).exists());

        write(format!("{ACCOUNTS}/auto.home"), "* nfs2:/home/&\n");
        head.refresh();
        until("the node has the change", || {
            node.refresh();
            mounts(&node.host) == ["/home: * | nfs2:/home/&"]
        });
    });
}
