//! The two versions, and how to put either on the sandbox's host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::{CommandExt, Daemon, Host, daemon, product, sandbox};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// nsswarm 0.1.0.
    Old,
    /// Today's build.
    New,
}

/// Builds the old version if need be, and then runs `body` in a sandbox.
pub fn test(body: impl FnOnce()) {
    old_folder();
    sandbox::test(body);
}

fn old_folder() -> PathBuf {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("scripts/tool");
    Command::new(tool).arg("nsswarm").run().into()
}

/// A path in the source tree of the old version.
pub fn old_source(path: &str) -> PathBuf {
    old_folder().join("source").join(path)
}

impl Version {
    pub fn program(self) -> PathBuf {
        match self {
            Self::Old => old_folder().join("nsswarm"),
            Self::New => product::built_program(),
        }
    }

    pub fn install_module(self) {
        let module = match self {
            Self::Old => old_folder().join("libnss_warm.so"),
            Self::New => product::built_module(),
        };
        product::install_module("warm", &module);
    }

    /// Installs the program and the module, for every host of the sandbox.
    pub fn install(self) {
        let program = fs::read(self.program()).unwrap();
        write_with_mode(product::PROGRAM, program, 0o755);
        self.install_module();
    }

    /// Starts this version's daemon, whichever version is installed, and waits until it has data.
    #[track_caller]
    pub fn start_on(self, host: &Host, config: &str) -> Daemon {
        host.write(daemon::CONFIG, config);
        let mut daemon = Daemon::spawn_command(host, host.command(self.program()).arg("run"));
        daemon.until_serving();
        daemon
    }
}

/// Stops the daemon in good order and empties `/run/nsswarm`, so that only its durable files are left.
pub fn shut_down(mut daemon: Daemon) {
    assert!(daemon.terminate().success());
    daemon.power_off();
}
