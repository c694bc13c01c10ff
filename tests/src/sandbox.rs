//! A private host: its own mounts, process table, host name and loopback-only network. It needs
//! root.
//!
//! Inside, `/etc` is a copy with only a few system accounts, `/usr` is writable and also holds the
//! servers that `scripts/setup` unpacked, and `/run`, `/var`, `/tmp`, `/home` and `/srv` start
//! empty. The source tree, the build folder and the working directory stay where they are. All
//! else, processes included, ends with the sandbox.
//!
//! The kernel is the real machine's; the module `kernel` keeps it out of reach.

mod kernel;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};

use crate::command::{CommandExt, command, write};
use crate::{process, product};

/// Scratch space, which every [`Host`](crate::Host) of a sandbox shares.
pub const WORK: &str = "/run/lab";
/// The sandbox's host name. It resolves to 127.0.0.1, and `lo` also has 127.0.0.2.
pub const HOSTNAME: &str = "labnode";
/// The uid and gid of the local account `nsswarm`.
pub const SERVICE_ID: u32 = 990;
/// The uid and gid of the local account `nobody`.
pub const NOBODY: u32 = 65534;

/// Holds the mount namespace that the sandbox was started from.
const OUTSIDE: &str = "NSSWARM_LAB_OUTSIDE";
const PASSED: &str = "lab: the test body returned";
const TEST_LIMIT: Duration = Duration::from_secs(600);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The size of each private folder in a test. They are held in memory, so a runaway test must meet
/// a full disk before the machine runs out.
const TEST_FOLDER_SIZE: &str = "3g";
/// The same for a program such as the benchmark, which loads a million users into slapd.
const PROGRAM_FOLDER_SIZE: &str = "12g";
/// Taken from every process: restarting the machine, loading modules, setting the clock, raw I/O
/// and the kernel's log.
const DROPPED_CAPABILITIES: &str = "-sys_boot,-sys_module,-sys_time,-sys_rawio,-syslog";
/// The real host's own nsswarm, and the settings of other tools that `init`, `enable` and `doctor`
/// read. They are removed from the sandbox's copy of `/etc`.
const HOST_SETTINGS: [&str; 6] = [
    "/etc/nsswarm",
    "/etc/nsswitch.conf.pre-nsswarm",
    "/etc/nsswitch.conf.post-nsswarm",
    "/etc/authselect",
    "/etc/sssd",
    "/etc/krb5.keytab",
];
/// With one of these, `nsswarm doctor` warns of 32-bit programs.
const LOADERS_32: [&str; 2] = ["/usr/lib/ld-linux.so.2", "/usr/lib/ld-linux-armhf.so.3"];

/// Runs `body` in a sandbox of its own. Call it as the whole of a `#[test]` function, which is
/// executed again there.
pub fn test(body: impl FnOnce()) {
    test_within(TEST_LIMIT, body);
}

/// As [`test()`], with a time limit of its own.
pub fn test_within(limit: Duration, body: impl FnOnce()) {
    if is_inside() {
        thread::spawn(move || {
            thread::sleep(limit);
            eprintln!("lab: the test is still running after {limit:?}");
            process::print_logs();
            std::process::exit(1);
        });
        run_inside(&[], TEST_FOLDER_SIZE, body);
        return println!("\n{PASSED}");
    }
    let name = thread::current()
        .name()
        .expect("a test thread has its test's name")
        .to_owned();
    let (output, input) = io::pipe().expect("a pipe");
    let mut child = this_program_in_new_namespaces()
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .stdin(Stdio::null())
        .stdout(input.try_clone().expect("a second end of the pipe"))
        .stderr(input)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run setpriv: {error}; install util-linux"));
    let mut passed = false;
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        match String::from_utf8_lossy(&line).as_ref() {
            PASSED => passed = true,
            "" | "." | "running 1 test" => {}
            line if line.starts_with("test result:") => {}
            line => println!("{line}"),
        }
    }
    let status = child.wait().expect("the sandbox's status");
    assert!(
        passed && status.success(),
        "{name} failed in its sandbox ({status})"
    );
}

/// As [`test()`], for a test that holds the product to a deadline. Its processes go before those of
/// other tests, where the system allows that.
pub fn timed_test(body: impl FnOnce()) {
    test(|| {
        command("renice")
            .args(["-n", "-15", "-p", &nix::unistd::gettid().to_string()])
            .finish();
        // Where the kernel schedules by session, only the session's priority counts against other
        // sandboxes. It counts against the machine's services too, so it is raised only a little.
        let _ = fs::write("/proc/self/autogroup", "-5");
        body();
    });
}

