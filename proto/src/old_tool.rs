//! The tools that nsswarm replaces, as far as `pam_warm.so` and the commands must agree on them.

pub mod digest;
pub mod record;

use core::ffi::CStr;

/// The tools that have a PAM module, each with that module's file name.
pub const PAM_MODULES: [(OldTool, &str); 2] = [
    (OldTool::Sssd, "pam_sss.so"),
    (OldTool::Nslcd, "pam_ldap.so"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OldTool {
    Sssd,
    Nslcd,
    Ypbind,
}

impl OldTool {
    pub const ALL: [Self; 3] = [Self::Sssd, Self::Nslcd, Self::Ypbind];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sssd => "sssd",
            Self::Nslcd => "nslcd",
            Self::Ypbind => "ypbind",
        }
    }

    /// The tool of this name, if it has a PAM module.
    pub fn named(name: &[u8]) -> Option<Self> {
        let mut tools = PAM_MODULES.into_iter().map(|(tool, _)| tool);
        tools.find(|tool| tool.name().as_bytes() == name)
    }

    /// Its name in nsswitch.conf.
    pub const fn service(self) -> &'static str {
        match self {
            Self::Sssd => "sss",
            Self::Nslcd => "ldap",
            Self::Ypbind => "nis",
        }
    }

    /// The file name of its PAM module.
    pub fn pam_module(self) -> Option<&'static str> {
        let (_, module) = PAM_MODULES.into_iter().find(|&(tool, _)| tool == self)?;
        Some(module)
    }

    pub fn of_pam_module(module: &str) -> Option<Self> {
        let (tool, _) = PAM_MODULES.into_iter().find(|&(_, name)| name == module)?;
        Some(tool)
    }

    /// Where its daemon listens for the PAM module.
    pub const fn pam_socket(self) -> Option<&'static CStr> {
        match self {
            Self::Sssd => Some(c"/var/lib/sss/pipes/pam"),
            Self::Nslcd => Some(c"/run/nslcd/socket"),
            Self::Ypbind => None,
        }
    }

    pub const fn main_file(self) -> &'static CStr {
        match self {
            Self::Sssd => c"/etc/sssd/sssd.conf",
            Self::Nslcd => c"/etc/nslcd.conf",
            Self::Ypbind => c"/etc/yp.conf",
        }
    }

    /// `main_file` as text.
    pub fn main_path(self) -> &'static str {
        self.main_file().to_str().unwrap_or_default()
    }

    /// The folder whose [snippets](is_snippet) it reads after the main file.
    pub const fn snippet_folder(self) -> Option<&'static CStr> {
        match self {
            Self::Sssd => Some(c"/etc/sssd/conf.d"),
            Self::Nslcd | Self::Ypbind => None,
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
