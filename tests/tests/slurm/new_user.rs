//! The Prolog line of docs/slurm.md, which holds a job until its user has reached a bundle node.

use std::path::Path;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::*;

use crate::cluster::{Accounts, Cluster, HOME, PROLOG, site};
use crate::manual::SLURM;

const KEY: &str = "/srv/fleet.key";

fn write_prolog(line: &str) {
    // Debian's shells fall back on a PATH with /usr/sbin. Red Hat's bash falls back on this one.
    let start = "#!/bin/sh\n/usr/bin/env >/srv/prolog-environment\nPATH=/usr/local/bin:/usr/bin\n";
    write_with_mode(PROLOG, format!("{start}{line}"), 0o755);
}

fn prolog_waits() -> bool {
    let mut pgrep = command("pgrep");
    pgrep.args(["--full", "nsswarm wait .* --user ana$"]);
    pgrep.finish().succeeded()
}

#[test]
fn the_prolog_holds_a_job_until_its_user_arrives_and_drains_the_node_at_the_timeout() {
    sandbox::test(|| {
        let mut cluster = Cluster::start(Accounts::Warm);
        cluster.resolver = None;
        sh(&format!(
            "rm -r /run/nsswarm /var/lib/nsswarm; nsswarm keygen --out {KEY}"
        ));
        let mut without_ana = site();
        without_ana.users.retain(|user| user.name != "ana");
        let source = without_ana.write_files("/srv/accounts");
        let head = Daemon::start_on(
            &Host::node("publisher"),
            &format!(
                "{source}[metrics]\nlisten = 'off'\n\
                 [publish]\ndirectory = '/srv/bundle'\nsigning_key_file = '{KEY}'\nlisten = '127.0.0.1:19277'\n"
            ),
        );
        let _node = Daemon::start(&format!(
            "[source]\nkind = 'bundle'\nurls = ['http://127.0.0.1:19277/']\npublic_key_files = ['{KEY}.pub']\n"
        ));

        let line = SLURM.block("sh", "SLURM_JOB_USER");
        write_prolog(&line);
        cluster.submit("id -un >who.new; mv who.new who", &[]);
        until("the prolog waits for ana", prolog_waits);
        assert_eq!(sh("grep -c ^PATH= /srv/prolog-environment || :"), "0");
        let who = Path::new(HOME).join("who");
        assert!(!who.exists());
        site().write_files("/srv/accounts");
        head.refresh();
        until("the job runs", || who.exists());
        assert_eq!(sh(&format!("cat {HOME}/who")), "ana");
        until("the node is idle", || cluster.node_is_idle());

        without_ana.write_files("/srv/accounts");
        head.refresh();
        until("ana is gone", || getent("passwd", "ana").is_none());
        write_prolog(&line.replace("--timeout 3m", "--timeout 100ms"));
        cluster.submit("touch late", &[]);
        until("the node is drained", || cluster.node_is_drained());
        assert!(!Path::new(HOME).join("late").exists());
    });
}
