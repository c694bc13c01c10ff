//! A real OpenLDAP server.

use std::collections::HashMap;
use std::fs;
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::{CommandExt, command, write};
use crate::ldif::{self, BASE};
use crate::pki::Identity;
use crate::{Pki, Process, sandbox};

/// May do anything, and has no limits.
pub const ADMIN_DN: &str = "cn=admin,dc=example,dc=org";
pub const ADMIN_PASSWORD: &str = "secret";

/// For [`SlapdOptions::global`]: the classes `sudoRole` and `subordinateIdEntry`, which both need a
/// `cn`. Values are plain text where the real schemas are stricter, so that a test can store bad
/// ones.
pub fn sudo_and_subid_schema() -> String {
    const ARC: &str = "1.3.6.1.4.1.32473";
    const TEXT: &str = "EQUALITY caseExactMatch SUBSTR caseExactSubstringsMatch \
                        SYNTAX 1.3.6.1.4.1.1466.115.121.1.15";
    let sudo = "sudoUser sudoHost sudoCommand sudoRunAs sudoRunAsUser sudoRunAsGroup sudoOption \
                sudoNotBefore sudoNotAfter sudoOrder";
    let subids = "subidRangeOwner subUidNumber subUidCount subGidNumber subGidCount";
    let mut schema = String::new();
    let classes = [("sudoRole", sudo), ("subordinateIdEntry", subids)];
    for (number, (class, attributes)) in classes.into_iter().enumerate() {
        for (index, name) in attributes.split(' ').enumerate() {
            let syntax = match name {
                "subidRangeOwner" => "SUP distinguishedName",
                // Only this syntax has the empty value, which means the caller.
                "sudoRunAsUser" => {
                    "EQUALITY caseExactIA5Match SYNTAX 1.3.6.1.4.1.1466.115.121.1.26"
                }
                _ => TEXT,
            };
            schema += &format!("attributetype ( {ARC}.{number}.{index} NAME '{name}' {syntax} )\n");
        }
        let may = attributes.replace(' ', " $ ");
        schema += &format!(
            "objectclass ( {ARC}.{number} NAME '{class}' SUP top STRUCTURAL MUST cn \
             MAY ( description $ {may} ) )\n"
        );
    }
    schema
}

#[derive(Clone, Debug)]
pub struct SlapdOptions {
    /// Plain LDAP, and StartTLS if there is `tls`. Each server in a sandbox needs its own.
    pub port: u16,
    /// Lines of slapd.conf. The default allows 500 entries in one answer, and any number by paging.
    pub limits: String,
    /// Lines of slapd.conf before the database, such as `require authc`, `security tls=1` or more
    /// schema.
    pub global: String,
    /// Lines of slapd.conf at the end of the database, such as `access` rules and overlays.
    pub database: String,
    /// Makes posixGroup auxiliary, as RFC 2307bis does.
    pub bis: bool,
    pub syncprov: bool,
    pub tls: Option<Tls>,
    /// Logs each operation, which [`Slapd::searches`] and [`Slapd::connections`] need. Turn it off
    /// for timing.
    pub logged: bool,
}

