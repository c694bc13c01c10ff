//! The live file of the directory's SSH keys.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use anyhow::anyhow;
use nsswarm_core::{Sidecar, paths};
use nsswarm_proto::paths::LIVE_FOLDER;
use nsswarm_proto::{Key, Section};
use nsswarm_reader::Mapping;

/// The keys of one user, as lines of an authorized_keys file.
pub struct UserKeys {
    pub uid: u32,
    pub lines: Vec<u8>,
}

/// It is mapped rather than read, since anybody who reaches sshd can have it opened, and it may be
/// large.
pub struct KeyFile(Mapping);

impl KeyFile {
    /// `None` if no keys are served.
    pub fn open() -> Option<Self> {
        let path = paths::live_sidecar(Sidecar::SshKeys).into_os_string();
        Mapping::open(&CString::new(path.into_vec()).ok()?, LIVE_FOLDER).map(Self)
    }

    pub fn keys_of(&self, name: &[u8]) -> anyhow::Result<Option<UserKeys>> {
        let found = self.0.read(|sidecar| {
            let found = sidecar.find_in(Section::SshKeys.into(), Key::Name(name))?;
            Ok(found.map(|record| UserKeys {
                uid: record.id(),
                lines: record.extra().to_vec(),
            }))
        });
        let path = paths::live_sidecar(Sidecar::SshKeys);
        found.map_err(|_| anyhow!("{} is damaged; restart nsswarm", path.display()))
    }
}
