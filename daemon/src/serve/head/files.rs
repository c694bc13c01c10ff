//! Reads the files of the head's folder for those who ask.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::{fs, io};

use hyper::body::Bytes;
use nsswarm_core::failure::Failure;
use nsswarm_source::net::mount::Folder;
use nsswarm_source::net::tcp::QUICK_STEP;
use tokio::sync::Mutex;

use crate::bundle::{manifest, payload};

pub(super) struct Files {
    folder: Folder,
    /// The files that are being sent. Requests for one file share its bytes, so any number of slow
    /// readers hold each file once.
    being_sent: Mutex<HashMap<String, Weak<Vec<u8>>>>,
}

struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Files {
    pub(super) fn new(directory: &Path) -> Self {
        Self {
            folder: Folder::new(directory),
            being_sent: Mutex::default(),
        }
    }

    /// `None` unless the folder has a file of this name that a head writes. Nothing else in it is
    /// served.
    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>, Failure> {
        if name == manifest::FILE_NAME {
            return Ok(self.read(name).await?.map(Bytes::from));
        }
        if name.contains('/') || payload::series(name).is_none() {
            return Ok(None);
        }
        let mut being_sent = self.being_sent.lock().await;
        being_sent.retain(|_, content| content.strong_count() > 0);
        let content = match being_sent.get(name).and_then(Weak::upgrade) {
            Some(content) => content,
            None => match self.read(name).await? {
                Some(content) => Arc::new(content),
                None => return Ok(None),
            },
        };
        being_sent.insert(name.to_owned(), Arc::downgrade(&content));
        Ok(Some(Bytes::from_owner(SharedBytes(content))))
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Failure> {
        let name = name.to_owned();
        let job = move |folder: &Path| match fs::read(folder.join(name)) {
            Ok(content) => Ok(Some(content)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(Failure::rejected(error)),
        };
        self.folder.run(QUICK_STEP, job).await
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename
    )
}
