//! The secrets that go with one key.

use std::path::{Path, PathBuf};

use nsswarm_core::Failure;
use nsswarm_host::secret_file::{self, Secret};
use nsswarm_source::net::mount::Folder as Mount;
use nsswarm_source::net::tcp::QUICK_STEP;
use parking_lot::Mutex;

use super::cipher::Cipher;

/// A file of secrets, as it was last read. A fault in it counts only once a bundle needs a secret,
/// so a node starts and keeps its data without one.
pub(super) struct Secrets {
    path: PathBuf,
    mount: Mount,
    found: Mutex<anyhow::Result<Vec<Secret>>>,
}

impl Secrets {
    pub(super) fn new(path: PathBuf, found: anyhow::Result<Vec<Secret>>) -> Self {
        Self {
            mount: Mount::new(&path),
            path,
            found: Mutex::new(found),
        }
    }

    pub(super) async fn read_again(&self) -> Result<(), Failure> {
        let read = |path: &Path| Ok(secret_file::read(path));
        let found = self.mount.run(QUICK_STEP, read).await?;
        *self.found.lock() = found;
        Ok(())
    }

    /// The cipher that sealed `stored`, and the content.
    pub(super) fn open(&self, stored: &[u8]) -> Result<(Cipher, Vec<u8>), Failure> {
        let path = self.path.display();
        let cure = "copy the head's .secret file there, for root:nsswarm with mode 0640";
        let fault = match &*self.found.lock() {
            Err(error) => error.to_string(),
            Ok(secrets) if secrets.is_empty() => format!("{path} is missing; {cure}"),
            Ok(secrets) => {
                for &secret in secrets {
                    let cipher = Cipher::Encrypted(secret);
                    if let Some(content) = cipher.open(stored.to_vec()) {
                        return Ok((cipher, content));
                    }
                }
                format!("{path} lacks its secret; {cure}")
            }
        };
        Err(Failure::rejected(format!(
            "the bundle is encrypted, and {fault}"
        )))
    }
}
