//! A node lingers in "completing" while slurmd looks the job's user up for the epilog, and
//! `sinfo` waits while slurmctld does.

use std::time::Duration;

use nsswarm_lab::{sandbox, timed, until};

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

/// The longest that `sinfo` takes while a job ends in an outage.
fn slowest_sinfo(accounts: Accounts) -> Duration {
    let cluster = Cluster::start_on_one_host(accounts);
    let end_job = cluster.start_job();
    let mut slowest = Duration::ZERO;
    cluster.during_outage("job end on slurmctld's host", || {
        end_job();
        until("the node is idle", || {
            let (is_idle, took) = timed(|| cluster.node_is_idle());
            slowest = slowest.max(took);
            is_idle
        });
    });
    slowest
}

#[test]
fn plain_nis_on_slurmctlds_host_makes_sinfo_wait() {
    sandbox::timed_test(|| assert!(slowest_sinfo(Accounts::Nis) > OUTAGE / 2));
}

#[test]
fn nsswarm_on_slurmctlds_host_keeps_sinfo_quick() {
    sandbox::timed_test(|| assert!(slowest_sinfo(Accounts::Warm) < OUTAGE / 2));
}
