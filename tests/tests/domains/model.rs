//! Two random domains whose names and ids clash, and which of their accounts must be served.

use fastrand::Rng;
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::slapd::{ADMIN_DN, ADMIN_PASSWORD};

const USERS: u32 = 12;
const GROUPS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    User,
    Group,
}

#[derive(Debug)]
pub struct Account {
    pub kind: Kind,
    pub name: String,
    pub id: u32,
    /// A group's `memberUid` values.
    pub members: Vec<String>,
    /// What `sss_override` gives it.
    pub new_name: Option<String>,
    pub new_id: Option<u32>,
}

impl Account {
    pub fn served_as(&self) -> (&str, u32) {
        let name = self.new_name.as_ref().unwrap_or(&self.name);
        (name, self.new_id.unwrap_or(self.id))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.new_name.iter().chain([&self.name])
    }
}

pub struct Domain {
    pub name: &'static str,
    pub accounts: Vec<Account>,
    pub ldif: String,
    /// The lines for `sss_override user-import` and for `group-import`.
    pub overrides: [String; 2],
    /// sssd would keep deciding for a list of groups beside an override of a gid.
    overrides_gids: bool,
    rule: String,
}

impl Domain {
    /// `place` is 0 or 1. `rule` picks one of the kinds of access rule.
    fn random(place: u32, rule: u32, random: &mut Rng) -> Self {
        let name = ["one", "two"][place as usize];
        let mut domain = Self {
            name,
            accounts: Vec::new(),
            ldif: ldif::unit(name).to_string(),
            overrides: Default::default(),
            overrides_gids: rule % 3 == 2,
            rule: String::new(),
        };
        for (kind, count) in [(Kind::Group, GROUPS), (Kind::User, USERS)] {
            for number in 0..count {
                if number == place || random.u8(..10) < 6 {
                    domain.add(kind, number, place, random);
                }
            }
        }
        let mut some = |kind| {
            let names = domain.accounts.iter().filter(|it| it.kind == kind);
            let names = random.choose_multiple(names.map(|it| &*it.name), 2);
            names.join(", ")
        };
        let (users, groups) = (some(Kind::User), some(Kind::Group));
        let lists = |effect| {
            format!("simple\nsimple_{effect}_users = {users}\nsimple_{effect}_groups = {groups}")
        };
        domain.rule = match rule % 3 {
            0 => lists("allow"),
            1 => lists("deny"),
            _ => "ldap\nldap_access_filter = (employeeType=hpc)".into(),
        };
        domain
    }

    fn add(&mut self, kind: Kind, number: u32, place: u32, random: &mut Rng) {
        let (letter, count, first_id) = match kind {
            Kind::User => ('u', USERS, 5000),
            Kind::Group => ('g', GROUPS, 7000),
        };
        // Some ids of the second domain are those that the first gives to this name or the next.
        let mut id = first_id + 100 * place + number;
        let clashing = first_id + (number + random.u32(..2)) % count;
        if place == 1 && random.u8(..4) == 0 && self.accounts.iter().all(|it| it.id != clashing) {
            id = clashing;
        }
        let members = (0..USERS).filter(|_| kind == Kind::Group && random.u8(..4) == 0);
        let members = members.map(|number| format!("u{number}")).collect();
        let account = Account {
            members,
            kind,
            name: format!("{letter}{number}"),
            id,
            new_name: (random.u8(..6) == 0).then(|| format!("{}-{letter}{number}", self.name)),
            new_id: (random.u8(..6) == 0 && (kind == Kind::User || self.overrides_gids))
                .then_some(first_id + 500 + 100 * place + number),
        };
        self.ldif += &self.entry(&account, random).to_string();

        let new_name = account.new_name.clone().unwrap_or_default();
        let new_id = account.new_id.map(|id| id.to_string()).unwrap_or_default();
        let mut fields = vec![&*new_name, &new_id];
        if kind == Kind::User {
            let gid = if self.overrides_gids { "7999" } else { "" };
            for value in [gid, "A \"B\" \\ [c]", "/scratch/x", "/bin/dash", ""] {
                fields.push(if random.u8(..6) == 0 { value } else { "" });
            }
        }
        if fields.iter().any(|field| !field.is_empty()) {
            let line = format!("{}@{}:{}\n", account.name, self.name, fields.join(":"));
            self.overrides[kind as usize] += &line;
        }
        self.accounts.push(account);
    }

    fn entry(&self, account: &Account, random: &mut Rng) -> Entry {
        let (name, id) = (&account.name, account.id.to_string());
        let entry = Entry::new(format!("cn={name},ou={},{BASE}", self.name)).with("cn", name);
        if account.kind == Kind::Group {
            return entry
                .with("objectClass", "posixGroup")
                .with("gidNumber", id)
                .with_all("memberUid", &account.members);
        }
        let groups = Vec::from_iter(self.accounts.iter().filter(|it| it.kind == Kind::Group));
        entry
            .with_all("objectClass", ["inetOrgPerson", "posixAccount"])
            .with("uid", name)
            .with("sn", "x")
            .with("uidNumber", id)
            .with(
                "gidNumber",
                groups[random.usize(..groups.len())].id.to_string(),
            )
            .with("gecos", format!("{name} of {}", self.name))
            .with("homeDirectory", format!("/{}/{name}", self.name))
            .with("loginShell", "/bin/sh")
            .with("employeeType", if random.bool() { "hpc" } else { "other" })
    }
}

/// In sssd's order.
pub struct Domains(pub [Domain; 2]);

impl Domains {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let rule = (seed % 3) as u32;
        let first = Domain::random(0, rule, random);
        Self([first, Domain::random(1, rule + random.u32(1..3), random)])
    }

    pub fn ldif(&self) -> String {
        ldif::skeleton() + &self.0[0].ldif + &self.0[1].ldif
    }

    /// The sections are in the other order than the domains.
    pub fn sssd_config(&self, uri: &str) -> String {
        let mut text =
            "[sssd]\nservices = nss, pam\ndomains = one, two\n[nss]\nmemcache_timeout = 0\n"
                .to_owned();
        for Domain { name, rule, .. } in self.0.iter().rev() {
            text += &format!(
                "[domain/{name}]\nid_provider = ldap\nldap_uri = {uri}\nldap_id_use_start_tls = false\n\
                 ldap_search_base = ou={name},{BASE}\nldap_default_bind_dn = {ADMIN_DN}\n\
                 ldap_default_authtok = {ADMIN_PASSWORD}\naccess_provider = {rule}\n"
            );
        }
        text
    }

    /// Each account of a kind, after the place of its domain.
    pub fn accounts(&self, kind: Kind) -> impl Iterator<Item = (usize, &Account)> {
        let of_place = |place: usize| self.0[place].accounts.iter().map(move |it| (place, it));
        (0..2)
            .flat_map(of_place)
            .filter(move |(_, it)| it.kind == kind)
    }

    /// An account of the second domain is served unless the first has its name or its id.
    pub fn is_served(&self, place: usize, account: &Account) -> bool {
        let (name, id) = account.served_as();
        let mut earlier = self.accounts(account.kind).filter(|(own, _)| *own < place);
        !earlier.any(|(_, it)| it.names().any(|own| own == name) || it.served_as().1 == id)
    }
}
