//! A random configuration of sssd or nslcd.

use fastrand::Rng;

use super::directory::{Directory, Schema, one_in, pick};
use crate::old_tool::Tool;

const FILTERS: [&str; 4] = [
    "(employeeType=cluster)",
    "(!(employeeType=guest))",
    "(|(uid=*1*)(uidNumber>=5020))",
    "(&(objectClass=posixAccount)(|(host=labnode)(!(host=*))))",
];

/// Tests for `pam_authz_search`, each with whether it stays with pam_ldap.
const SEARCHES: [(&str, bool); 6] = [
    (r"(|(host=$hostname)(host=$fqdn)(host=\\*))", false),
    (
        r"(|(host=$hostname)(host=$fqdn)(host=\\*))(!(host=!$hostname))(!(host=!$fqdn))",
        false,
    ),
    ("(host=$hostname)", false),
    (
        r"(|(authorizedService=$service)(authorizedService=\\*))(!(authorizedService=!$service))",
        false,
    ),
    (
        r"(|(authorizedService=$service)(authorizedService=\\*))",
        true,
    ),
    (
        "(|(authorizedService=$service)(!(authorizedService=*)))",
        true,
    ),
];

#[derive(Default)]
pub struct List {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

#[derive(Default)]
pub struct Rules {
    /// The lines that end the old tool's file.
    pub text: String,
    /// Whether one of them may stay with the old module.
    pub stays: bool,
    pub is_nslcd: bool,
    pub allow: List,
    pub deny: List,
    pub nesting: usize,
    /// The values of `auto_private_groups` and `filter_users`.
    pub private_groups: &'static str,
    pub hidden_user: String,
    pub ppolicy: bool,
    /// The attribute that sssd looks for this host in, if it does.
    pub host_attribute: Option<&'static str>,
}

impl Rules {
    pub fn random(tool: Tool, directory: &Directory, random: &mut Rng) -> Self {
        let mut rules = Self::default();
        if tool == Tool::Nslcd {
            rules.nslcd(random);
            return rules;
        }
        rules.accounts(directory, random);
        match random.u8(..12) {
            0 => {}
            1..7 => rules.lists(directory, random),
            _ => rules.order(directory.schema, random),
        }
        rules
    }

    fn set(&mut self, option: &str, value: &str) {
        let separator = if self.is_nslcd { " " } else { " = " };
        if !value.is_empty() {
            self.text += &format!("{option}{separator}{value}\n");
        }
    }

    /// Sets an option to one of `values`. An empty one leaves it out.
    fn choose<'a>(&mut self, option: &str, values: &[&'a str], random: &mut Rng) -> &'a str {
        let value = pick(random, values);
        self.set(option, value);
        value
    }

    fn nslcd(&mut self, random: &mut Rng) {
        self.is_nslcd = true;
        self.choose("ignorecase", &["", "yes"], random);
        self.choose("nss_nested_groups", &["", "yes"], random);
        self.choose("nss_min_uid", &["", "", "5003"], random);
        self.choose("map passwd gidNumber", &["", "", "\"7001\""], random);
        self.choose("filter passwd", &["", "", "(uidNumber<=5036)"], random);
        for _ in 0..random.u8(..3) {
            let (tests, stays) = match random.u8(..4) {
                0 => (pick(random, &FILTERS), false),
                1 => pick(random, &SEARCHES),
                _ => pick(random, &SEARCHES[..4]),
            };
            self.stays |= stays;
            let search = format!("(&(objectClass=posixAccount)(uid=$username){tests})");
            self.set("pam_authz_search", &search);
        }
    }

    fn accounts(&mut self, directory: &Directory, random: &mut Rng) {
        match directory.schema {
            Schema::Rfc2307 => {}
            Schema::Rfc2307bis => self.set("ldap_schema", "rfc2307bis"),
            Schema::Ad => self.set("ldap_schema", "ad"),
        }
        if directory.schema != Schema::Ad {
            self.choose("ldap_group_object_class", &["", "groupOfNames"], random);
        }
        let level = self.choose("ldap_group_nesting_level", &["", "0", "1", "10"], random);
        self.nesting = level.parse().unwrap_or(2);
        self.choose("case_sensitive", &["", "", "false", "preserving"], random);
        let private = ["", "", "true", "hybrid"];
        self.private_groups = self.choose("auto_private_groups", &private, random);
        self.choose("override_gid", &["", "", "7001"], random);
        self.choose("ignore_group_members", &["", "", "true"], random);
        self.choose("min_id", &["", "", "", "5003"], random);
        self.choose("max_id", &["", "", "", "7008"], random);
        let [user, group] = [&directory.people[9].names, &directory.teams[2].names];
        let hidden = self.choose("filter_users", &["", "", &user.own], random);
        self.hidden_user = hidden.into();
        self.choose("filter_groups", &["", "", &group.own], random);
    }

    fn lists(&mut self, directory: &Directory, random: &mut Rng) {
        self.set("access_provider", "simple");
        let mut list = |kind, most_groups| {
            let mut list = List::default();
            for _ in 0..random.u8(..3) {
                let person = random.choice(&directory.people).unwrap();
                list.users.push(person.any_spelling(random));
            }
            for _ in 0..most_groups - random.u8(..2) {
                let team = random.choice(&directory.teams).unwrap();
                list.groups.push(team.names.any_spelling(random));
            }
            // This is a group's name only with private groups.
            if one_in(random, 3) {
                let person = random.choice(&directory.people).unwrap();
                list.groups.push(person.names.own.clone());
            }
            self.set(&format!("simple_{kind}_users"), &list.users.join(", "));
            self.set(&format!("simple_{kind}_groups"), &list.groups.join(", "));
            list
        };
        (self.allow, self.deny) = (list("allow", 4), list("deny", 1));
    }

    fn order(&mut self, schema: Schema, random: &mut Rng) {
        self.set("access_provider", "ldap");
        let lock = pick(random, &["lockout", "ppolicy", "ppolicy"]);
        let mut order = vec!["filter", "expire", "host", "authorized_service", lock];
        random.shuffle(&mut order);
        order.truncate(random.usize(1..=3));
        self.ppolicy = order.contains(&"ppolicy");
        let policy = self.choose("ldap_pwd_policy", &["", "", "shadow"], random);
        if one_in(random, 5) {
            let rules = ["pwd_expire_policy_warn", "pwd_expire_policy_reject"];
            order.push(pick(random, &rules));
            self.stays = policy == "shadow";
        }
        self.set("ldap_access_order", &order.join(", "));
        self.choose("ldap_access_filter", &FILTERS, random);
        // Active Directory's schema has no usual attributes for the host and the service.
        let (policies, [host, service]) = match schema {
            Schema::Ad => (["ad", "shadow", "ipa"], ["host", "authorizedService"]),
            _ => (["shadow", "shadow", "389ds"], ["", ""]),
        };
        self.choose("ldap_account_expire_policy", &policies, random);
        let host = self.choose("ldap_user_authorized_host", &[host, "l"], random);
        if order.contains(&"host") {
            self.host_attribute = Some(if host.is_empty() { "host" } else { host });
        }
        let services = [service, "description"];
        self.choose("ldap_user_authorized_service", &services, random);
    }
}
