//! FreeIPA's entries and their DNs. Each takes any further attribute by [`Entry::with`], such as
//! `member` with a DN. Names go into DNs as they are, so give an odd name by `replacing`.

use super::DOMAIN;
use crate::ldif::{BASE, Entry};

/// The primary gid of each [`user`]. No group has it unless the test makes one.
pub const GID: u32 = 6000;

pub fn user_dn(name: &str) -> String {
    format!("uid={name},cn=users,cn=accounts,{BASE}")
}

pub fn group_dn(name: &str) -> String {
    format!("cn={name},cn=groups,cn=accounts,{BASE}")
}

pub fn host_dn(fqdn: &str) -> String {
    format!("fqdn={fqdn},cn=computers,cn=accounts,{BASE}")
}

pub fn host_group_dn(name: &str) -> String {
    format!("cn={name},cn=hostgroups,cn=accounts,{BASE}")
}

pub fn netgroup_dn(name: &str) -> String {
    format!("ipaUniqueID=n-{name},cn=ng,cn=alt,{BASE}")
}

pub fn service_dn(name: &str) -> String {
    format!("cn={name},cn=hbacservices,cn=hbac,{BASE}")
}

pub fn service_group_dn(name: &str) -> String {
    format!("cn={name},cn=hbacservicegroups,cn=hbac,{BASE}")
}

pub fn hbac_rule_dn(name: &str) -> String {
    format!("ipaUniqueID=r-{name},cn=hbac,{BASE}")
}

pub fn sudo_rule_dn(name: &str) -> String {
    format!("ipaUniqueID=sr-{name},cn=sudorules,cn=sudo,{BASE}")
}

pub fn sudo_command_dn(name: &str) -> String {
    format!("ipaUniqueID=sc-{name},cn=sudocmds,cn=sudo,{BASE}")
}

pub fn sudo_command_group_dn(name: &str) -> String {
    format!("cn={name},cn=sudocmdgroups,cn=sudo,{BASE}")
}

pub fn subids_dn(owner: &str) -> String {
    format!("ipaUniqueID=i-{owner},cn=subids,cn=accounts,{BASE}")
}

pub fn view_dn(name: &str) -> String {
    format!("cn={name},cn=views,cn=accounts,{BASE}")
}

/// An entry of these classes that has the value of its RDN, and takes any attribute.
pub fn entry(dn: &str, classes: &[&str]) -> Entry {
    let rdn = dn.split(',').next().unwrap_or_default();
    let (attribute, value) = rdn.split_once('=').expect("a DN");
    Entry::new(dn)
        .with_all("objectClass", ["top", "extensibleObject"])
        .with_all("objectClass", classes)
        .with(attribute, value)
}

/// Its passwd line is `NAME:*:UID:6000:NAME:/home/NAME:/bin/sh` in sssd.
pub fn user(name: &str, uid: u32) -> Entry {
    entry(&user_dn(name), &["posixAccount"])
        .with("cn", name)
        .with("gecos", name)
        .with("uidNumber", uid.to_string())
        .with("gidNumber", GID.to_string())
        .with("homeDirectory", format!("/home/{name}"))
        .with("loginShell", "/bin/sh")
        .with("ipaUniqueID", format!("u-{name}"))
}

/// Its `member` values are users and groups.
pub fn group(name: &str, gid: Option<u32>) -> Entry {
    let group = entry(&group_dn(name), &["groupOfNames", "ipaUserGroup"])
        .with("ipaUniqueID", format!("g-{name}"));
    match gid {
        Some(gid) => group
            .with("objectClass", "posixGroup")
            .with("gidNumber", gid.to_string()),
        None => group,
    }
}

/// Its `ipaAssignedIDView` may be a [`view_dn`].
pub fn host(fqdn: &str) -> Entry {
    entry(&host_dn(fqdn), &["ipaHost"])
        .with("cn", fqdn)
        .with("serverHostName", fqdn.split('.').next().unwrap_or(fqdn))
        .with("ipaUniqueID", format!("h-{fqdn}"))
}

