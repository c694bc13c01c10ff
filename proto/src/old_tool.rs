//! The tools that nsswarm replaces, as far as `pam_warm.so` and the commands must agree on them.

pub mod digest;
pub mod record;

use core::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OldTool {
    Sssd,
    Nslcd,
}

impl OldTool {
    pub const ALL: [Self; 2] = [Self::Sssd, Self::Nslcd];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sssd => "sssd",
            Self::Nslcd => "nslcd",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let mut tools = Self::ALL.into_iter();
        tools.find(|tool| tool.name().as_bytes() == name)
    }

    /// The file name of its PAM module.
    pub const fn module(self) -> &'static str {
        match self {
            Self::Sssd => "pam_sss.so",
            Self::Nslcd => "pam_ldap.so",
        }
    }

    pub fn of_module(module: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.module() == module)
    }

    pub const fn main_file(self) -> &'static CStr {
        match self {
            Self::Sssd => c"/etc/sssd/sssd.conf",
            Self::Nslcd => c"/etc/nslcd.conf",
        }
    }

    /// The folder whose files `*.conf` it reads after the main file.
    pub const fn snippet_folder(self) -> Option<&'static CStr> {
        match self {
            Self::Sssd => Some(c"/etc/sssd/conf.d"),
            Self::Nslcd => None,
        }
    }

    /// Where its daemon listens for the PAM module.
    pub const fn socket(self) -> &'static CStr {
        match self {
            Self::Sssd => c"/var/lib/sss/pipes/pam",
            Self::Nslcd => c"/run/nslcd/socket",
        }
    }
}

/// Whether sssd looks at a file of this name in its conf.d.
pub fn is_snippet(name: &[u8]) -> bool {
    name.ends_with(b".conf") && !name.starts_with(b".")
}

/// Whether a snippet has the owner and mode without which sssd before 2.10 passes over it.
pub const fn is_for_root_alone(uid: u32, gid: u32, mode: u32) -> bool {
    uid == 0 && gid == 0 && mode & 0o7477 == 0o400
}
