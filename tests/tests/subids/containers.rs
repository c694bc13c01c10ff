//! A directory user's rootless containers.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nsswarm_lab::{CommandExt, Daemon, Host, command, sh};

use crate::common::*;

/// Runs a script as bob, and gives the words that it prints.
fn as_bob(script: &str) -> String {
    let mut shell = command("setpriv");
    shell.args(["--reuid=bob", "--regid=staff", "--init-groups", "env"]);
    shell.args(["--chdir=/home/bob", "HOME=/home/bob", "USER=bob"]);
    shell.args(["XDG_RUNTIME_DIR=/home/bob/run", "sh", "-ec", script]);
    Vec::from_iter(shell.run().split_whitespace()).join(" ")
}

fn owner(path: &str) -> (u32, u32) {
    let about = fs::metadata(path).unwrap();
    (about.uid(), about.gid())
}

#[test]
fn a_directory_user_starts_a_rootless_container_with_their_range() {
    nsswarm_lab::sandbox::test(|| {
        let mut daemon = Daemon::serve_on(&Host::local(), &(config_of(&site()) + BY_UID));
        daemon.kill();
        sh("install -d -o bob -g staff -m 700 /home/bob /home/bob/run");
        // crun wants a file system here, though it is to use no cgroup.
        sh("mount -t tmpfs -o mode=755,size=4k tmpfs /sys/fs/cgroup");
        let first = start(1);

        let maps = as_bob(
            "unshare --map-auto --map-root-user sh -ec \
             'cat /proc/self/uid_map; touch by-unshare; chown 7:8 by-unshare'",
        );
        assert!(maps.contains(&format!(" {first} ")), "{maps}");
        assert_eq!(owner("/home/bob/by-unshare"), (first + 6, first + 7));

        // The image is a shell and chown with their libraries. The sandbox has no cgroups, and a
        // /proc that is partly read-only, so the container shares that and the network.
        as_bob(
            "mkdir -p image/data; programs='/bin/sh /bin/chown'
             cp --parents $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) image",
        );
        as_bob(
            "podman --storage-driver=vfs --runtime=crun --cgroup-manager=cgroupfs \
             --events-backend=none run --rm --cgroups=disabled --network=host --volume=/proc:/proc \
             --rootfs /home/bob/image /bin/sh -ec ': >/data/file; /bin/chown 1000:65536 /data/file'",
        );
        let expected = (first + 999, first + 65_535);
        assert_eq!(owner("/home/bob/image/data/file"), expected);

        let anas = format!("unshare --map-users={},1,1 --map-root-user true", start(0));
        let refusal = as_bob(&format!("! {anas} 2>&1"));
        assert!(refusal.contains("not allowed"), "{refusal}");
    });
}
