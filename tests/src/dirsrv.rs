//! A real 389 Directory Server. Its files have fixed places, so a sandbox has room for one.

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::{CommandExt, command, sh, write, write_private};
use crate::ldif::{self, BASE, Entry};
use crate::{Process, product, sandbox, slapd};

pub const URI: &str = "ldap://127.0.0.1:389";
/// May do anything, and has no limits.
pub const MANAGER_DN: &str = "cn=Directory Manager";
/// An ordinary account, for binding.
pub const READER_DN: &str = "uid=reader,ou=services,dc=example,dc=org";
/// The password of the manager and of the reader.
pub const PASSWORD: &str = "secret-enough";

const CONFIG_FOLDER: &str = "/etc/dirsrv/slapd-lab";
const DATA_FOLDER: &str = "/var/lib/dirsrv/slapd-lab";
const LOG_FOLDER: &str = "/var/log/dirsrv/slapd-lab";
/// The entries that a new instance has, in the data folder.
const FIRST_ENTRIES: &str = "ldif/first.ldif";

/// 389 on 127.0.0.1, with the limits, indexes and access rules that `dscreate` gives it. Those
/// rules show a fixed list of attributes with no time stamps, and only the groups that are also a
/// `groupOfNames`.
///
/// It is also a [`Process`], for `freeze`, `thaw` and `kill`.
#[must_use = "the server is killed when this is dropped"]
pub struct Dirsrv {
    /// More variables for the server, such as `KRB5_KTNAME`. [`Dirsrv::restart`] applies them.
    pub environment: Vec<(String, String)>,
    process: Process,
}

/// Where an instance keeps what it reads at its start.
pub(crate) struct Files {
    /// `cn=config`, as LDIF.
    pub(crate) settings: PathBuf,
    pub(crate) schema_folder: PathBuf,
    /// The sample entries of `dscreate`, as LDIF.
    pub(crate) first_entries: PathBuf,
}

impl Dirsrv {
    /// Starts a server that holds `ldif` and [`READER_DN`]. The entries of [`ldif::skeleton`] are
    /// there already, and `ldif` may repeat them.
    #[track_caller]
    pub fn start(ldif: &str) -> Self {
        Self::start_with(ldif, Vec::new(), |_| {})
    }

    /// As [`start`](Self::start), once `prepare` has edited the files of the new instance.
    #[track_caller]
    pub(crate) fn start_with(
        ldif: &str,
        environment: Vec<(String, String)>,
        prepare: impl FnOnce(&Files),
    ) -> Self {
        unpack_instance();
        prepare(&Files {
            settings: Path::new(CONFIG_FOLDER).join("dse.ldif"),
            schema_folder: Path::new(CONFIG_FOLDER).join("schema"),
            first_entries: Path::new(DATA_FOLDER).join(FIRST_ENTRIES),
        });
        load(ldif);
        Self {
            process: launch(&environment),
            environment,
        }
    }

    /// Ends the server if it still runs, and starts it again with the same data.
    #[track_caller]
    pub fn restart(&mut self) {
        self.terminate();
        self.process = launch(&self.environment);
    }

    /// The `[source]` table for an anonymous client, left open so that more keys may follow.
    pub fn source(&self) -> String {
        slapd::source(&[URI])
    }

    /// As [`source`](Self::source), for a client that binds as [`READER_DN`].
    #[track_caller]
    pub fn source_as_reader(&self) -> String {
        let file = sandbox::folder("dirsrv").join("reader-password");
        write_private(&file, PASSWORD);
        self.source() + &format!("bind_dn = {READER_DN:?}\nbind_password_file = {file:?}\n")
    }

    /// Applies LDIF as the manager. A record without a `changetype` is added.
    #[track_caller]
    pub fn apply(&self, ldif: impl ToString) {
        manager("ldapmodify").arg("-a").run_with(ldif.to_string());
    }

    /// Changes one attribute. `operation` is `add`, `delete` or `replace`.
    #[track_caller]
    pub fn modify(&self, dn: &str, operation: &str, attribute: &str, values: &[&str]) {
        self.apply(ldif::change(dn, operation, attribute, values));
    }

    #[track_caller]
    pub fn delete(&self, dn: &str) {
        manager("ldapdelete").arg(dn).run();
    }

    /// Adds the access rule of older sites, where anybody reads everything but passwords.
    #[track_caller]
    pub fn let_anybody_read(&self) {
        let rule = r#"(targetattr!="userPassword")(version 3.0; acl "lab"; allow (read,search,compare) userdn="ldap:///anyone";)"#;
        self.modify(BASE, "add", "aci", &[rule]);
    }