/// Runs `body` in a sandbox, from `main`. The program is executed again with the same arguments, so
/// whatever comes before this call happens twice, and whatever comes after it is inside too.
///
/// `shared` names existing folders that must be the real ones inside, such as where results go.
pub fn main<T>(shared: &[&Path], body: impl FnOnce() -> T) -> T {
    if !is_inside() {
        // This process stays in the terminal's session, so Ctrl-C ends it, and the sandbox with it.
        let status = this_program_in_new_namespaces()
            .args(env::args_os().skip(1))
            .status()
            .unwrap_or_else(|error| panic!("cannot run setpriv: {error}; install util-linux"));
        std::process::exit(status.code().unwrap_or(1));
    }
    run_inside(shared, PROGRAM_FOLDER_SIZE, body)
}

/// Whether this process is in a sandbox.
pub fn is_inside() -> bool {
    env::var_os(OUTSIDE).is_some_and(|outside| outside != mount_namespace())
}

/// A new or existing folder under [`WORK`].
pub fn folder(name: &str) -> PathBuf {
    assert!(
        is_inside(),
        "this works only inside sandbox::test or sandbox::main"
    );
    let path = Path::new(WORK).join(name);
    create(&path);
    path
}

/// The Debian version of a package that `scripts/setup` unpacked.
pub fn package_version(package: &str) -> Option<String> {
    Some(
        fs::read_to_string(packages().join("versions").join(package))
            .ok()?
            .trim()
            .to_owned(),
    )
}

fn packages() -> PathBuf {
    env::var_os("NSSWARM_LAB_PACKAGES")
        .map_or_else(|| "/var/cache/nsswarm-lab".into(), PathBuf::from)
}

fn mount_namespace() -> PathBuf {
    fs::read_link("/proc/self/ns/mnt").expect("/proc is mounted")
}

fn this_program_in_new_namespaces() -> Command {
    assert!(
        nix::unistd::geteuid().is_root(),
        "the lab runs real servers in private namespaces: run it as root"
    );
    let mut command = Command::new("setpriv");
    command
        .args([
            "--pdeathsig",
            "KILL",
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--uts",
            "--ipc",
        ])
        .args([
            "--fork",
            "--kill-child",
            "--mount-proc",
            "--propagation",
            "private",
        ])
        // A process group reaches across process tables: without one of its own, a server's
        // kill(0) would hit the caller.
        .arg("setsid")
        .args(["setpriv", "--bounding-set", DROPPED_CAPABILITIES])
        // The shell stays as process 1, to reap orphans. When it ends, the kernel ends all the
        // others.
        .args(["sh", "-c", "\"$@\"; exit $?", "sh"])
        .arg(env::current_exe().expect("this program's path"))
        .env(OUTSIDE, mount_namespace())
        .env("PATH", PATH)
        .env("LC_ALL", "C")
        .env("TMPDIR", "/tmp");
    // Cargo's library path would slow each program's start, and a proxy cannot be reached from
    // here.
    for name in ["LD_LIBRARY_PATH", "NOTIFY_SOCKET", "RUST_LOG"] {
        command.env_remove(name);
    }
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(name).env_remove(name.to_uppercase());
    }
    command
}

fn run_inside<T>(shared: &[&Path], folder_size: &str, body: impl FnOnce() -> T) -> T {
    // Everything below would harm a real host, so one variable is not proof enough.
    let session = nix::unistd::getsid(None).expect("the session");
    let parent = nix::unistd::getppid();
    assert!(
        session.as_raw() == 1 && parent == session,
        "{OUTSIDE} is set, but this process was not started by a sandbox; unset it"
    );
    umask(Mode::from_bits_truncate(0o022));
    mount_private_folders(shared, folder_size);
    write_etc();
    remove_32_bit_loaders();
    nix::unistd::sethostname(HOSTNAME).expect("setting the host name");
    command("ip").args(["link", "set", "lo", "up"]).run();
    // With AI_ADDRCONFIG, which Slurm uses, no name resolves on a host whose only address is
    // 127.0.0.1.
    command("ip")
        .args(["address", "add", "127.0.0.2/8", "dev", "lo"])
        .run();
    product::install();
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        process::print_logs();
        panic::resume_unwind(panic)
    })
}

