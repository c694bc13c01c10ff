//! The packaged files on glibc 2.17, which would skip a module that it cannot load without a word.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nsswarm_lab::{
    CommandExt, Daemon, Host, Site, Slapd, command, compile_c, daemon, product, sandbox, write,
};

use crate::artefacts::{Packages, source, tool};

const UNPACKED: &str = "/srv/deb";

/// Runs programs on that glibc, under qemu if they are for another architecture.
struct OldSystem {
    arch: String,
    root: PathBuf,
    emulator: Option<PathBuf>,
}

impl OldSystem {
    fn new(arch: &str) -> Self {
        let emulator = (arch != env::consts::ARCH)
            .then(|| tool("qemu").join(format!("usr/bin/qemu-{arch}-static")));
        Self {
            arch: arch.to_owned(),
            root: tool(&format!("glibc-{arch}")).join("root"),
            emulator,
        }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut run = command("env");
        run.args(&self.emulator)
            .arg(self.root.join("lib64/ld-2.17.so"))
            .args(["--inhibit-cache", "--library-path"]);
        run.arg(format!(
            "{0}/lib64:{0}/usr/lib64:{UNPACKED}/usr/lib/{1}-linux-gnu",
            self.root.display(),
            self.arch
        ));
        run.arg(program.as_ref());
        run
    }

    fn getent(&self, arguments: &[&str]) -> String {
        self.command(self.root.join("usr/bin/getent"))
            .args(arguments)
            .run()
    }
}

fn unpack(packages: &Packages) -> PathBuf {
    command("dpkg-deb")
        .arg("--extract")
        .arg(packages.file("deb"))
        .arg(UNPACKED)
        .run();
    format!(
        "{UNPACKED}/usr/lib/{}-linux-gnu/libnss_warm.so.2",
        packages.arch
    )
    .into()
}

#[test]
fn glibc_2_17_gets_answers_by_both_routes() {
    let packages = Packages::get();
    let old = OldSystem::new(&packages.arch);
    sandbox::test(|| {
        unpack(&packages);
        nsswarm_lab::nsswitch("files warm");
        fs::remove_file(product::module_path("warm")).unwrap();
        let site = Site::generate(50);
        let slapd = Slapd::start(&site.ldif());
        let (user, group) = (&site.users[7], &site.groups[3]);
        for mapped in [true, false] {
            write(
                daemon::CONFIG,
                format!("{}[serve]\nmapped = {mapped}\n", slapd.source()),
            );
            let program = format!("{UNPACKED}/usr/sbin/nsswarm");
            let mut program = if packages.as_shipped {
                old.command(program)
            } else {
                command(program)
            };
            let mut daemon = Daemon::spawn_command(&Host::local(), program.arg("run"));
            daemon.until_serving();
            if mapped {
                daemon.kill();
            }
            assert_eq!(old.getent(&["passwd", &user.name]), user.line());
            assert_eq!(old.getent(&["group", &group.gid.to_string()]), group.line());
            assert_eq!(old.getent(&["-s", "warm", "passwd"]) + "\n", site.passwd());
            let listed = old.getent(&["initgroups", &user.name]);
            let mut gids: Vec<u32> = listed
                .split_whitespace()
                .skip(1)
                .map(|gid| gid.parse().unwrap())
                .collect();
            gids.push(user.gid);
            gids.sort_unstable();
            gids.dedup();
            assert_eq!(gids, site.memberships()[user.name.as_str()]);
        }
    });
}

#[test]
fn the_modules_need_only_glibc_export_only_entry_points_and_cannot_panic() {
    let packages = Packages::get();
    sandbox::test(|| {
        let nss_module = unpack(&packages);
        command(source("scripts/check-portable"))
            .arg(&nss_module)
            .arg(nss_module.with_file_name("security/pam_warm.so"))
            .run();

        let code = "#include <stdlib.h>\nvoid *stray(void) { void *p = reallocarray(0, 1, 1); if (!p) abort(); return p; }";
        let unfit = compile_c(
            "unfit.so",
            code,
            &["-shared", "-fPIC", "-Wl,--no-as-needed", "-lgcc_s"],
        );
        let refusal = command(source("scripts/check-portable"))
            .arg(unfit)
            .finish();
        assert_eq!(refusal.code(), 1);
        for fault in [
            "GLIBC_2.26",
            "libgcc_s.so.1",
            "SONAME",
            "NODELETE",
            "stray",
            "abort",
        ] {
            assert!(
                refusal.stderr.contains(fault),
                "{fault} went unnoticed: {}",
                refusal.stderr
            );
        }
    });
}

#[test]
fn both_packages_hold_the_manual_the_completions_and_what_the_system_loads() {
    let packages = Packages::get();
    let deb = Command::new("dpkg-deb")
        .arg("--contents")
        .arg(packages.file("deb"))
        .run();
    let rpm = Command::new("rpm")
        .args(["--query", "--list", "--package"])
        .arg(packages.file("rpm"))
        .run();
    for file in [
        "man1/nsswarm-bench.1.gz",
        "man5/nsswarm.toml.5.gz",
        "man8/nsswarm.8.gz",
        "man8/nsswarm-enable.8.gz",
        "completions/nsswarm",
        "_nsswarm",
        "nsswarm.fish",
        "docs/install.md",
        "security/pam_warm.so",
        "nsswarm.cil",
        "nameservice.d/nsswarm",
        "nsswarm-autofs.path",
        "nsswarm-install.socket",
        "nsswarm-ticket.socket",
    ] {
        for list in [&deb, &rpm] {
            assert!(
                list.lines().any(|line| line.ends_with(&format!("/{file}"))),
                "{file} is missing from:\n{list}"
            );
        }
    }
}
