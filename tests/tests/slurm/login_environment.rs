//! `sbatch --export=NONE` on a running node.

use nsswarm_lab::sandbox;

use crate::cluster::{Accounts, Cluster, OUTAGE, Outcome, WHOLE_ENVIRONMENT};

#[test]
fn plain_nis_makes_the_job_wait_for_the_whole_outage() {
    sandbox::timed_test(|| {
        let cluster = Cluster::start(Accounts::Nis);
        let (outcome, took) = cluster.during_outage("--export=NONE", || cluster.run_login_job());
        assert!(took >= OUTAGE);
        assert_eq!(
            outcome,
            Outcome::Printed(WHOLE_ENVIRONMENT.into()),
            "it runs once ypserv is back"
        );
    });
}

#[test]
fn nsswarm_runs_the_job_during_the_outage_even_with_its_daemon_dead() {
    sandbox::timed_test(|| {
        let mut cluster = Cluster::start(Accounts::Warm);
        for what in ["--export=NONE", "--export=NONE with the daemon killed"] {
            let (outcome, took) = cluster.during_outage(what, || cluster.run_login_job());
            assert_eq!(outcome, Outcome::Printed(WHOLE_ENVIRONMENT.into()));
            assert!(took < OUTAGE);
            cluster.resolver = None;
        }
    });
}
