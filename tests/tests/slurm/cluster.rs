//! One compute node, which is the sandbox's own host, and a head node with local accounts.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nsswarm_lab::command::write_private;
use nsswarm_lab::process::log_path;
use nsswarm_lab::sandbox::HOSTNAME;
use nsswarm_lab::*;

/// How long ypserv stays away from a node that waits for it.
pub const OUTAGE: Duration = Duration::from_secs(8);
/// What a job prints when it has its login environment and all its groups, which are more than
/// Slurm's first guess.
pub const WHOLE_ENVIRONMENT: &str = "profile=yes groups=71";

/// The node's prolog, which does nothing unless a test replaces it.
pub const PROLOG: &str = "/etc/slurm/prolog";

const CONFIG: &str = "/etc/slurm/slurm.conf";
const UID: u32 = 20001;
pub const HOME: &str = "/home/ana";

/// Where the compute node's accounts come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accounts {
    Files,
    Nis,
    Warm,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Printed(String),
    Held,
}

pub struct Cluster {
    pub ypserv: Ypserv,
    /// ypbind or nsswarm.
    pub resolver: Option<Process>,
    accounts: Accounts,
    head: Host,
    slurmd: Option<Process>,
    _services: [Process; 2],
}

impl Cluster {
    pub fn start(accounts: Accounts) -> Self {
        Self::start_with_head(accounts, || {
            let head = Host::node("head");
            add_local_accounts(&head, &site());
            head
        })
    }

    /// slurmctld runs on the compute node, and so has the same source of accounts.
    pub fn start_on_one_host(accounts: Accounts) -> Self {
        Self::start_with_head(accounts, Host::local)
    }

    fn start_with_head(accounts: Accounts, make_head: impl FnOnce() -> Host) -> Self {
        let site = site();
        let ypserv = Ypserv::start(&site);
        configure();
        let mut munged = command("munged");
        munged.args([
            "--foreground",
            "--force",
            "--key-file",
            "/etc/munge/munge.key",
            "--group-update-time=-1",
        ]);
        let mut munged = Process::spawn("munged", &mut munged);
        munged.until_ready(|| command("munge").arg("-n").finish().succeeded());

        let head = make_head();
        let mut slurmctld = Process::spawn("slurmctld-output", head.command("slurmctld").arg("-D"));
        slurmctld.until_ready(|| {
            fs::read_to_string(log_path("slurmctld")).is_ok_and(|log| log.contains("primary"))
        });

        let mut cluster = Self {
            ypserv,
            resolver: None,
            accounts,
            head,
            slurmd: None,
            _services: [munged, slurmctld],
        };
        cluster.start_resolver();
        match accounts {
            Accounts::Files => add_local_accounts(&Host::local(), &site),
            Accounts::Nis => nsswitch("files nis"),
            Accounts::Warm => nsswitch("files warm"),
        }
        if accounts == Accounts::Warm {
            // Not by a lookup: the node must meet its user for the first time in the job.
            assert!(
                Host::local()
                    .nsswarm(&["wait", "--timeout", "60s"])
                    .succeeded()
            );
        } else if accounts == Accounts::Nis {
            until("ypbind is bound", || {
                command("ypwhich").finish().succeeded()
            });
        }
        cluster.start_slurmd();
        cluster
    }

    /// Does not wait for it to have data.
    pub fn start_resolver(&mut self) {
        self.resolver = match self.accounts {
            Accounts::Files => None,
            Accounts::Nis => Some(peers::spawn_ypbind()),
            Accounts::Warm => {
                write(daemon::CONFIG, self.ypserv.source());
                Some(Process::spawn("nsswarm", command("nsswarm").arg("run")))
            }
        };
    }

    pub fn start_slurmd(&mut self) {
        let starts = || {
            fs::read_to_string(log_path("slurmd"))
                .unwrap_or_default()
                .matches("slurmd started on")
                .count()
        };
        let before = starts();
        let mut slurmd = Process::spawn("slurmd-output", command("slurmd").arg("-D"));
        slurmd.until_ready(|| starts() > before && self.node_is_idle());
        self.slurmd = Some(slurmd);
    }

    /// Replaces the `Prolog` line of slurm.conf with these lines, and restarts slurmd.
    pub fn set_prolog(&mut self, lines: &str) {
        sh(&format!("sed -i '/^Prolog=/d' {CONFIG}"));
        write(CONFIG, fs::read_to_string(CONFIG).unwrap() + lines);
        self.slurmd = None;
        self.start_slurmd();
    }

    /// Ends the node's services and empties its /run.
    pub fn power_off_node(&mut self) {
        self.slurmd = None;
        self.resolver = None;
        sh("rm -rf /run/nsswarm /var/yp/binding/*");
    }

    pub fn node_is_idle(&self) -> bool {
        self.node_state() == "idle"
    }

    pub fn node_is_drained(&self) -> bool {
        self.node_state() == "drain"
    }

    fn node_state(&self) -> String {
        self.head
            .command("sinfo")
            .args(["--noheader", "--format", "%t"])
            .run()
    }

    /// Starts a job, and returns the means to end it.
    pub fn start_job(&self) -> impl FnOnce() + use<> {
        self.submit(
            "touch started; until [ -e finish ]; do sleep 0.05; done",
            &[],
        );
        until("the job starts", || {
            Path::new(HOME).join("started").exists()
        });
        until("the node is busy", || !self.node_is_idle());
        || write(Path::new(HOME).join("finish"), "")
    }

