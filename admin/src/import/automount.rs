//! Where the automount maps are, by sssd's settings or by those of autofs itself.

use super::{Host, NewConfig, Note, ldap};

/// What autofs knows of an LDAP directory that it reads itself.
#[derive(Debug, Default)]
pub struct Autofs {
    /// The settings `ldap_uri` and `search_base`.
    pub servers: Vec<String>,
    pub bases: Vec<String>,
    /// The settings `entry_object_class`, `entry_attribute` and `value_attribute`.
    pub class: Option<String>,
    pub key: Option<String>,
    pub value: Option<String>,
    /// Each map that its settings or this node's map files name by a DN, as in
    /// `ldap://server/ou=auto.home,o=x`.
    pub addresses: Vec<String>,
}

/// The search for the lines of automount maps. What is empty or absent is left to our defaults.
#[derive(Clone, Debug, Default)]
pub(super) struct Maps {
    /// Whether this host mounts from the directory now.
    pub(super) are_in_use: bool,
    pub(super) bases: Vec<String>,
    pub(super) is_one_level: bool,
    pub(super) filter: Option<String>,
    pub(super) key: Option<String>,
    pub(super) value: Option<String>,
    /// Each option that cannot be carried over, with the effect.
    pub(super) losses: Vec<(String, String)>,
}

impl Maps {
    /// The maps that autofs reads from LDAP itself. `new` has the servers and the base of accounts.
    pub(super) fn of_autofs(host: &Host, new: &NewConfig) -> Self {
        let autofs = &host.autofs;
        let mut maps = Self {
            are_in_use: host.asks("automount", "ldap") || !autofs.addresses.is_empty(),
            bases: autofs.bases.clone(),
            filter: autofs.class.as_deref().map(ldap::of_class),
            key: autofs.key.clone(),
            value: autofs.value.clone(),
            ..Self::default()
        };
        if maps.bases.is_empty() {
            let usual = new.text("source.base").map(String::from);
            maps.bases.extend(host.libldap("BASE").or(usual));
        }
        let mut servers = Vec::from_iter(autofs.servers.iter().map(|url| host_in(url)));
        for (server, dn) in autofs.addresses.iter().filter_map(|it| split_address(it)) {
            servers.push(host_in(server));
            // The maps that a master map names are beside it as a rule.
            let folder = dn.split_once(',').map_or(dn, |(_, parent)| parent.trim());
            if !maps.bases.iter().any(|base| ldap::is_within(folder, base)) {
                maps.bases.push(folder.to_owned());
            }
        }

        let ours = Vec::from_iter(new.list("source.servers").into_iter().map(host_in));
        servers.retain(|server| !server.is_empty());
        if let Some(first) = servers.first()
            && !servers.iter().any(|server| ours.contains(server))
        {
            let effect = format!(
                "autofs asks {first}, and nsswarm looks for the maps on the servers under [source]"
            );
            maps.losses.push(("autofs's server".into(), effect));
        }
        maps
    }
}

/// The server, which may be empty, and the DN in `[ldap:][//server/|server:]DN`.
fn split_address(address: &str) -> Option<(&str, &str)> {
    let (before, _) = address.split_once('=')?;
    let start = before.rfind([':', '/', ' ']).map_or(0, |index| index + 1);
    Some((&address[..start], &address[start..]))
}

/// The host's name in a URL or in the start of a map's address.
fn host_in(address: &str) -> String {
    let address = address.to_ascii_lowercase();
    let without_type = ["ldaps:", "ldap:"].map(|kind| address.strip_prefix(kind));
    let rest = without_type.into_iter().flatten().next();
    let rest = rest.unwrap_or(&address);
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let host = rest.split([':', '/', ' ']).next();
    host.unwrap_or_default().to_owned()
}

impl NewConfig {
    /// Turns the automount maps on, or says how to if this host uses some.
    pub(super) fn choose_automount(&mut self, is_wanted: bool) {
        let maps = std::mem::take(&mut self.maps);
        if !is_wanted {
            if maps.are_in_use {
                let choice = "`nsswarm init --automount` takes them over, \
                    and trusts the directory with what root mounts";
                self.note(Note::Stays, "automount maps", choice);
            }
            return;
        }
        if maps.bases != self.bases("automount") {
            self.set_list("source.automount.bases", maps.bases);
        }
        if maps.is_one_level {
            self.set("source.automount.scope", "onelevel");
        }
        self.set_some("source.automount.filter", maps.filter);
        self.set_some("source.automount.attributes.key", maps.key);
        self.set_some("source.automount.attributes.value", maps.value);
        self.set("automount.directory", "/var/lib/nsswarm/automount");
        for (option, effect) in maps.losses {
            self.note(Note::Lost, option, effect);
        }
        self.note_unusable_value();
    }
}
