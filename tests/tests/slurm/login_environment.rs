//! `sbatch --export=NONE` on a running node.

use nsswarm_lab::{Host, nsswitch, peers, sandbox, sh, until, write};

use crate::cluster::{Accounts, Cluster, HOME, OUTAGE, Outcome, WHOLE_ENVIRONMENT};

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

#[test]
fn nis_left_behind_warm_brings_the_stall_back_until_enable_takes_it_off() {
    sandbox::timed_test(|| {
        let cluster = Cluster::start(Accounts::Warm);
        let _ypbind = peers::ypbind();
        nsswitch("files warm nis");
        let findings = Host::local().nsswarm(&["doctor"]).text();
        assert!(findings.contains("nis"), "{findings}");
        let (_, took) = cluster.during_outage("with nis left", || cluster.run_login_job());
        assert!(took >= OUTAGE);

        sh("nsswarm enable");
        let (outcome, took) = cluster.during_outage("after enable", || cluster.run_login_job());
        assert_eq!(outcome, Outcome::Printed(WHOLE_ENVIRONMENT.into()));
        assert!(took < OUTAGE);
    });
}

#[test]
fn a_profile_that_exits_gets_the_job_held_and_doctor_names_the_line() {
    sandbox::test(|| {
        let cluster = Cluster::start(Accounts::Warm);
        let doctor = || Host::local().nsswarm(&["doctor", "--user", "ana"]).text();
        assert!(doctor().contains("gives slurmd an environment"));
        assert_eq!(
            cluster.run_login_job(),
            Outcome::Printed(WHOLE_ENVIRONMENT.into())
        );
        until("the node is idle", || cluster.node_is_idle());

        write(format!("{HOME}/.bash_profile"), "[ -t 0 ] || exit\n");
        assert_eq!(cluster.run_login_job(), Outcome::Held);
        let findings = doctor();
        assert!(
            findings.contains("`exit` at /home/ana/.bash_profile:1"),
            "{findings}"
        );
    });
}