/// Its `member` values are hosts and host groups. It is a `groupOfNames`, as in FreeIPA.
pub fn host_group(name: &str) -> Entry {
    entry(&host_group_dn(name), &["groupOfNames", "ipaHostGroup"])
        .with("ipaUniqueID", format!("hg-{name}"))
}

/// It takes `memberUser`, `memberHost`, `externalHost`, and other netgroups as `member`.
pub fn netgroup(name: &str) -> Entry {
    entry(&netgroup_dn(name), &["ipaNisNetgroup"])
        .with("cn", name)
        .with("nisDomainName", DOMAIN)
}

/// The netgroup that FreeIPA makes beside each host group.
pub fn managed_netgroup(host_group: &str) -> Entry {
    let dn = format!("cn={host_group},cn=ng,cn=alt,{BASE}");
    entry(&dn, &["ipaNisNetgroup", "mepManagedEntry"])
        .with("ipaUniqueID", format!("m-{host_group}"))
        .with("nisDomainName", DOMAIN)
        .with("memberHost", host_group_dn(host_group))
}

/// A PAM service that HBAC rules can name.
pub fn service(name: &str) -> Entry {
    entry(&service_dn(name), &["ipaHBACService"]).with("ipaUniqueID", format!("s-{name}"))
}

/// Its `member` values are services.
pub fn service_group(name: &str) -> Entry {
    let classes = ["groupOfNames", "ipaHBACServiceGroup"];
    entry(&service_group_dn(name), &classes).with("ipaUniqueID", format!("sg-{name}"))
}

/// An enabled rule that matches nothing yet. It takes `memberUser`, `memberHost` and
/// `memberService`, or `all` as `userCategory`, `hostCategory` and `serviceCategory`.
pub fn hbac_rule(name: &str) -> Entry {
    entry(&hbac_rule_dn(name), &["ipaHBACRule"])
        .with("cn", name)
        .with("accessRuleType", "allow")
        .with("ipaEnabledFlag", "TRUE")
}

/// An enabled rule that matches nothing yet.
pub fn sudo_rule(name: &str) -> Entry {
    entry(&sudo_rule_dn(name), &["ipaSudoRule"])
        .with("cn", name)
        .with("ipaEnabledFlag", "TRUE")
}

/// `name` is only for [`sudo_command_dn`].
pub fn sudo_command(name: &str, line: &str) -> Entry {
    entry(&sudo_command_dn(name), &["ipaSudoCmd"]).with("sudoCmd", line)
}

/// Its `member` values are commands.
pub fn sudo_command_group(name: &str) -> Entry {
    let classes = ["groupOfNames", "ipaSudoCmdGrp"];
    entry(&sudo_command_group_dn(name), &classes).with("ipaUniqueID", format!("cg-{name}"))
}

/// 65,536 subordinate uids and gids from `start` on, for the user `owner`.
pub fn subids(owner: &str, start: u32) -> Entry {
    let classes = ["ipaSubordinateIdEntry", "ipaSubordinateId"];
    entry(&subids_dn(owner), &classes)
        .with("ipaOwner", user_dn(owner))
        .with("ipaSubUidNumber", start.to_string())
        .with("ipaSubUidCount", "65536")
        .with("ipaSubGidNumber", start.to_string())
        .with("ipaSubGidCount", "65536")
}

pub fn view(name: &str) -> Entry {
    entry(&view_dn(name), &["nsContainer", "ipaIDView"])
}

/// It takes `uid`, `uidNumber`, `gidNumber`, `gecos`, `homeDirectory`, `loginShell` and
/// `ipaSshPubKey`.
pub fn user_override(view: &str, user: &str) -> Entry {
    override_of(view, &format!("u-{user}"), "ipaUserOverride")
}

/// It takes `cn` and `gidNumber`.
pub fn group_override(view: &str, group: &str) -> Entry {
    override_of(view, &format!("g-{group}"), "ipaGroupOverride")
}

fn override_of(view: &str, unique_id: &str, class: &str) -> Entry {
    let dn = format!("ipaAnchorUUID=:IPA:{DOMAIN}:{unique_id},{}", view_dn(view));
    entry(&dn, &["ipaOverrideAnchor", class])
}
