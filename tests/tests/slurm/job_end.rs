//! A node lingers in "completing" while slurmd looks the job's user up for the epilog.

use std::time::Duration;

use nsswarm_lab::{sandbox, until};

use crate::cluster::{Accounts, Cluster, OUTAGE};

fn job_end_to_idle(accounts: Accounts) -> Duration {
    let cluster = Cluster::start(accounts);
    let end_job = cluster.start_job();
    let end_and_wait = || {
        end_job();
        until("the node is idle", || cluster.node_is_idle());
    };
    cluster.during_outage("job end to idle", end_and_wait).1
}

#[test]
fn plain_nis_keeps_the_node_busy_for_the_whole_outage() {
    sandbox::timed_test(|| assert!(job_end_to_idle(Accounts::Nis) >= OUTAGE));
}

#[test]
fn local_files_free_the_node_at_once() {
    sandbox::timed_test(|| assert!(job_end_to_idle(Accounts::Files) < OUTAGE / 2));
}

#[test]
fn nsswarm_frees_the_node_at_once() {
    sandbox::timed_test(|| assert!(job_end_to_idle(Accounts::Warm) < OUTAGE / 2));
}
