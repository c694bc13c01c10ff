//! `sbatch --export=NONE` on a node that has pam_sss in Debian's stock stacks.

use std::fs;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nsswarm_lab::*;

use crate::cluster::{Accounts, Cluster, Outcome, WHOLE_ENVIRONMENT, site};

/// pam_sss waits 6 s for a frozen directory.
const STALL: Duration = Duration::from_secs(5);

fn start_sssd(slapd: &Slapd) -> Process {
    let config = peers::sssd_config(&slapd.uri()).replace("services = nss", "services = nss, pam");
    peers::clear_sssd_cache();
    let mut sssd =
        peers::sssd(&(config + "access_provider = simple\nsimple_allow_groups = project1\n"));
    sssd.until_ready(|| UnixStream::connect("/var/lib/sss/pipes/private/pam").is_ok());
    sssd
}

#[track_caller]
fn time_job(cluster: &Cluster, what: &str) -> Duration {
    until("the node is idle", || cluster.node_is_idle());
    let (outcome, took) = timed(|| cluster.run_login_job());
    println!("--export=NONE, {what}: {took:.1?}");
    assert_eq!(
        outcome,
        Outcome::Printed(WHOLE_ENVIRONMENT.into()),
        "{what}"
    );
    took
}

#[test]
fn a_job_waits_for_neither_the_directory_nor_sssd_and_without_the_module_for_both() {
    sandbox::timed_test(|| {
        let system_accounts =
            ["/etc/passwd", "/etc/group"].map(|path| (path, fs::read(path).unwrap()));
        let cluster = Cluster::start(Accounts::Files);
        let with_files = time_job(&cluster, "local files");
        for (path, text) in system_accounts {
            write(path, text);
        }

        let slapd = Slapd::start(&site().ldif());
        let mut sssd = start_sssd(&slapd);
        nsswitch("files sss");
        pam::stock_stacks(&["sss"]);
        sh("nsswarm init");
        let _daemon = Daemon::start(&fs::read_to_string(daemon::CONFIG).unwrap());
        sh("nsswarm enable");
        slapd.freeze();
        assert!(time_job(&cluster, "directory frozen") < with_files + STALL / 2);
        sssd.terminate();
        assert!(time_job(&cluster, "sssd stopped") < with_files + STALL / 2);

        slapd.thaw();
        let mut sssd = start_sssd(&slapd);
        sh("nsswarm disable; nsswarm enable --no-pam");
        assert!(pam::su("ana"));
        slapd.freeze();
        // sssd asks the directory again about a user once pam_id_timeout, 5 s, has passed.
        std::thread::sleep(STALL + Duration::from_secs(1));
        assert!(time_job(&cluster, "directory frozen, no pam_warm") > STALL);
        sssd.terminate();
        assert_eq!(cluster.run_login_job(), Outcome::Held);
    });
}