    /// Submits a job with `--export=NONE`, which makes slurmd run `su -` for its environment, and
    /// waits for its fate.
    pub fn run_login_job(&self) -> Outcome {
        // It asks the kernel and not NSS, so that the job itself cannot be what stalls.
        let script = r#"echo profile=${FROM_PROFILE:-no} groups=$(awk '/^Groups/ { print NF - 1 }' /proc/self/status)"#;
        let job = self.submit(script, &["--export=NONE"]);
        let mut outcome = None;
        until("the job runs or is held", || {
            let output = fs::read_to_string(format!("{HOME}/{job}.out")).unwrap_or_default();
            if let Some(line) = output.strip_suffix('\n') {
                outcome = Some(Outcome::Printed(line.to_owned()));
            } else if self
                .head
                .command("squeue")
                .args(["--noheader", "--format", "%r"])
                .run()
                .contains("held")
            {
                outcome = Some(Outcome::Held);
            }
            outcome.is_some()
        });
        outcome.expect("the wait has ended")
    }

    /// Freezes ypserv, runs `action`, and thaws it after [`OUTAGE`] or when `action` is over.
    /// Returns the time taken.
    pub fn during_outage<T: Send>(
        &self,
        what: &str,
        action: impl FnOnce() -> T + Send,
    ) -> (T, Duration) {
        self.ypserv.freeze();
        let start = Instant::now();
        let (result, took) = thread::scope(|scope| {
            let action = scope.spawn(|| (action(), start.elapsed()));
            until("the outage is over", || {
                action.is_finished() || start.elapsed() >= OUTAGE
            });
            self.ypserv.thaw();
            action.join().expect("the action succeeds")
        });
        println!(
            "{what}, accounts from {:?}: {took:.1?} (ypserv frozen for up to {OUTAGE:?})",
            self.accounts
        );
        (result, took)
    }

    /// Submits a job, and gives the state in which it ends.
    pub fn run_to_end(&self, script: &str) -> String {
        let job = self.submit(script, &[]);
        let mut state = String::new();
        until("the job ends", || {
            let mut squeue = self.head.command("squeue");
            squeue.args(["--noheader", "--states=all", "--format=%T", "--jobs", &job]);
            state = squeue.run();
            !["PENDING", "RUNNING", "COMPLETING"].contains(&state.as_str())
        });
        state
    }

    /// Starts `srun` of this command.
    pub fn srun(&self, command: &[&str]) -> Process {
        let mut srun = self.head.command_as(UID, "srun");
        Process::spawn("srun", srun.args(["--chdir", HOME]).args(command))
    }

    /// Submits a job, and gives its id.
    pub fn submit(&self, script: &str, options: &[&str]) -> String {
        let mut sbatch = self.head.command_as(UID, "sbatch");
        sbatch
            .args(["--parsable", "--chdir", HOME, "--output", "%j.out"])
            .args(options);
        sbatch.run_with(format!("#!/bin/sh\n{script}\n"))
    }
}

pub fn site() -> Site {
    let mut site = Site::generate(100);
    site.users.push(User::new("ana", UID, UID));
    site.groups.push(Group::new("ana", UID, &[]));
    site.groups.extend(
        (1..=70).map(|index| Group::new(&format!("project{index}"), 21000 + index, &["ana"])),
    );
    site
}

fn add_local_accounts(host: &Host, site: &Site) {
    for (file, lines) in [("/etc/passwd", site.passwd()), ("/etc/group", site.group())] {
        host.write(
            file,
            fs::read_to_string(host.path(file)).expect("the local accounts") + &lines,
        );
    }
}

fn configure() {
    write(format!("{HOME}/.bash_profile"), "export FROM_PROFILE=yes\n");
    sh(&format!(
        "chown -R {UID}:{UID} {HOME}; mkdir -p /run/munge /var/spool/slurmctld /var/spool/slurmd"
    ));
    // slurmd takes a tmpfs there for version 1 of cgroups. It uses none here.
    sh("[ ! -d /sys/fs/cgroup ] || mount -t tmpfs -o size=1m tmpfs /sys/fs/cgroup");
    nsswarm_lab::command::write_with_mode(PROLOG, "#!/bin/sh\n", 0o755);
    write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
    write_private(
        "/etc/munge/munge.key",
        std::iter::repeat_with(|| fastrand::u8(..))
            .take(128)
            .collect::<Vec<_>>(),
    );
    // requeue_setup_env_fail holds a job whose environment cannot be read, as Slurm 25.05 and later
    // always do.
    let config = format!(
        "ClusterName=lab\n\
         SlurmctldHost={HOSTNAME}(127.0.0.1)\n\
         SlurmUser=root\n\
         StateSaveLocation=/var/spool/slurmctld\n\
         SlurmdSpoolDir=/var/spool/slurmd\n\
         SlurmctldLogFile={}\n\
         SlurmdLogFile={}\n\
         ProctrackType=proctrack/linuxproc\n\
         TaskPlugin=task/none\n\
         MpiDefault=none\n\
         MailProg=/bin/true\n\
         ReturnToService=2\n\
         SlurmdParameters=config_overrides\n\
         Prolog={PROLOG}\n\
         Epilog=/bin/true\n\
         SchedulerParameters=batch_sched_delay=0,sched_interval=1,requeue_setup_env_fail\n\
         NodeName={HOSTNAME} NodeAddr=127.0.0.1 CPUs=1\n\
         PartitionName=main Nodes={HOSTNAME} Default=YES\n",
        log_path("slurmctld").display(),
        log_path("slurmd").display(),
    );
    write(CONFIG, config);
}
