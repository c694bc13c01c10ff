//! An emulated machine with Debian's kernel and no network card.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use nsswarm_lab::{CommandExt, Process, command, process, sandbox, sh, write};

use crate::artefacts::{Packages, tool};

/// Where the machine has the package, which is not yet installed.
pub const PACKAGE: &str = "/root/nsswarm.deb";

const LIMIT: Duration = Duration::from_secs(3600);

/// The agent has the SELinux context of an admin's shell. Without SELinux, systemd ignores that
/// line.
const AGENT_UNIT: &str = "[Unit]\nAfter=multi-user.target\n\
    [Service]\nExecStart=/bin/bash /root/agent\nEnvironment=HOME=/root\n\
    SELinuxContext=unconfined_u:unconfined_r:unconfined_t:s0-s0:c0.c1023\n\
    [Install]\nWantedBy=graphical.target\n";

/// Runs `body` in a sandbox, with the disk of a machine that has not been booted.
pub fn test(body: impl FnOnce(Image)) {
    let base = tool("debian-vm").join("root");
    let qemu = tool("qemu-system").join("root");
    let packages = Packages::get();
    sandbox::test_within(LIMIT, || {
        let image = Image::new(&base, qemu);
        image.write(PACKAGE, fs::read(packages.file("deb")).unwrap());
        body(image);
    });
}

/// The files of a machine, while they can still be changed at this host's own speed.
pub struct Image {
    root: PathBuf,
    /// The root that qemu runs in.
    qemu: PathBuf,
}

impl Image {
    fn new(base: &Path, qemu: PathBuf) -> Self {
        let root = sandbox::folder("machine").join("root");
        command("cp").arg("--archive").args([base, &root]).run();
        let image = Self { root, qemu };
        // setfiles needs /proc.
        command("mount")
            .args(["--types", "proc", "proc"])
            .arg(image.path("/proc"))
            .run();
        image.write("/etc/fstab", "/dev/vda / ext4 defaults 0 0\n");
        image.write("/root/agent", include_str!("agent"));
        image.write("/etc/systemd/system/agent.service", AGENT_UNIT);
        image.sh("systemctl enable agent; systemctl mask serial-getty@ getty@ timers.target");
        image
    }

    /// Where a file of the machine is on this host.
    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    pub fn write(&self, absolute: &str, content: impl AsRef<[u8]>) {
        write(self.path(absolute), content);
    }

    /// Runs a script that must succeed in a chroot, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        command("chroot")
            .arg(&self.root)
            .args(["bash", "-eo", "pipefail", "-c", script])
            .run()
    }

    /// Boots with these further arguments for the kernel, and waits for the end of the boot.
    pub fn boot(self, kernel_arguments: &str) -> Machine {
        command("umount").arg(self.path("/proc")).run();
        let folder = sandbox::folder("machine").display().to_string();
        let qemu_root = self.qemu.display();
        sh(&format!(
            "cd {folder}; rm -rf root/run/*
            mv root/boot/vmlinuz-* kernel; mv root/boot/initrd.img-* initrd
            mke2fs -q -t ext4 -d root disk 1G; rm -rf root
            mount --rbind /run {qemu_root}/run; mount --rbind /dev {qemu_root}/dev"
        ));

        let listener = UnixListener::bind(format!("{folder}/agent")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let console = process::log_path("console");
        let mut qemu = command("chroot");
        qemu.arg(&self.qemu)
            .args(["qemu-system-x86_64", "-accel", "tcg", "-m", "1024"])
            .args(["-nodefaults", "-display", "none", "-no-reboot"])
            .args(["-kernel", &format!("{folder}/kernel")])
            .args(["-initrd", &format!("{folder}/initrd")])
            .args([
                "-drive",
                &format!("file={folder}/disk,format=raw,if=virtio"),
            ])
            .args(["-serial", &format!("file:{}", console.display())])
            .args(["-serial", &format!("unix:{folder}/agent")])
            .arg("-append")
            .arg(format!(
                "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off \
                 systemd.default_timeout_start_sec=600 {kernel_arguments}"
            ));
        let mut qemu = Process::spawn("qemu", &mut qemu);
        let mut accepted = None;
        qemu.until_ready(|| {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (agent, _) = accepted.expect("qemu has connected");
        let machine = Machine { agent, _qemu: qemu };
        assert_eq!(machine.read_line().as_deref(), Some("ready"));
        machine
    }
}

/// What a script did in the machine.
#[derive(Debug)]
pub struct Reply {
    pub succeeded: bool,
    /// Both outputs together, without the last newline.
    pub output: String,
}

/// A machine that runs. It is turned off when dropped.
pub struct Machine {
    agent: UnixStream,
    _qemu: Process,
}

impl Machine {
    /// Runs a script as root that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let reply = self.attempt(script);
        assert!(reply.succeeded, "{script}\n{}", reply.output);
        reply.output
    }

    /// Runs a script as root, whatever its status.
    #[track_caller]
    pub fn attempt(&self, script: &str) -> Reply {
        self.ask(script).expect("the machine has stopped")
    }

    fn ask(&self, script: &str) -> Option<Reply> {
        writeln!(&self.agent, "{}", BASE64_STANDARD.encode(script)).ok()?;
        let line = self.read_line()?;
        let (status, output) = line.split_once(' ')?;
        let output = BASE64_STANDARD.decode(output).ok()?;
        Some(Reply {
            succeeded: status == "0",
            output: String::from_utf8_lossy(&output).trim_end().to_owned(),
        })
    }

    /// The agent says one line and then waits, so the buffer takes nothing beyond it.
    fn read_line(&self) -> Option<String> {
        BufReader::new(&self.agent).lines().next()?.ok()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking()
            && let Some(journal) = self.ask("journalctl --no-pager --lines 100")
        {
            eprintln!("---- journal\n{}", journal.output);
        }
    }
}
