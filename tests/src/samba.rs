//! A real Active Directory domain controller for LDAP and Kerberos. Its ports are fixed, so a
//! sandbox has room for one.

mod dns;
mod join;

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::dns::Dns;
pub use self::join::{CONTROLLER, DOMAIN, KEYTAB, KRB5_CONF, SSSD_CONF};
use crate::command::{CommandExt, command, write, write_private};
use crate::ldif::{self, Entry};
use crate::{Pki, Process, product, sandbox};

pub const URI: &str = "ldaps://localhost";
pub const BASE: &str = "DC=ad,DC=example,DC=org";
pub const DOMAIN_SID: &str = "S-1-5-21-123-456-789";
/// The id that sssd gives to RID 0 of [`DOMAIN_SID`], with its default ranges.
pub const FIRST_ID: u32 = 1_842_600_000;
/// The RID of the group `Domain Users`.
pub const DOMAIN_USERS: u32 = 513;
/// An ordinary user, for binding.
pub const READER_DN: &str = "CN=reader,CN=Users,DC=ad,DC=example,DC=org";
const READER_RID: u32 = 1999;
pub const PASSWORD: &str = "Correct-horse-7";

/// Values of `groupType`.
pub const GLOBAL: &str = "-2147483646";
pub const DOMAIN_LOCAL: &str = "-2147483644";
pub const UNIVERSAL: &str = "-2147483640";
pub const DISTRIBUTION: &str = "2";

/// The DN of an account in the usual container.
pub fn dn(name: &str) -> String {
    format!("CN={name},CN=Users,{BASE}")
}

/// A user in the usual container. Choose RIDs from 2000 on: the controller hands out lower ones.
pub fn user(name: &str, rid: u32) -> Entry {
    account("user", name, rid)
}

/// A global security group in the usual container, whose members are there too and exist already.
pub fn group(name: &str, rid: u32, members: &[&str]) -> Entry {
    account("group", name, rid)
        .with("groupType", GLOBAL)
        .with_all("member", members.iter().map(|member| dn(member)))
}

fn account(class: &str, name: &str, rid: u32) -> Entry {
    let entry = Entry::new(dn(name))
        .with("objectClass", class)
        .with("sAMAccountName", name);
    entry.with("objectSid", format!("{DOMAIN_SID}-{rid}"))
}

/// Samba on 127.0.0.1. It is also a [`Process`], for `freeze`, `thaw` and `kill`.
#[must_use = "the server is killed when this is dropped"]
pub struct Samba {
    pub ca_file: PathBuf,
    /// Holds [`PASSWORD`].
    pub password_file: PathBuf,
    process: Process,
}

impl Samba {
    /// Starts a new domain with the entries of `ldif` added.
    #[track_caller]
    pub fn start(ldif: &str) -> Self {
        Self::start_serving("ldap", ldif)
    }

    #[track_caller]
    fn start_serving(services: &str, ldif: &str) -> Self {
        let pki = Pki::new("samba");
        let identity = pki.localhost();
        let (ca_file, password_file) = (pki.ca_file, home().join("reader-password"));
        let tls = format!(
            "tls cafile = {}\ntls certfile = {}\ntls keyfile = {}\n",
            ca_file.display(),
            identity.cert_file.display(),
            identity.key_file.display()
        );
        write(config_file(), config(services, &tls));
        write_private(&password_file, PASSWORD);
        unpack_domain();
        // 66048: an enabled account whose password never expires.
        let reader = user("reader", READER_RID)
            .with("userAccountControl", "66048")
            .with("unicodePwd", encode_password(PASSWORD));
        // Outside batch mode, ldb copies its indexes for each new entry, which is too slow for a
        // large domain.
        database("ldbadd")
            .args(["--relax", "-o", "batch_mode:1"])
            .args(["-o", "transaction_index_cache_size:200000"])
            .run_with(format!("{reader}{ldif}"));
        let process = launch(&ca_file);
        Self {
            ca_file,
            password_file,
            process,
        }
    }