fn mount_private_folders(shared: &[&Path], size: &str) {
    let source_tree = Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .map(Path::to_owned);
    let wanted = [source_tree, env::current_dir().ok(), Some(packages())]
        .into_iter()
        .flatten();
    let wanted = wanted
        .chain(product::folders())
        .chain(shared.iter().map(|path| path.to_path_buf()));
    let mut kept: Vec<(PathBuf, File)> = wanted
        .filter_map(|path| Some((path.canonicalize().ok()?, File::open(path).ok()?)))
        .collect();
    kept.sort_by(|a, b| a.0.cmp(&b.0));

    kernel::protect(size);
    for (path, mode) in [
        ("/run", 755),
        ("/var", 755),
        ("/home", 755),
        ("/srv", 755),
        ("/tmp", 1777),
    ] {
        // A program that was started in /tmp must not lose its files there.
        let is_needed = path == "/tmp" && kept.iter().any(|(kept, _)| kept == Path::new(path));
        if Path::new(path).is_dir() && !is_needed {
            mount_new("tmpfs", path, &format!("mode={mode},size={size}"));
        }
    }
    for (path, folder) in kept.iter().filter(|(path, _)| !path.exists()) {
        create(path);
        bind(format!("/proc/self/fd/{}", folder.as_raw_fd()), path);
    }

    let unpacked = Some(packages().join("root")).filter(|root| root.is_dir());
    let lower = unpacked
        .as_ref()
        .map_or("/usr".into(), |root| format!("{}/usr:/usr", root.display()));
    let (upper, work) = (folder("usr/upper"), folder("usr/work"));
    mount_new(
        "overlay",
        "/usr",
        &format!(
            "lowerdir={lower},upperdir={},workdir={}",
            upper.display(),
            work.display()
        ),
    );

    // A copy, because an overlay would double the cost of the stat of nsswitch.conf that glibc
    // makes in each lookup.
    let etc = folder("etc");
    command("cp").args(["-a", "/etc/."]).arg(&etc).run();
    bind(&etc, "/etc");
    if let Some(root) = unpacked {
        command("cp")
            .args(["-a", "--remove-destination"])
            .args([root.join("etc"), root.join("var")])
            .arg("/")
            .run();
    }
    for path in [
        "/var/lib",
        "/var/log",
        "/var/cache",
        "/var/spool",
        "/var/mail",
        "/var/yp/binding",
        "/run/lock",
    ] {
        create(Path::new(path));
    }
    for (target, link) in [
        ("/run", "/var/run"),
        ("/run/lock", "/var/lock"),
        ("/tmp", "/var/tmp"),
    ] {
        // The link's place is taken only when a kept folder lies under it.
        let _ = symlink(target, link);
    }
}

/// Replaces whatever would make a result depend on how the real host is set up.
fn write_etc() {
    let accounts = [
        ("root", 0),
        ("daemon", 1),
        ("www-data", 33),
        ("_rpc", 101),
        ("nslcd", 102),
        ("nsswarm", SERVICE_ID),
        ("nobody", NOBODY),
    ];
    let (mut passwd, mut group, mut shadow) = (String::new(), String::new(), String::new());
    for (name, id) in accounts {
        let login = if id == 0 {
            "/root:/bin/bash"
        } else {
            "/nonexistent:/usr/sbin/nologin"
        };
        passwd += &format!("{name}:x:{id}:{id}:{name}:{login}\n");
        group += &format!("{}:x:{id}:\n", if id == NOBODY { "nogroup" } else { name });
        shadow += &format!("{name}:*:19000:0:99999:7:::\n");
    }
    write("/etc/passwd", passwd);
    write("/etc/group", group);
    crate::command::write_private("/etc/shadow", shadow);
    crate::command::write_private("/etc/gshadow", "");
    write("/etc/hostname", format!("{HOSTNAME}\n"));
    write("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n"));
    write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    for stage in ["auth", "account", "session"] {
        write(
            format!("/etc/pam.d/common-{stage}"),
            format!("{stage} required pam_unix.so\n"),
        );
    }
    if let Ok(transports) = fs::read_to_string("/etc/netconfig") {
        let ipv4 = transports.lines().filter(|line| !line.contains("inet6"));
        write(
            "/etc/netconfig",
            ipv4.flat_map(|line| [line, "\n"]).collect::<String>(),
        );
    }
    command("rm").arg("-rf").args(HOST_SETTINGS).run();
    create(Path::new("/etc/sssd/conf.d"));
    crate::nsswitch("files");
}

/// Makes this a host with no 32-bit glibc, whether or not the real one has it.
fn remove_32_bit_loaders() {
    for loader in LOADERS_32 {
        if let Err(error) = fs::remove_file(loader) {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "removing {loader}");
        }
    }
}

fn create(folder: &Path) {
    fs::create_dir_all(folder)
        .unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
}

fn mount_new(kind: &str, target: &str, options: &str) {
    mount(
        Some(kind),
        target,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .unwrap_or_else(|error| panic!("cannot mount {kind} on {target} with {options}: {error}"));
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    let (source, target) = (source.as_ref(), target.as_ref());
    mount(
        Some(source),
        target,
        None::<&str>,
        MsFlags::MS_BIND | MsFlags::MS_REC,
        None::<&str>,
    )
    .unwrap_or_else(|error| {
        panic!(
            "cannot bind {} to {}: {error}",
            source.display(),
            target.display()
        )
    });
}
