//! The entries that say what people may do, and where: FreeIPA's hosts and HBAC rules, sudo rules
//! and subordinate ids. A source passes their attributes on as it finds them, and `kinds` reads
//! them.

use bincode::{BorrowDecode, Decode, Encode};

use crate::entry::EntryKind;

/// The store keeps the variants by number, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum ObjectClass {
    Host,
    /// With a `nisDomainName`, which the source adds under `[source.ipa]`, it is also a netgroup.
    HostGroup,
    /// FreeIPA's `ipaNisNetgroup`, whose members are DNs.
    Netgroup,
    HbacRule,
    HbacService,
    HbacServiceGroup,
    /// A `sudoRole` of sudo's own schema.
    SudoRole,
    /// FreeIPA's `ipaSudoRule`.
    SudoRule,
    SudoCommand,
    SudoCommandGroup,
    /// FreeIPA's `ipaSubordinateIdEntry`, or sssd's `subordinateIdEntry`.
    Subids,
    /// The `gid` that an override has replaced, with the new name of its `user` or the directory's
    /// name of its `group`. Only the merge makes one, and it has no DN.
    DirectoryGid,
}

/// Its entry always has a `normalised_dn`, if it comes from a source.
#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub struct Object<'a> {
    pub class: ObjectClass,
    /// Each attribute that has values, spelled as its class lists it. The values are sorted. Those
    /// of `ObjectClass::dn_attributes` are DNs in normal form.
    pub attributes: Vec<(&'a str, Vec<&'a [u8]>)>,
}

impl<'a> Object<'a> {
    pub fn values(&self, attribute: &str) -> &[&'a [u8]] {
        let found = self.attributes.iter().find(|(own, _)| *own == attribute);
        found.map_or(&[], |(_, values)| values)
    }

    pub fn value(&self, attribute: &str) -> Option<&'a [u8]> {
        self.values(attribute).first().copied()
    }

    /// Whether the attribute has this word, in any case, as a category has `all`.
    pub fn says(&self, attribute: &str, word: &str) -> bool {
        let mut values = self.values(attribute).iter();
        values.any(|value| value.eq_ignore_ascii_case(word.as_bytes()))
    }
}

impl ObjectClass {
    pub(crate) fn kind(self) -> EntryKind {
        match self {
            Self::Host | Self::HostGroup => EntryKind::Host,
            Self::Netgroup => EntryKind::Netgroup,
            Self::HbacRule | Self::HbacService | Self::HbacServiceGroup => EntryKind::Hbac,
            Self::SudoRole | Self::SudoRule | Self::SudoCommand | Self::SudoCommandGroup => {
                EntryKind::Sudo
            }
            Self::Subids => EntryKind::Subids,
            Self::DirectoryGid => EntryKind::Sudo,
        }
    }

    /// The attributes to fetch whose values are text.
    pub fn text_attributes(self) -> &'static [&'static str] {
        match self {
            Self::Host => &["fqdn"],
            Self::HostGroup
            | Self::HbacService
            | Self::HbacServiceGroup
            | Self::SudoCommandGroup => &["cn"],
            Self::Netgroup => &["cn", "nisDomainName", "externalHost"],
            Self::HbacRule => &[
                "cn",
                "ipaEnabledFlag",
                "accessRuleType",
                "userCategory",
                "hostCategory",
                "serviceCategory",
            ],
            Self::SudoRole => &[
                "cn",
                "sudoUser",
                "sudoHost",
                "sudoCommand",
                "sudoRunAs",
                "sudoRunAsUser",
                "sudoRunAsGroup",
                "sudoOption",
                "sudoNotBefore",
                "sudoNotAfter",
                "sudoOrder",
            ],
            Self::SudoRule => &[
                "cn",
                "ipaEnabledFlag",
                "userCategory",
                "externalUser",
                "hostCategory",
                "cmdCategory",
                "ipaSudoRunAsExtUser",
                "ipaSudoRunAsExtUserGroup",
                "ipaSudoRunAsUserCategory",
                "ipaSudoRunAsExtGroup",
                "ipaSudoRunAsGroupCategory",
                "ipaSudoOpt",
                "sudoNotBefore",
                "sudoNotAfter",
                "sudoOrder",
            ],
            Self::SudoCommand => &["sudoCmd"],
            Self::DirectoryGid => &[],
            Self::Subids => &[
                "ipaSubUidNumber",
                "ipaSubUidCount",
                "ipaSubGidNumber",
                "ipaSubGidCount",
                "subUidNumber",
                "subUidCount",
                "subGidNumber",
                "subGidCount",
            ],
        }
    }

    /// The attributes to fetch whose values are DNs.
    pub fn dn_attributes(self) -> &'static [&'static str] {
        match self {
            Self::Host
            | Self::HbacService
            | Self::SudoRole
            | Self::SudoCommand
            | Self::DirectoryGid => &[],
            Self::HostGroup | Self::HbacServiceGroup | Self::SudoCommandGroup => &["member"],
            Self::Netgroup => &["member", "memberUser", "memberHost"],
            Self::HbacRule => &["memberUser", "memberHost", "memberService"],
            Self::SudoRule => &[
                "memberUser",
                "memberHost",
                "memberAllowCmd",
                "memberDenyCmd",
                "ipaSudoRunAs",
                "ipaSudoRunAsGroup",
            ],
            Self::Subids => &["ipaOwner", "subidRangeOwner"],
        }
    }
}
