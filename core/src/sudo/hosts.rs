//! Decides whether a rule is for this host, as far as its names tell. The rest is left to sudo.

use std::net::IpAddr;

use super::rule::{Class, HOST_GROUPS, HOSTS, IPA_HOSTS, Rule, split_negation};
use super::{Context, syntax};
use crate::access::Effect;

/// Whether one value of a host list has this host.
enum Match {
    Yes,
    No,
    /// Only sudo can tell, by this text.
    Open(String),
}

pub(super) fn is_pattern(value: &str) -> bool {
    value.contains(['*', '?', '[', ']', '\\'])
}

impl Context<'_> {
    /// The host list of the rule's grants or of its denials. `None` if they are for other hosts.
    pub(super) fn hosts(&self, rule: &Rule, effect: Effect) -> Option<String> {
        let mut has_host = self.is_among_ipa_hosts(rule, effect);
        let (mut listed, mut excepted) = (Vec::new(), Vec::new());
        for value in rule.values(HOSTS) {
            match split_negation(value) {
                // By default, sssd does not fetch a rule for the sake of a pattern.
                (false, value) if effect == Effect::Allow && is_pattern(value) => {}
                (false, value) if effect == Effect::Allow && self.is_in_other_case(value) => {}
                (false, value) => match self.has_host(rule, value, effect) {
                    Match::Yes => has_host = true,
                    Match::No => {}
                    Match::Open(text) => listed.push(text),
                },
                (true, value) => match self.has_host(rule, value, super::opposite(effect)) {
                    Match::Yes => return None,
                    Match::No => {}
                    Match::Open(text) => excepted.push(format!("!{text}")),
                },
            }
        }
        if has_host {
            listed = vec!["ALL".into()];
        }
        (!listed.is_empty()).then(|| [listed, excepted].concat().join(", "))
    }

    /// Whether the value is a name of this host only if case is ignored. sudo does ignore it, but
    /// sssd has the server find the host's rules, and there `sudoHost` matches letter for letter.
    fn is_in_other_case(&self, value: &str) -> bool {
        let is_own = |own: &String| own == value || short(own) == value;
        self.is_called(value, Effect::Allow) && !self.node.host.names.iter().any(is_own)
    }

    fn is_among_ipa_hosts(&self, rule: &Rule, effect: Effect) -> bool {
        let group = |name| self.group(Class::HostGroup, rule, name);
        let groups = rule.values(HOST_GROUPS).filter_map(group);
        let mut names = groups.chain([rule]).flat_map(|it| it.values(IPA_HOSTS));
        let own_names = self.node.host.names_in_freeipa();
        let is_own = |name: &str| own_names.iter().any(|own| own.eq_ignore_ascii_case(name));
        names.any(|name| is_own(name) || (effect == Effect::Deny && self.is_called(name, effect)))
    }

    /// What is in doubt has the host where that refuses, and lacks it where that grants.
    fn has_host(&self, rule: &Rule, value: &str, effect: Effect) -> Match {
        let decided = |has_host| if has_host { Match::Yes } else { Match::No };
        let open = |text: Option<String>| text.map_or(decided(effect == Effect::Deny), Match::Open);
        if let Some(name) = value.strip_prefix('+') {
            if effect == Effect::Allow && !self.may_grant_by_netgroup(rule, name) {
                return Match::No;
            }
            let Some(mut triples) = self.triples(rule, name) else {
                return open(syntax::name("+", name));
            };
            return decided(
                triples.any(|(host, _)| host.is_empty() || self.is_called(host, effect)),
            );
        }
        if is_pattern(value) {
            return open(syntax::name("", value));
        }
        let (address, mask) = match value.split_once('/') {
            Some((address, mask)) => (address, Some(mask)),
            None => (value, None),
        };
        match address.parse() {
            Ok(address) => open(network(address, mask)),
            Err(_) => decided(value == "ALL" || self.is_called(value, effect)),
        }
    }

    /// A name without a dot means the host in any domain. A host that knows no domain of its own
    /// must not escape a refusal that gives one.
    fn is_called(&self, name: &str, effect: Effect) -> bool {
        let names = &self.node.host.names;
        let lacks_domain = !names
            .iter()
            .any(|own| own.contains('.') && short(own) != "localhost");
        let name = match lacks_domain && effect == Effect::Deny {
            true => short(name),
            false => name,
        };
        let is_own =
            |own: &String| own.eq_ignore_ascii_case(name) || short(own).eq_ignore_ascii_case(name);
        // /etc/hosts often lists the host's own name after localhost.
        names.iter().any(is_own) && (effect == Effect::Deny || short(name) != "localhost")
    }
}

/// A host's name without its domain.
fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// An address with its mask, which is a number of bits or another address.
fn network(address: IpAddr, mask: Option<&str>) -> Option<String> {
    // sudoers does not read every short form of IPv6.
    let written = |address| match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|it| format!("{it:x}")).join(":"),
    };
    let Some(mask) = mask else {
        return Some(written(address));
    };
    let most_bits = if address.is_ipv4() { 32 } else { 128 };
    let mask = match (mask.parse::<u8>(), mask.parse::<IpAddr>()) {
        (Ok(bits), _) if bits <= most_bits => bits.to_string(),
        (_, Ok(mask)) if mask.is_ipv4() == address.is_ipv4() => written(mask),
        _ => return None,
    };
    Some(format!("{}/{mask}", written(address)))
}
