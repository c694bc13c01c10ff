//! Installs the files that must be root's: the sudoers file, /etc/subuid and /etc/subgid.
//!
//! This code runs as root, in `nsswarm install-files` or in a daemon that root started. It does no
//! network I/O. It takes only the content from the daemon, and does not trust that. Whether a file
//! is wanted at all, it reads from files that the daemon cannot write.

mod shadow_lock;
pub mod socket;
mod subid_file;
mod subids;
mod sudoers;

use std::path::Path;

use anyhow::ensure;
use nsswarm_core::config::Config;

pub use self::sudoers::{SUDOERS, SUDOERS_FOLDER};
use crate::nsswitch::{Nsswitch, WARM};
use crate::{config_file, local_accounts, nsswitch};

/// Ten times the sudo rules of a very large site.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RootFile {
    /// Its content is sudoers text.
    Sudoers,
    /// /etc/subuid and /etc/subgid together. Their content is a `Grant` on each line.
    Subids,
}

impl RootFile {
    pub const ALL: [Self; 2] = [Self::Sudoers, Self::Subids];

    /// The table of the configuration by which a node opts in.
    pub fn table(self) -> &'static str {
        match self {
            Self::Sudoers => "sudo",
            Self::Subids => "subids",
        }
    }

    pub fn is_configured(self, config: &Config) -> bool {
        match self {
            Self::Sudoers => config.sudo.is_some(),
            Self::Subids => config.subids.is_some(),
        }
    }

    /// What the content is, and where it goes.
    pub fn description(self) -> &'static str {
        match self {
            Self::Sudoers => "the directory's sudo rules in /etc/sudoers.d/nsswarm",
            Self::Subids => "the subordinate ids in /etc/subuid and /etc/subgid",
        }
    }

    /// The paths whose change calls for installing the same content again. A user who may not enter
    /// the folder of the sudoers file still sees the folder change.
    pub fn watched_paths(self) -> &'static [&'static str] {
        match self {
            Self::Sudoers => &[SUDOERS, SUDOERS_FOLDER, nsswitch::PATH],
            Self::Subids => &[
                subids::SUBUID,
                subids::SUBGID,
                local_accounts::PASSWD,
                local_accounts::GROUP,
                nsswitch::PATH,
            ],
        }
    }

    /// Whether anything of ours is in place. `None` if this user cannot tell.
    pub fn is_installed(self) -> Option<bool> {
        match self {
            Self::Sudoers => sudoers::is_installed(),
            Self::Subids => Some(subids::is_installed()),
        }
    }

    /// Takes away all that was installed.
    pub fn remove(self) -> anyhow::Result<()> {
        match self {
            Self::Sudoers => sudoers::remove(),
            Self::Subids => subids::remove(),
        }
    }

    /// Puts the content in place, and gives warnings. Empty content removes what was installed, and
    /// so does any content on a node that is not enabled or has not opted in.
    pub fn install(self, content: &[u8], config_path: &Path) -> anyhow::Result<Vec<String>> {
        if content.is_empty() || !is_node_enabled() {
            self.remove()?;
            return Ok(Vec::new());
        }
        let installed = self.install_if_configured(content, config_path);
        // `nsswarm disable` may have run meanwhile.
        if !is_node_enabled() {
            self.remove()?;
        }
        installed.map_err(|error| self.after_failure(error))
    }

    fn install_if_configured(
        self,
        content: &[u8],
        config_path: &Path,
    ) -> anyhow::Result<Vec<String>> {
        check_size(content.len())?;
        let config = config_file::load(config_path);
        let is_configured = match config {
            // A slip in the configuration need not cost rules that are still the directory's.
            Err(_) if self == Self::Sudoers && sudoers::has(content) => return Ok(Vec::new()),
            config => self.is_configured(&config?),
        };
        if !is_configured {
            self.remove()?;
        }
        ensure!(
            is_configured,
            "{} has no [{}]; add that, or run `nsswarm reload`",
            config_path.display(),
            self.table()
        );
        match self {
            Self::Sudoers => sudoers::install(content).map(|()| Vec::new()),
            Self::Subids => subids::install(content),
        }
    }

    /// Sudo rules that cannot be replaced must not live on, since the directory may have withdrawn
    /// them. Gives the error to report.
    fn after_failure(self, error: anyhow::Error) -> anyhow::Error {
        let effect = match self {
            Self::Subids => "the subordinate ids are not up to date".to_owned(),
            Self::Sudoers => match sudoers::remove() {
                Ok(()) => "none of the directory's sudo rules is in force".to_owned(),
                Err(second) => format!("the old sudo rules are still in force ({second:#})"),
            },
        };
        error.context(effect)
    }
}

/// Whether this node looks users up in nsswarm. Until it does, nsswarm is only being tried out, and
/// must grant nothing.
pub fn is_node_enabled() -> bool {
    Nsswitch::load().is_ok_and(|file| file.reaches_here("passwd", WARM))
}

fn check_size(size: usize) -> anyhow::Result<()> {
    let limit = MAX_BYTES >> 20;
    ensure!(
        size <= MAX_BYTES,
        "the file would be over the limit of {limit} MiB; narrow what is fetched"
    );
    Ok(())
}

/// The error of a failed change to one of the files, with its cure.
fn cannot(verb: &str, path: impl AsRef<Path>, error: &std::io::Error) -> anyhow::Error {
    let path = path.as_ref().display();
    anyhow::anyhow!(
        "cannot {verb} {path}: {error}; let root replace that file, and see that its disk has room"
    )
}
