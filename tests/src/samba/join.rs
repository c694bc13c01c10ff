//! The sandbox as a member of the domain: a computer account, its keytab, and the records in DNS.

use std::fs;

use super::{BASE, Dns, Samba, config_file};
use crate::command::{CommandExt, command, write};
use crate::ldif::Entry;
use crate::sandbox;

pub const DOMAIN: &str = "ad.example.org";
pub const CONTROLLER: &str = "dc.ad.example.org";
pub const KEYTAB: &str = "/etc/krb5.keytab";

/// This names no KDC, so clients must find one.
pub const KRB5_CONF: &str = "[libdefaults]\ndefault_realm = AD.EXAMPLE.ORG\nrdns = false\n";

/// What `realm join` writes, less the services for logging in.
pub const SSSD_CONF: &str = "[sssd]\ndomains = ad.example.org\nconfig_file_version = 2\nservices = nss\n\n\
    [domain/ad.example.org]\ndefault_shell = /bin/bash\nkrb5_store_password_if_offline = True\n\
    cache_credentials = True\nkrb5_realm = AD.EXAMPLE.ORG\nrealmd_tags = manages-system joined-with-adcli\n\
    id_provider = ad\nfallback_homedir = /home/%u@%d\nad_domain = ad.example.org\n\
    use_fully_qualified_names = True\nldap_id_mapping = True\naccess_provider = ad\n";

impl Samba {
    /// Starts a new domain whose controller is a KDC too, and joins the sandbox to it. Only DNS
    /// knows the controller.
    #[track_caller]
    pub fn start_joined(ldif: &str) -> (Self, Dns) {
        let computer = Entry::new(computer_dn())
            .with("objectClass", "computer")
            .with("sAMAccountName", computer_name())
            .with("servicePrincipalName", host_principal())
            // A member of the domain.
            .with("userAccountControl", "4096")
            .with("unicodePwd", super::encode_password("Machine-secret-1"));
        let samba = Self::start_serving("ldap cldap kdc", &format!("{computer}{ldif}"));
        // A service that does not run here would add this.
        let controller = format!("CN=DC,OU=Domain Controllers,{BASE}");
        samba.modify(
            &controller,
            "add",
            "servicePrincipalName",
            &[&format!("ldap/{CONTROLLER}")],
        );
        write("/etc/krb5.conf", KRB5_CONF);
        export_keytab();

        let dns = Dns::start();
        dns.add_address(CONTROLLER, "127.0.0.1");
        for (service, port) in [
            ("_ldap._tcp", 389),
            ("_gc._tcp", 3268),
            ("_kerberos._udp", 88),
            ("_kerberos._tcp", 88),
        ] {
            dns.add_service(&format!("{service}.{DOMAIN}"), 0, CONTROLLER, port);
        }
        (samba, dns)
    }

    /// Changes the computer's password and replaces its keytab, as happens on a joined node every
    /// 30 days.
    #[track_caller]
    pub fn rotate_key(&self, password: &str) {
        let encoded =
            Entry::new(computer_dn()).with("unicodePwd", super::encode_password(password));
        let change =
            encoded
                .to_string()
                .replacen('\n', "\nchangetype: modify\nreplace: unicodePwd\n", 1);
        super::database("ldbmodify").run_with(change);
        export_keytab();
    }
}

fn computer_name() -> String {
    format!("{}$", sandbox::HOSTNAME.to_uppercase())
}

fn computer_dn() -> String {
    format!("CN={},CN=Computers,{BASE}", sandbox::HOSTNAME)
}

fn host_principal() -> String {
    format!("host/{}.{DOMAIN}", sandbox::HOSTNAME)
}

/// The keytab begins with a principal that gets no tickets, as a real one may.
#[track_caller]
fn export_keytab() {
    let new = format!("{KEYTAB}.new");
    for principal in [host_principal(), computer_name()] {
        let mut tool = command("samba-tool");
        tool.args(["domain", "exportkeytab", &new, "--principal", &principal]);
        tool.arg("--configfile").arg(config_file()).run();
    }
    fs::rename(new, KEYTAB).expect("replacing the keytab");
}
