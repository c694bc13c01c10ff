//! `sbatch --export=NONE` on a node that boots while ypserv is away.

use std::thread;
use std::time::Duration;

use nsswarm_lab::{Process, command, sandbox, sh, timed};

use crate::cluster::{Accounts, Cluster, Outcome, WHOLE_ENVIRONMENT};

fn powered_off_in_an_outage(accounts: Accounts) -> Cluster {
    let mut cluster = Cluster::start(accounts);
    cluster.power_off_node();
    cluster.ypserv.freeze();
    cluster
}

fn gate() -> Process {
    Process::spawn(
        "nsswarm-wait",
        command("nsswarm").args(["wait", "--timeout", "never"]),
    )
}

fn first_job(cluster: &mut Cluster, what: &str) -> Outcome {
    cluster.start_slurmd();
    let (outcome, took) = timed(|| cluster.run_login_job());
    println!("--export=NONE after a reboot, {what}: {outcome:?} after {took:.1?}");
    outcome
}

#[test]
fn plain_nis_gets_the_job_held() {
    sandbox::test(|| {
        // ypbind does not come up while its server is away.
        let mut cluster = powered_off_in_an_outage(Accounts::Nis);
        assert_eq!(first_job(&mut cluster, "plain NIS"), Outcome::Held);
    });
}

#[test]
fn nsswarm_runs_the_job_from_its_disk() {
    sandbox::test(|| {
        let mut cluster = powered_off_in_an_outage(Accounts::Warm);
        cluster.start_resolver();
        assert!(gate().wait_for_exit().success());
        assert_eq!(
            first_job(&mut cluster, "nsswarm"),
            Outcome::Printed(WHOLE_ENVIRONMENT.into())
        );
    });
}

#[test]
fn empty_disk_without_the_gate_gets_the_job_held() {
    sandbox::test(|| {
        let mut cluster = powered_off_in_an_outage(Accounts::Warm);
        sh("rm -r /var/lib/nsswarm");
        cluster.start_resolver();
        assert_eq!(
            first_job(&mut cluster, "nsswarm, empty disk, no gate"),
            Outcome::Held
        );
    });
}

#[test]
fn empty_disk_with_the_gate_runs_the_job_once_the_server_is_back() {
    sandbox::test(|| {
        let mut cluster = powered_off_in_an_outage(Accounts::Warm);
        sh("rm -r /var/lib/nsswarm");
        let mut gate = gate();
        cluster.start_resolver();
        thread::sleep(Duration::from_secs(3));
        assert!(gate.is_running(), "the gate opened with no data");

        cluster.ypserv.thaw();
        let (status, took) = timed(|| gate.wait_for_exit());
        println!("the gate opened {took:.1?} after ypserv came back");
        assert!(status.success());
        cluster.ypserv.freeze();
        assert_eq!(
            first_job(&mut cluster, "nsswarm, empty disk, gated"),
            Outcome::Printed(WHOLE_ENVIRONMENT.into())
        );
    });
}