    /// Turns plug-ins on, such as `USN` or `MemberOf Plugin`, and restarts the server.
    #[track_caller]
    pub fn enable_plugins(&mut self, names: &[&str]) {
        for name in names {
            let dn = format!("cn={name},cn=plugins,cn=config");
            self.modify(&dn, "replace", "nsslapd-pluginEnabled", &["on"]);
        }
        self.restart();
    }
}

impl Deref for Dirsrv {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Dirsrv {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// An OpenLDAP tool, bound as the manager.
pub fn manager(tool: &str) -> Command {
    let mut tool = command(tool);
    tool.args(["-x", "-H", URI, "-D", MANAGER_DN, "-w", PASSWORD]);
    tool
}

#[track_caller]
fn launch(environment: &[(String, String)]) -> Process {
    let mut server = command("ns-slapd");
    server.args(["-d", "0", "-D", CONFIG_FOLDER]);
    server.args(["-i", "/run/dirsrv/slapd-lab.pid"]);
    server.envs(environment.iter().cloned());
    let mut process = Process::spawn("dirsrv", &mut server);
    process.until_ready(|| manager("ldapwhoami").finish().succeeded());
    process
}

/// Imports the entries offline, which takes seconds where adding them takes minutes.
#[track_caller]
fn load(ldif: &str) {
    let first = Path::new(DATA_FOLDER).join(FIRST_ENTRIES);
    let mut all = fs::read_to_string(&first).expect("the entries of a new instance");
    let reader = Entry::new(READER_DN)
        .with_all("objectClass", ["account", "simpleSecurityObject"])
        .with("uid", "reader")
        .with("userPassword", PASSWORD);
    all += &format!("\n{reader}");
    all += &ldif.replacen(&ldif::skeleton(), "", 1);
    let file = first.with_file_name("all.ldif");
    write(&file, all);
    offline("ldif2db").arg("-i").arg(file).run();
}

/// A tool that works on the files of a server that does not run.
fn offline(tool: &str) -> Command {
    let mut server = command("ns-slapd");
    server.args([tool, "-D", CONFIG_FOLDER, "-n", "userroot"]);
    server
}

/// `dscreate` takes many seconds, so the new instance is kept in the build folder for all later
/// sandboxes.
#[track_caller]
fn unpack_instance() {
    let version = sandbox::package_version("389-ds-base").unwrap_or_default();
    let archive = product::built_program().with_file_name(format!("lab-dirsrv-{version}.tar"));
    let turn =
        File::create(archive.with_extension("lock")).expect("a lock file in the build folder");
    turn.lock().expect("the lock on the new instance");
    if !archive.exists() {
        create_instance(&archive);
    }
    command("tar").args(["-C", "/", "-xf"]).arg(&archive).run();
    sh("mkdir -p /run/dirsrv /run/lock/dirsrv/slapd-lab /dev/shm/slapd-lab");
}

#[track_caller]
fn create_instance(archive: &Path) {
    // Version 2.3 heeds `systemd = False` only in a container, and otherwise goes by this file.
    let defaults = "/usr/share/dirsrv/inf/defaults.inf";
    let text = fs::read_to_string(defaults).expect("389-ds-base: run scripts/setup as root");
    write(
        defaults,
        text.replace("with_systemd = 1", "with_systemd = 0"),
    );

    let answers = sandbox::folder("dirsrv").join("answers.inf");
    let general = "full_machine_name = localhost\nstrict_host_checking = False\nsystemd = False\n\
                   selinux = False\nstart = False\n";
    let server = format!(
        "instance_name = lab\nport = 389\nroot_password = {PASSWORD}\nself_sign_cert = False\n\
         user = root\ngroup = root\n"
    );
    let backend = format!("suffix = {BASE}\nsample_entries = yes\n");
    let text = format!("[general]\n{general}[slapd]\n{server}[backend-userroot]\n{backend}");
    write(&answers, text);
    command("dscreate").arg("from-file").arg(answers).run();
    let first = Path::new(DATA_FOLDER).join(FIRST_ENTRIES);
    offline("db2ldif").arg("-a").arg(first).run();

    let partial = archive.with_extension("partial");
    let mut tar = command("tar");
    tar.args(["--sparse", "-cf"]).arg(&partial);
    tar.args([CONFIG_FOLDER, DATA_FOLDER, LOG_FOLDER]).run();
    fs::rename(partial, archive).expect("keeping the new instance");
}