    /// Kills the server if it still runs, and starts it again with the same data.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(&self.ca_file);
    }

    /// The `[source]` table for this server, without `id_mapping`, left open so that more keys may
    /// follow.
    pub fn source(&self) -> String {
        format!(
            "[source]\nkind = \"ldap\"\nschema = \"ad\"\nservers = [\"{URI}\"]\nbase = \"{BASE}\"\nca_file = {:?}\n\
             bind_dn = \"{READER_DN}\"\nbind_password_file = {:?}\n",
            self.ca_file, self.password_file
        )
    }

    /// An sssd.conf with the settings of AWS ParallelCluster. More keys of the domain may follow.
    pub fn sssd_config(&self) -> String {
        let domain = [
            ("id_provider", "ldap"),
            ("ldap_uri", URI),
            ("ldap_search_base", BASE),
            ("ldap_schema", "AD"),
            ("ldap_id_mapping", "True"),
            ("ldap_referrals", "False"),
            ("ldap_default_bind_dn", READER_DN),
            ("ldap_default_authtok", PASSWORD),
            ("ldap_tls_cacert", &self.ca_file.to_string_lossy()),
            ("ldap_tls_reqcert", "hard"),
            ("cache_credentials", "True"),
            ("default_shell", "/bin/bash"),
            ("fallback_homedir", "/home/%u"),
            ("use_fully_qualified_names", "False"),
        ]
        .map(|(key, value)| format!("{key} = {value}\n"));
        format!(
            "[sssd]\ndomains = default\nservices = nss\n\n[domain/default]\n{}",
            domain.concat()
        )
    }

    /// Adds entries, which may choose their `objectSid`.
    #[track_caller]
    pub fn add(&self, ldif: impl ToString) {
        database("ldbadd").arg("--relax").run_with(ldif.to_string());
    }

    /// Changes one attribute. `operation` is `add`, `delete` or `replace`.
    #[track_caller]
    pub fn modify(&self, dn: &str, operation: &str, attribute: &str, values: &[&str]) {
        database("ldbmodify").run_with(ldif::change(dn, operation, attribute, values));
    }

    #[track_caller]
    pub fn delete(&self, dns: impl IntoIterator<Item = String>) {
        database("ldbdel").args(dns).run();
    }

    /// Lets [`READER_DN`] list and read deleted entries, which as installed only administrators
    /// may.
    #[track_caller]
    pub fn let_reader_see_deletions(&self) {
        let usual = "O:SYG:SYD:PAI(A;;RPWPCCDCLCRCWOWDSDSW;;;SY)(A;;RPLC;;;BA)";
        let rights = format!("{usual}(A;;RPLC;;;{DOMAIN_SID}-{READER_RID})");
        let container = format!("CN=Deleted Objects,{BASE}");
        let grant = ldif::change(&container, "replace", "nTSecurityDescriptor", &[&rights]);
        database("ldbmodify").arg("--show-deleted").run_with(grant);
    }

    /// Renames or moves an entry, with all that is below it.
    #[track_caller]
    pub fn rename(&self, from: &str, to: &str) {
        database("ldbrename").args([from, to]).run();
    }
}

impl Deref for Samba {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Samba {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

#[track_caller]
fn launch(ca_file: &Path) -> Process {
    let mut samba = command("samba");
    samba
        .args(["--interactive", "--model=single", "--configfile"])
        .arg(config_file());
    let mut process = Process::spawn("samba", &mut samba);
    process.until_ready(|| {
        let mut search = command("ldapsearch");
        search.args([
            "-x", "-H", URI, "-D", READER_DN, "-w", PASSWORD, "-b", BASE, "-s", "base", "1.1",
        ]);
        search.env("LDAPTLS_CACERT", ca_file).finish().succeeded()
    });
    process
}

/// A value of `unicodePwd`.
fn encode_password(password: &str) -> Vec<u8> {
    let quoted = format!("\"{password}\"");
    quoted.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn home() -> PathBuf {
    sandbox::folder("samba")
}

fn config_file() -> PathBuf {
    home().join("smb.conf")
}

fn config(services: &str, more: &str) -> String {
    let home = home().display().to_string();
    format!(
        "[global]\nnetbios name = DC\nworkgroup = AD\nrealm = AD.EXAMPLE.ORG\n\
         server role = active directory domain controller\nserver services = {services}\n\
         interfaces = 127.0.0.1\nbind interfaces only = yes\ndisable netbios = yes\n\
         private dir = {home}/private\nbinddns dir = {home}/dns\nstate directory = {home}/state\n\
         cache directory = {home}/cache\nlock directory = {home}/lock\npid directory = {home}\n\
         ncalrpc dir = {home}/rpc\n{more}\
         [sysvol]\npath = {home}/sysvol\n[netlogon]\npath = {home}/sysvol/scripts\n"
    )
}

/// An ldb tool that works on the controller's files, whether it runs or not.
fn database(tool: &str) -> Command {
    let mut tool = command(tool);
    tool.env("SMB_CONF_PATH", config_file())
        .arg("-H")
        .arg(home().join("private/sam.ldb"));
    tool
}

/// Provisioning takes many seconds, so the empty domain is kept in the build folder for all later
/// sandboxes.
#[track_caller]
fn unpack_domain() {
    let version = command("samba")
        .arg("--version")
        .run()
        .replace(|letter: char| !letter.is_ascii_digit(), "");
    let archive =
        product::built_program().with_file_name(format!("lab-samba-{version}-{DOMAIN_SID}.tar"));
    let turn =
        File::create(archive.with_extension("lock")).expect("a lock file in the build folder");
    turn.lock().expect("the lock on the empty domain");
    if !archive.exists() {
        provision(&archive);
    }
    command("tar")
        .arg("-xf")
        .arg(&archive)
        .arg("-C")
        .arg(home())
        .run();
}

#[track_caller]
fn provision(archive: &Path) {
    let mut tool = command("samba-tool");
    tool.args([
        "domain",
        "provision",
        "--realm=AD.EXAMPLE.ORG",
        "--domain=AD",
        "--server-role=dc",
        "--host-name=dc",
    ]);
    tool.args([
        "--host-ip=127.0.0.1",
        "--dns-backend=NONE",
        "--base-schema=2008_R2",
        "--domain-sid",
        DOMAIN_SID,
    ]);
    tool.args(["--users=nogroup", "--configfile"])
        .arg(config_file())
        .run();
    let partial = archive.with_extension("partial");
    let mut tar = command("tar");
    tar.args(["--sparse", "-cf"])
        .arg(&partial)
        .arg("-C")
        .arg(home())
        .args(["private", "state"])
        .run();
    fs::rename(partial, archive).expect("keeping the empty domain");
}
