//! The prolog that cancels a blocked user's jobs.

use std::path::Path;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::*;

use crate::cluster::{Accounts, Cluster, HOME, PROLOG};

#[test]
fn the_prolog_stops_a_blocked_users_jobs_and_drains_no_node() {
    sandbox::test(|| {
        let cluster = Cluster::start(Accounts::Warm);
        let has_run = |name: &str| Path::new(HOME).join(name).exists();
        sh("[ -e /usr/sbin/nsswarm ] || ln -s $(command -v nsswarm) /usr/sbin/nsswarm");
        sh("nsswarm block ana");
        assert_eq!(cluster.run_to_end("touch control"), "COMPLETED");
        assert!(has_run("control"), "a block alone stops no job");

        write_with_mode(
            PROLOG,
            include_str!("../../../packaging/slurm/prolog"),
            0o755,
        );
        assert_eq!(cluster.run_to_end("touch batch"), "CANCELLED");
        until("the node is idle", || cluster.node_is_idle());
        let _srun = cluster.srun(&["touch", "step"]);
        until("slurmd refuses the step", || {
            let log = std::fs::read_to_string(process::log_path("slurmd")).unwrap();
            log.contains("do not launch StepId")
        });
        until("the node is idle", || cluster.node_is_idle());
        assert!(!has_run("batch") && !has_run("step"));

        sh("nsswarm unblock ana");
        assert_eq!(cluster.run_to_end("touch again"), "COMPLETED");
        assert!(has_run("again"));
    });
}