impl Default for SlapdOptions {
    fn default() -> Self {
        Self {
            port: 389,
            limits: "sizelimit size.soft=500 size.hard=500 size.prtotal=unlimited".to_owned(),
            global: String::new(),
            database: String::new(),
            bis: false,
            syncprov: false,
            tls: None,
            logged: true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tls {
    /// For `ldaps://`.
    pub port: u16,
    pub identity: Identity,
    /// Signs the certificates of clients.
    pub ca_file: PathBuf,
    pub demand_client_certificate: bool,
}

impl Tls {
    /// Port 636, with a certificate for this host from `pki`.
    #[track_caller]
    pub fn new(pki: &Pki) -> Self {
        Self {
            port: 636,
            identity: pki.localhost(),
            ca_file: pki.ca_file.clone(),
            demand_client_certificate: false,
        }
    }
}

/// slapd on 127.0.0.1. It is also a [`Process`], for `freeze`, `thaw` and `kill`.
#[must_use = "the server is killed when this is dropped"]
pub struct Slapd {
    /// [`Slapd::restart`] applies changes to these.
    pub options: SlapdOptions,
    home: PathBuf,
    process: Process,
}

impl Slapd {
    /// Starts a server on port 389 that holds `ldif` and lets anybody read it.
    #[track_caller]
    pub fn start(ldif: &str) -> Self {
        Self::start_with(ldif, SlapdOptions::default())
    }

    /// Starts a server that holds `ldif`. Entries may break the schema, but then none that was
    /// loaded can be modified.
    #[track_caller]
    pub fn start_with(ldif: &str, options: SlapdOptions) -> Self {
        let home = sandbox::folder(&format!("slapd-{}", options.port));
        load(&home, &options, ldif);
        Self {
            process: launch(&home, &options),
            options,
            home,
        }
    }

    /// Kills the server if it still runs, and starts it again with the same data and the present
    /// `options`.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(&self.home, &self.options);
    }

    /// As [`restart`](Self::restart), with all the data replaced.
    #[track_caller]
    pub fn restart_with(&mut self, ldif: &str) {
        self.kill();
        load(&self.home, &self.options, ldif);
        self.restart();
    }

    pub fn uri(&self) -> String {
        format!("ldap://127.0.0.1:{}", self.options.port)
    }

    #[track_caller]
    pub fn ldaps_uri(&self) -> String {
        format!(
            "ldaps://localhost:{}",
            self.options.tls.as_ref().expect("a server with TLS").port
        )
    }

    /// The `[source]` table for this server, left open so that more keys may follow.
    pub fn source(&self) -> String {
        source(&[&self.uri()])
            + if self.options.bis {
                "schema = \"rfc2307bis\"\n"
            } else {
                ""
            }
    }

    /// Applies LDIF as the administrator. A record without a `changetype` is added.
    #[track_caller]
    pub fn apply(&self, ldif: impl ToString) {
        self.admin("ldapmodify")
            .arg("-a")
            .run_with(ldif.to_string());
    }

    /// Changes one attribute. `operation` is `add`, `delete` or `replace`.
    #[track_caller]
    pub fn modify(&self, dn: &str, operation: &str, attribute: &str, values: &[&str]) {
        self.apply(ldif::change(dn, operation, attribute, values));
    }

    #[track_caller]
    pub fn delete(&self, dns: impl IntoIterator<Item = impl AsRef<str>>) {
        self.admin("ldapdelete").run_with(
            dns.into_iter()
                .map(|dn| format!("{}\n", dn.as_ref()))
                .collect::<String>(),
        );
    }

    /// An OpenLDAP tool, bound as the administrator over a Unix socket.
    pub fn admin(&self, tool: &str) -> Command {
        let mut tool = command(tool);
        tool.args([
            "-x",
            "-H",
            &socket_uri(&self.home),
            "-D",
            ADMIN_DN,
            "-w",
            ADMIN_PASSWORD,
        ]);
        tool
    }

    /// Each search so far, as `base="..." scope=2 deref=0 filter="..."`. Each page is a search.
    #[track_caller]
    pub fn searches(&self) -> Vec<String> {
        let log = self.operations();
        log.lines()
            .filter_map(|line| Some(format!("base={}", line.split_once(" SRCH base=")?.1)))
            .collect()
    }

    /// How many entries all searches so far have returned. Reads of one entry by its DN do not
    /// count, since a client learns by those how far the server has come.
    #[track_caller]
    pub fn entries_sent(&self) -> usize {
        self.entries_sent_to(|_| true)
    }

    /// As [`entries_sent`](Self::entries_sent), without the listings, which ask for no timestamp.
    #[track_caller]
    pub fn whole_entries_sent(&self) -> usize {
        self.entries_sent_to(|asked| {
            asked.contains("entryCSN") || asked.contains("modifyTimestamp")
        })
    }

    /// `counts` is given the attributes that a search has asked for.
    #[track_caller]
    fn entries_sent_to(&self, counts: impl Fn(&str) -> bool) -> usize {
        let log = self.operations();
        let mut is_read = HashMap::new();
        let mut asked: HashMap<&str, String> = HashMap::new();
        let mut count = 0;
        for line in log.lines() {
            let Some((_, line)) = line.split_once(" conn=") else {
                continue;
            };
            if let Some((operation, search)) = line.split_once(" SRCH base=") {
                is_read.insert(operation, search.contains("\" scope=0 "));
            } else if let Some((operation, attributes)) = line.split_once(" SRCH attr=") {
                *asked.entry(operation).or_default() += attributes;
            } else if let Some((operation, result)) = line.split_once(" SEARCH RESULT ")
                && is_read.get(operation) != Some(&true)
                && counts(&asked.remove(operation).unwrap_or_default())
            {
                let field = result
                    .split(' ')
                    .find_map(|field| field.strip_prefix("nentries="));
                count += field.and_then(|number| number.parse().ok()).unwrap_or(0);
            }
        }
        count
    }

    /// How many TCP connections it has accepted so far. Each start makes one; changes by the test
    /// make none.
    #[track_caller]
    pub fn connections(&self) -> usize {
        self.operations().matches(" ACCEPT from IP=").count()
    }

    #[track_caller]
    fn operations(&self) -> String {
        assert!(self.options.logged, "counting needs SlapdOptions::logged");
        self.log()
    }
}

impl Deref for Slapd {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Slapd {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The `[source]` table for these servers, left open so that more keys may follow.
pub fn source(uris: &[&str]) -> String {
    format!("[source]\nkind = \"ldap\"\nservers = {uris:?}\nbase = \"{BASE}\"\n")
}

fn socket_uri(home: &Path) -> String {
    format!(
        "ldapi://{}",
        home.join("socket").to_string_lossy().replace('/', "%2F")
    )
}

#[track_caller]
fn load(home: &Path, options: &SlapdOptions, ldif: &str) {
    let slapadd = || {
        let _ = fs::remove_dir_all(home.join("db"));
        fs::create_dir(home.join("db")).expect("the database folder");
        let mut slapadd = command("slapadd");
        slapadd
            .args(["-q", "-w", "-f"])
            .arg(write_config(home, options));
        slapadd
    };
    let strictly = slapadd().finish_with(ldif);
    if !strictly.succeeded() {
        println!("loading without schema checks: {}", strictly.text());
        slapadd().arg("-s").run_with(ldif);
    }
}

#[track_caller]
fn launch(home: &Path, options: &SlapdOptions) -> Process {
    let mut uris = format!("ldap://127.0.0.1:{} {}", options.port, socket_uri(home));
    if let Some(tls) = &options.tls {
        uris += &format!(" ldaps://127.0.0.1:{}", tls.port);
    }
    let mut slapd = command("slapd");
    slapd.args([
        "-d",
        if options.logged { "stats" } else { "none" },
        "-h",
        &uris,
        "-f",
    ]);
    let mut process = Process::spawn(
        &format!("slapd-{}", options.port),
        slapd.arg(write_config(home, options)),
    );
    process.until_ready(|| TcpStream::connect(("127.0.0.1", options.port)).is_ok());
    // Any answer will do, a refusal too: it shows that the server has come as far as serving.
    process.until_ready(|| {
        command("ldapwhoami")
            .args(["-x", "-H", &socket_uri(home)])
            .finish()
            .code()
            != 255
    });
    process
}

#[track_caller]
fn write_config(home: &Path, options: &SlapdOptions) -> PathBuf {
    let mut schema = fs::read_to_string("/etc/ldap/schema/nis.schema")
        .expect("slapd's schema: run scripts/setup");
    if options.bis {
        let (before, after) = schema
            .split_once("NAME 'posixGroup'")
            .expect("posixGroup is in the schema");
        schema = format!(
            "{before}NAME 'posixGroup'{}",
            after.replacen("STRUCTURAL", "AUXILIARY", 1)
        );
    }
    write(home.join("nis.schema"), schema);
    let tls = options.tls.as_ref().map_or(String::new(), |tls| {
        format!(
            "TLSCACertificateFile {}\nTLSCertificateFile {}\nTLSCertificateKeyFile {}\nTLSVerifyClient {}",
            tls.ca_file.display(),
            tls.identity.cert_file.display(),
            tls.identity.key_file.display(),
            if tls.demand_client_certificate { "demand" } else { "never" },
        )
    });
    let syncprov = if options.syncprov {
        "overlay syncprov\nsyncprov-sessionlog 1000"
    } else {
        ""
    };
    let (
        SlapdOptions {
            limits,
            global,
            database,
            ..
        },
        folder,
    ) = (options, home.display());
    let config = format!(
        "include /etc/ldap/schema/core.schema\n\
         include /etc/ldap/schema/cosine.schema\n\
         include /etc/ldap/schema/inetorgperson.schema\n\
         include {folder}/nis.schema\n\
         modulepath /usr/lib/ldap\n\
         moduleload back_mdb\n\
         moduleload syncprov\n\
         loglevel 0\n\
         {tls}\n{limits}\n{global}\n\
         database mdb\n\
         maxsize 8000000000\n\
         dbnosync\n\
         suffix {BASE}\n\
         rootdn {ADMIN_DN}\n\
         rootpw {ADMIN_PASSWORD}\n\
         directory {folder}/db\n\
         index objectClass,uid,cn,uidNumber,gidNumber,memberUid,member,entryCSN,entryUUID,modifyTimestamp eq\n\
         {database}\n{syncprov}\n"
    );
    let path = home.join("slapd.conf");
    write(&path, config);
    path
}
