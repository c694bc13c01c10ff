//! The prolog that cancels a blocked user's jobs, set up as docs/slurm.md prints it.

use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::*;

use crate::cluster::{Accounts, Cluster, HOME, PROLOG};
use crate::manual::SLURM;

/// syslog's code for `authpriv.notice`.
const AUTHPRIV_NOTICE: &str = "<85>";

fn cluster_with_the_script() -> Cluster {
    let cluster = Cluster::start(Accounts::Warm);
    let script = include_str!("../../../packaging/slurm/prolog");
    write_with_mode("/usr/lib/nsswarm/slurm-prolog", script, 0o755);
    cluster
}

fn has_run(name: &str) -> bool {
    Path::new(HOME).join(name).exists()
}

#[test]
fn the_prolog_stops_a_blocked_users_jobs_and_drains_no_node() {
    sandbox::test(|| {
        let mut cluster = cluster_with_the_script();
        sh("nsswarm block ana");
        write(
            "/etc/pam.d/slurm",
            "auth required pam_permit.so\naccount required pam_deny.so\nsession required pam_permit.so\n",
        );
        cluster.set_prolog("UsePAM=1\n");
        assert_eq!(cluster.run_to_end("touch control"), "COMPLETED");
        assert!(has_run("control"), "neither a block nor PAM stops a job");

        cluster.set_prolog(&SLURM.block("ini", "Prolog="));
        let syslog = UnixDatagram::bind("/dev/log").unwrap();
        syslog.set_nonblocking(true).unwrap();
        assert_eq!(cluster.run_to_end("touch batch"), "CANCELLED");
        until("the cancellation is logged", || {
            let mut buffer = [0; 1024];
            let size = syslog.recv(&mut buffer).unwrap_or(0);
            let message = String::from_utf8_lossy(&buffer[..size]);
            message.starts_with(AUTHPRIV_NOTICE) && message.contains("nsswarm: cancelled job 2")
        });
        drop(syslog);
        until("the node is idle", || cluster.node_is_idle());

        cluster.resolver = None;
        let _srun = cluster.srun(&["touch", "step"]);
        until("slurmd refuses the step, with the daemon dead", || {
            let log = std::fs::read_to_string(process::log_path("slurmd")).unwrap();
            log.contains("do not launch StepId")
        });
        until("the node is idle", || cluster.node_is_idle());
        assert!(!has_run("batch") && !has_run("step"));

        cluster.start_resolver();
        until("the daemon takes the unblock", || {
            Host::local().nsswarm(&["unblock", "ana"]).succeeded()
        });
        assert_eq!(cluster.run_to_end("touch again"), "COMPLETED");
        assert!(has_run("again"));
    });
}

#[test]
fn called_from_the_sites_prolog_it_finds_scancel_beside_slurmd_or_has_the_node_drained() {
    sandbox::test(|| {
        let mut cluster = cluster_with_the_script();
        sh("mkdir -p /srv/slurm/bin /srv/slurm/sbin
            cp /usr/sbin/slurmd /srv/slurm/sbin/; ln -sf /srv/slurm/sbin/slurmd /usr/sbin/slurmd
            cp /usr/bin/scancel /srv/slurm/bin/; rm /usr/bin/scancel
            nsswarm block ana");
        let call = SLURM.block("sh", "slurm-prolog");
        write_with_mode(PROLOG, format!("#!/bin/sh\n{call}true\n"), 0o755);
        cluster.set_prolog(&format!("Prolog={PROLOG}\n"));
        assert_eq!(cluster.run_to_end("touch first"), "CANCELLED");
        until("the node is idle", || cluster.node_is_idle());

        sh("rm /srv/slurm/bin/scancel");
        cluster.submit("touch second", &[]);
        until("the node is drained", || cluster.node_is_drained());
        assert!(!has_run("first") && !has_run("second"));
    });
}
