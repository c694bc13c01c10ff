//! A throwaway Debian with systemd as process 1. It shares the sandbox's network, and so reaches
//! the lab's servers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use nsswarm_lab::{CommandExt, Finished, Process, command, sandbox, until};

use crate::artefacts::{Packages, source, tool};

pub const NSSWITCH: &str = "/etc/nsswitch.conf";

/// Runs `body` in a sandbox, on a booted Debian that has the packages in /root and not yet
/// installed.
pub fn test(body: impl FnOnce(&mut Debian)) {
    test_on("debian", body);
}

/// As [`test`], on a Debian whose lookups and PAM stacks use sssd. It also has sshd. Neither is
/// configured or running.
pub fn test_with_sssd(body: impl FnOnce(&mut Debian)) {
    test_on("debian-sssd", body);
}

fn test_on(system: &str, body: impl FnOnce(&mut Debian)) {
    let (base, packages) = (tool(system).join("root"), Packages::get());
    sandbox::test(|| {
        body(&mut Debian::new("debian", base, &packages));
    });
}

pub struct Debian {
    base: PathBuf,
    /// What it has written over `base`.
    disk: PathBuf,
    cgroup: PathBuf,
    /// What holds the namespaces, and the pid of systemd.
    running: Option<(Process, String)>,
}

impl Debian {
    /// Boots a further machine, with a disk of its own. All machines have the same /shared.
    pub fn another(&self, name: &str) -> Self {
        Self::new(name, self.base.clone(), &Packages::get())
    }

    fn new(name: &str, base: PathBuf, packages: &Packages) -> Self {
        // A new cgroup namespace shows only our own cgroup, and keeps the mount from changing the
        // options of the real hierarchy.
        let own = sandbox::folder(&format!("{name}-cgroup"));
        command("unshare")
            .args(["--cgroup", "mount", "-t", "cgroup2", "cgroup2"])
            .arg(&own)
            .run();
        let cgroup = own.join(format!("nsswarm-test-{:08x}", fastrand::u32(..)));
        let mut debian = Self {
            base,
            disk: sandbox::folder(name),
            cgroup,
            running: None,
        };
        debian.power_on();
        debian.until_booted();
        for extension in ["deb", "rpm"] {
            debian.write(
                &format!("/root/nsswarm.{extension}"),
                fs::read(packages.file(extension)).unwrap(),
            );
        }
        debian
    }

    /// Returns as soon as systemd takes commands.
    pub fn power_on(&mut self) {
        fs::create_dir(&self.cgroup)
            .expect("systemd needs a cgroup2 hierarchy that root may write to");
        let mut boot = command(source("tests/tests/package/boot"));
        boot.args([&self.base, &self.disk, &self.cgroup]);
        let mut holder = Process::spawn("boot", boot.arg(sandbox::folder("shared")));
        let (parent, mut pid) = (holder.pid().to_string(), String::new());
        holder.until_ready(|| {
            pid = command("pgrep")
                .args(["--parent", &parent, "--exact", "systemd"])
                .finish()
                .stdout;
            Path::new(&format!("/proc/{pid}/root/run/systemd/private")).exists()
        });
        self.running = Some((holder, pid));
    }

    pub fn until_booted(&self) {
        until("the boot ends", || {
            matches!(
                self.attempt("systemctl is-system-running").stdout.as_str(),
                "running" | "degraded"
            )
        });
    }

    /// Ends every process at once. The disk stays.
    pub fn power_off(&mut self) {
        self.running = None;
        // A cgroup can be removed once its last process has gone.
        for _ in 0..600 {
            command("find")
                .arg(&self.cgroup)
                .args(["-depth", "-type", "d", "-delete"])
                .finish();
            if !self.cgroup.exists() {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        eprintln!("cannot remove {}", self.cgroup.display());
    }

    /// Powers off, and gives `body` the folder of the root file system, as a tool that builds
    /// images has it.
    pub fn as_image(&mut self, body: impl FnOnce(&Path)) {
        self.power_off();
        let (base, disk) = (self.base.display(), self.disk.display());
        let layers = format!("lowerdir={base},upperdir={disk}/upper,workdir={disk}/work");
        let root = self.disk.join("root");
        command("mount")
            .args(["-t", "overlay", "-o", &layers, "overlay"])
            .arg(&root)
            .run();
        body(&root);
        command("umount").arg(&root).run();
    }

    /// Restarts sssd with this configuration, and waits until `user` resolves through it.
    #[track_caller]
    pub fn start_sssd(&self, config: &str, user: &str) {
        self.write("/etc/sssd/sssd.conf", config);
        self.sh("chmod 600 /etc/sssd/sssd.conf; systemctl restart sssd");
        let lookup = format!("getent -s sss passwd {user}");
        until("sssd is online", || self.attempt(&lookup).succeeded());
    }

    /// Whether root's `su -` lets the user in, as when slurmd retrieves their environment.
    pub fn admits(&self, user: &str) -> bool {
        self.attempt(&format!("su - {user} -c true")).succeeded()
    }

    fn pid(&self) -> &str {
        &self.running.as_ref().expect("Debian is running").1
    }

    /// A shell script there, as root.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = command("nsenter");
        shell.args([
            "--target",
            self.pid(),
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--root",
            "--wd",
        ]);
        shell.args([
            "env",
            "-i",
            "PATH=/usr/sbin:/usr/bin",
            "bash",
            "-eo",
            "pipefail",
            "-c",
            script,
        ]);
        shell
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.shell(script).run()
    }

    /// Runs a script, whatever its status.
    pub fn attempt(&self, script: &str) -> Finished {
        self.shell(script).finish()
    }

    pub fn read(&self, absolute: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/root{absolute}", self.pid())).ok()
    }

    pub fn write(&self, absolute: &str, content: impl AsRef<[u8]>) {
        nsswarm_lab::write(format!("/proc/{}/root{absolute}", self.pid()), content);
    }

    pub fn property(&self, unit: &str, name: &str) -> String {
        self.sh(&format!("systemctl show --value --property {name} {unit}"))
    }

    /// Installs the .deb, starts the daemon with `config`, and switches lookups over from the local
    /// files alone.
    #[track_caller]
    pub fn serve(&self, config: &str) {
        self.sh("dpkg --install /root/nsswarm.deb");
        self.switch_over(config);
    }

    /// As [`serve`](Self::serve), where a package is already installed.
    #[track_caller]
    pub fn switch_over(&self, config: &str) {
        self.write("/etc/nsswarm/config.toml", config);
        self.sh("systemctl start nsswarm; nsswarm wait --timeout 60s; nsswarm enable");
    }
}

impl Drop for Debian {
    fn drop(&mut self) {
        if thread::panicking() && self.running.is_some() {
            eprintln!(
                "---- journal\n{}",
                self.attempt("journalctl --no-pager --lines 50").text()
            );
        }
        self.power_off();
    }
}
