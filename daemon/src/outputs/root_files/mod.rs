//! The outputs whose files must be root's: the sudoers file, and /etc/subuid with /etc/subgid.
//!
//! Each renders its content when that may have changed, and hands it to `nsswarm_host::root_files`:
//! directly if the daemon is root, and else through the socket of the root helper.

mod subids;
mod sudoers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::geteuid;
use nsswarm_admin::client;
use nsswarm_core::config::DEFAULT_PATH;
use nsswarm_core::{Blocks, Sidecar, paths};
use nsswarm_host::files::FileVersion;
use nsswarm_host::root_files::{self, RootFile, socket};

use self::subids::SubidsRenderer;
use self::sudoers::SudoersRenderer;
use super::Background;
use super::background::Notes;
use crate::node::Publication;

/// How soon a failure is tried again, or a local edit noticed, if no sync comes first.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Makes the content of a file.
trait Renderer: Default + Send + 'static {
    const FILE: RootFile;

    /// The new content, or `None` if the last one still holds.
    fn render(&mut self, publication: &Publication, notes: &mut Notes) -> Option<String>;
}

pub(crate) fn sudoers(config_path: &Path) -> std::io::Result<Background> {
    spawn::<SudoersRenderer>(config_path)
}

pub(crate) fn subids(config_path: &Path) -> std::io::Result<Background> {
    spawn::<SubidsRenderer>(config_path)
}

fn spawn<R: Renderer>(config_path: &Path) -> std::io::Result<Background> {
    let mut output = RootFileOutput {
        renderer: R::default(),
        config_path: config_path.to_owned(),
        content: None,
        installed: None,
    };
    Background::spawn(
        R::FILE.table(),
        true,
        |config| R::FILE.is_configured(config),
        move |publication, notes| output.write(publication, notes),
    )
}

struct RootFileOutput<R> {
    renderer: R,
    config_path: PathBuf,
    /// `None` until it is known.
    content: Option<String>,
    /// `None` unless `content` is in place.
    installed: Option<Installed>,
}

struct Installed {
    /// Of the watched paths, just before. So no edit is missed, and our own costs one more call.
    versions: Vec<Option<FileVersion>>,
    warnings: Vec<String>,
}

impl<R: Renderer> RootFileOutput<R> {
    fn write(&mut self, publication: &Publication, notes: &mut Notes) -> anyhow::Result<()> {
        notes.write_again_after = Some(LOOK_AGAIN_AFTER);
        if !R::FILE.is_configured(&publication.config) {
            self.renderer = R::default();
            self.content = None;
            install(R::FILE, "", &self.config_path)?;
            notes.write_again_after = None;
            return Ok(());
        }
        let rendered = self.renderer.render(publication, notes);
        if rendered.is_some() && rendered != self.content {
            self.content = rendered;
            self.installed = None;
        }
        let Some(content) = &self.content else {
            return Ok(());
        };
        let paths = R::FILE.watched_paths().iter();
        let versions = Vec::from_iter(paths.map(|path| FileVersion::of(path.as_ref())));
        let installed = match self.installed.take() {
            Some(installed) if installed.versions == versions => installed,
            _ => Installed {
                versions,
                warnings: install(R::FILE, content, &self.config_path)?,
            },
        };
        notes.warnings.extend(installed.warnings.iter().cloned());
        self.installed = Some(installed);
        Ok(())
    }
}

/// Takes blocked users out of the sudoers file while no daemon answers. Without the live files to
/// make it from, the whole file goes.
pub(crate) fn block_offline(blocks: Blocks) -> anyhow::Result<()> {
    let has_rules = paths::live_sidecar(Sidecar::Sudo).exists();
    if !RootFile::Sudoers.is_installed().unwrap_or(has_rules) {
        return Ok(());
    }
    let text = client::edition().map(|edition| sudoers::text_for(&edition, blocks));
    let text = text.unwrap_or_default();
    install(RootFile::Sudoers, &text, DEFAULT_PATH.as_ref())?;
    Ok(())
}

fn install(file: RootFile, content: &str, config_path: &Path) -> anyhow::Result<Vec<String>> {
    if geteuid().is_root() {
        return file.install(content.as_bytes(), config_path);
    }
    // A node that has no use for the helper need not have one.
    let has_helper = Path::new(socket::SOCKET).exists();
    let is_wanted = !content.is_empty() && root_files::is_node_enabled();
    if !is_wanted && !file.is_installed().unwrap_or(has_helper) {
        return Ok(Vec::new());
    }
    socket::ask(file, content.as_bytes())
}
