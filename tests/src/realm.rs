//! MIT's KDC, as FreeIPA has it, with keys for this node and for an LDAP server.

use std::fs;
use std::net::TcpStream;

use crate::command::{CommandExt, command, sh, write};
use crate::{Process, SlapdOptions, sandbox};

pub const KEYTAB: &str = "/etc/krb5.keytab";
pub const NODE: &str = "host/labnode.example.org";
pub const SERVER: &str = "ldap.example.org";
/// Another name of the server, which has no principal.
pub const ALIAS: &str = "directory.example.org";

/// It is the default keytab, so that a server finds it with no setting.
pub(crate) const SERVER_KEYTAB: &str = "/etc/ldap.keytab";

pub struct Realm {
    pub kdc: Process,
}

impl Realm {
    pub fn start() -> Self {
        let home = sandbox::folder("kdc");
        let home = home.display();
        write(
            "/etc/hosts",
            format!(
                "127.0.0.1 {SERVER} {ALIAS} localhost {}\n",
                sandbox::HOSTNAME
            ),
        );
        write("/etc/krb5kdc/kdc.conf", "");
        write(
            "/etc/krb5.conf",
            format!(
                "[libdefaults]\ndefault_realm = EXAMPLE.ORG\ndefault_keytab_name = {SERVER_KEYTAB}\n\
                 [realms]\nEXAMPLE.ORG = {{\nkdc = 127.0.0.1\nmaster_kdc = 127.0.0.1\n\
                 database_name = {home}/principals\nkey_stash_file = {home}/stash\n}}\n\
                 [logging]\nkdc = STDERR\n"
            ),
        );
        sh("kdb5_util create -s -P secret");
        admin(&format!(
            "addprinc -randkey +requires_preauth {NODE}\nktadd -k {KEYTAB} {NODE}\n\
             addprinc -randkey ldap/{SERVER}\nktadd -k {SERVER_KEYTAB} ldap/{SERVER}"
        ));
        let mut kdc = Process::spawn("kdc", command("krb5kdc").arg("-n"));
        kdc.until_ready(|| TcpStream::connect("127.0.0.1:88").is_ok());
        Self { kdc }
    }

    /// Gives the node a new key, and a keytab with only that.
    pub fn rotate_key(&self) {
        admin(&format!("ktadd -k {KEYTAB}.new {NODE}"));
        fs::rename(format!("{KEYTAB}.new"), KEYTAB).unwrap();
    }

    /// Gives the server a new key, and a keytab with only that.
    pub fn rotate_server_key(&self) {
        fs::remove_file(SERVER_KEYTAB).unwrap();
        admin(&format!("ktadd -k {SERVER_KEYTAB} ldap/{SERVER}"));
    }

    pub fn limit_tickets_to(&self, seconds: u32) {
        admin(&format!("modprinc -maxlife {seconds}sec {NODE}"));
    }

    /// How many tickets to the LDAP server have been issued.
    pub fn tickets_issued(&self) -> usize {
        let is_issue = |line: &&str| line.contains("ISSUE") && line.contains("for ldap/");
        self.kdc.log().lines().filter(is_issue).count()
    }
}

fn admin(commands: &str) {
    command("kadmin.local").run_with(format!("{commands}\n"));
}

/// Settings of a slapd that answers only those who have bound, and only with encryption.
pub fn closed_slapd() -> SlapdOptions {
    SlapdOptions {
        global: format!("sasl-host {SERVER}"),
        database: "require authc\nsecurity ssf=56".to_owned(),
        ..SlapdOptions::default()
    }
}

/// The `[source]` table for a Kerberos bind to `url`, with the base left to the server.
pub fn source(url: &str) -> String {
    format!("[source]\nkind = \"ldap\"\nservers = [{url:?}]\nkeytab = {KEYTAB:?}\n")
}
