//! A compute node whose directory is away: it has only the copy that a daemon saved, and neither
//! sssd nor ypbind.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::{CommandExt, Daemon, Group, Site, Slapd, SlapdOptions, User, command};

use crate::machine::{Image, Machine, Reply};

const KEY_SCHEMA: &str = "attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' \
                          EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )\n";
const SETTINGS: &str = "[accounts]\nssh_keys = true\n[automount]\n[access]\ndeny_users = ['bob']\n";

/// What `id ana` prints.
pub const ANA: &str = "uid=5001(ana) gid=800(eng) groups=800(eng),801(hpc)";

/// Starts the daemon with no snapshot to map, so that each lookup asks the socket.
pub const SERVE_BY_SOCKET: &str = r"printf '[serve]\nmapped = false\n' >>/etc/nsswarm/config.toml
    systemctl restart nsswarm; nsswarm wait; test ! -e /run/nsswarm/snapshot";

/// Gives the image a configuration and a saved copy, and what sssd left in the files of sshd and
/// autofs. The directory has the key /root/key for `ana` and `bob`, bars `bob`, and mounts each
/// home from /srv/homes.
///
/// `more_settings` are further tables of the configuration.
pub fn prepare(image: &Image, more_settings: &str) {
    let key = image.sh("ssh-keygen -q -t ed25519 -N '' -f /root/key; cat /root/key.pub");
    let options = SlapdOptions {
        global: KEY_SCHEMA.into(),
        ..SlapdOptions::default()
    };
    let slapd = Slapd::start_with(&directory(&key), options);
    let config = slapd.source() + SETTINGS;
    Daemon::start(&config).terminate();
    command("cp")
        .args(["--archive", "/var/lib/nsswarm"])
        .arg(image.path("/var/lib"))
        .run();
    image.write("/etc/nsswarm/config.toml", config + more_settings);

    image.write(
        "/etc/ssh/sshd_config.d/sssd.conf",
        "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\nLoginGraceTime 0\n",
    );
    // The machine's own daemon is to write the maps.
    image.sh("rm -r /var/lib/nsswarm/automount
        echo 'automount: files sss' >>/etc/nsswitch.conf
        mkdir -p /srv/homes/ana; echo 'at home' >/srv/homes/ana/note; chown -R 5001:800 /srv/homes/ana
        ! which sssd ypbind");
}

fn directory(key: &str) -> String {
    let site = Site {
        users: Vec::new(),
        groups: vec![
            Group::new("eng", 800, &[]),
            Group::new("hpc", 801, &["ana"]),
        ],
    };
    let mut ldif = site.ldif();
    for (name, uid) in [("ana", 5001), ("bob", 5002)] {
        let user = User {
            home: format!("/home/{name}"),
            shell: "/bin/sh".into(),
            ..User::new(name, uid, 800)
        };
        let entry = user.entry().with("objectClass", "extensibleObject");
        ldif += &entry.with("sshPublicKey", key).to_string();
    }
    ldif + &map("auto.master", "/home", "auto.home")
        + &map("auto.home", "/", "-fstype=bind :/srv/homes/&")
}

/// An automount map with one line.
fn map(name: &str, key: &str, value: &str) -> String {
    let map = Entry::new(format!("nisMapName={name},{BASE}"))
        .with("objectClass", "nisMap")
        .with("nisMapName", name);
    let line = Entry::new(format!("cn={key},{}", map.dn))
        .with("objectClass", "nisObject")
        .with("cn", key)
        .with("nisMapName", name)
        .with("nisMapEntry", value);
    format!("{map}{line}")
}

/// Logs in by the key, and runs `script`.
pub fn ssh(machine: &Machine, user: &str, script: &str) -> Reply {
    machine.attempt(&format!(
        "ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no -o LogLevel=error {user}@127.0.0.1 '{script}'"
    ))
}

/// Demands that `ana` logs in by the directory's key and that autofs mounts her home, and that
/// `bob` stays out.
#[track_caller]
pub fn assert_logins(machine: &Machine) {
    machine.sh("! grep ' /home/ana ' /proc/mounts || umount /home/ana");
    let ana = ssh(machine, "ana", "id ana; pwd; cat note");
    assert_eq!(ana.output, format!("{ANA}\n/home/ana\nat home"));
    machine.sh("grep ' /home autofs ' /proc/mounts; grep ' /home/ana ext4 ' /proc/mounts");

    let bob = ssh(machine, "bob", "true");
    assert!(bob.output.contains("Permission denied"), "{bob:?}");
}
