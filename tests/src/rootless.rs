//! Hosts that need no root and no namespaces: each is a temporary folder.
//!
//! The built program and modules run unchanged, and real glibc loads the NSS module. A preloaded
//! library, `rootless/redirect.c`, leads their fixed paths into the host's folder, and refuses the
//! network. So the sources are files and `file://` bundles, under a `/srv` that a cluster shares.
//!
//! When root runs the tests, the programs run as `nobody`, so that a path which the library misses
//! cannot change the real machine.

use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::command::CommandExt;
use crate::sandbox::NOBODY;
use crate::{Host, pam, process, product};

/// The temporary folder of some hosts, with their programs and logs. It goes with its last host.
pub struct Cluster {
    folder: TempDir,
}

impl Cluster {
    /// Makes the folder, and installs the product in it.
    #[track_caller]
    pub fn new() -> Arc<Self> {
        let folder = TempDir::with_prefix("nsswarm-test-").expect("a temporary folder");
        give_away(folder.path());
        let cluster = Self { folder };
        for name in ["bin", "logs", "srv"] {
            create_folder(&cluster.folder.path().join(name));
        }
        cluster.install(&product::built_program(), "nsswarm");
        cluster.install(&product::built_module(), "libnss_warm.so.2");
        cluster.install(&product::built_pam_module(), "pam_warm.so");

        let library = ["-shared", "-fPIC"];
        cluster.compile("redirect.so", include_str!("rootless/redirect.c"), &library);
        cluster.compile("libpam.so.0", include_str!("rootless/libpam.c"), &library);
        cluster.compile("account", pam::ACCOUNT_CLIENT, &[]);
        Arc::new(cluster)
    }

    /// Adds a host that has no local accounts.
    #[track_caller]
    pub fn host(self: &Arc<Self>, name: &str) -> Host {
        let root = self.folder.path().join("hosts").join(name);
        assert!(!root.exists(), "there is already a host called {name}");
        for folder in ["run", "var/lib"] {
            create_folder(&root.join(folder));
        }
        symlink("../../srv", root.join("srv")).expect("a link to /srv");
        let host = Host::rootless(RootlessHost {
            name: name.to_owned(),
            root,
            cluster: Arc::clone(self),
        });
        host.write("/etc/passwd", "");
        host.write("/etc/group", "");
        host.nsswitch("files warm");
        host
    }

    /// The folder of the programs and the libraries.
    fn bin(&self) -> PathBuf {
        self.folder.path().join("bin")
    }

    fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }

    #[track_caller]
    fn install(&self, built: &Path, name: &str) {
        assert!(
            built.exists(),
            "{} is missing: run `make build`",
            built.display()
        );
        // By another process: a file that was open here while another test forked would be busy.
        let installed = self.bin().join(name);
        Command::new("cp").arg(built).arg(&installed).run();
        give_away(&installed);
    }

    #[track_caller]
    fn compile(&self, name: &str, source: &str, flags: &[&str]) {
        let output = self.bin().join(name);
        let mut compiler = Command::new("cc");
        compiler.args(["-std=gnu11", "-x", "c", "-", "-ldl"]);
        compiler.args(flags).arg("-o").arg(&output);
        compiler.run_with(source);
        give_away(&output);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            process::print_logs_in(&self.logs());
        }
    }
}

/// The only host of a new cluster.
#[track_caller]
pub fn host() -> Host {
    Cluster::new().host("host")
}

/// One host of a [`Cluster`]. Tests reach it through [`Host`].
pub(crate) struct RootlessHost {
    pub(crate) name: String,
    root: PathBuf,
    cluster: Arc<Cluster>,
}

impl RootlessHost {
    pub(crate) fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    /// The path of a program that the cluster has installed.
    pub(crate) fn program(&self, name: &str) -> PathBuf {
        self.cluster.bin().join(name)
    }

    pub(crate) fn log_path(&self, name: &str) -> PathBuf {
        self.cluster.logs().join(format!("{name}.log"))
    }

    /// A command with the library preloaded. It must not change its working directory.
    pub(crate) fn command(&self, program: &OsStr) -> Command {
        let bin = self.cluster.bin();
        let mut search_path = bin.clone().into_os_string();
        search_path.push(":");
        search_path.push(env::var_os("PATH").unwrap_or_default());

        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env_clear()
            .env("PATH", search_path)
            .env("LD_PRELOAD", bin.join("redirect.so"))
            .env("LD_LIBRARY_PATH", bin);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Replaces a file in one step, and makes its folder if need be.
    #[track_caller]
    pub(crate) fn write(&self, absolute: &str, content: &[u8], mode: u32) {
        let path = self.path(absolute);
        create_folder(path.parent().expect("a file's folder"));
        let new = path.with_added_extension("lab-new");
        fs::write(&new, content).expect("writing a file");
        set_mode(&new, mode);
        give_away(&new);
        fs::rename(&new, &path).expect("replacing a file");
    }
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Gives a file to the user whom the programs run as.
#[track_caller]
fn give_away(path: &Path) {
    if is_root() {
        lchown(path, Some(NOBODY), Some(NOBODY)).expect("giving a file to nobody");
    }
}

#[track_caller]
fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("setting a file's mode");
}

/// Makes a folder and those above it, whatever the umask.
#[track_caller]
fn create_folder(path: &Path) {
    if path.is_dir() {
        return;
    }
    create_folder(path.parent().expect("a folder's parent"));
    fs::create_dir(path).expect("making a folder");
    set_mode(path, 0o755);
    give_away(path);
}
