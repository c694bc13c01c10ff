use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use nsswarm_host::secret_file::{self, Secret};

use super::*;
use crate::bundle::cipher::Cipher;

const OLD: Secret = [1; 32];
const NEW: Secret = [2; 32];

/// A host's copy of the sample key pair, with secrets of its own.
struct Keys(tempfile::TempDir);

impl Keys {
    fn with(secrets: &[Secret]) -> Self {
        let keys = Self(tempfile::tempdir().unwrap());
        for name in ["sample.key", "sample.key.pub"] {
            fs::copy(sample(name), keys.0.path().join(name)).unwrap();
        }
        if !secrets.is_empty() {
            keys.set(&secret_file::text(secrets));
        }
        keys
    }

    fn set(&self, text: &str) {
        fs::write(self.0.path().join("sample.key.secret"), text).unwrap();
    }

    fn mirror(&self, folder: &Folder) -> Mirror {
        let keys = TrustedKeys::load(&[self.0.path().join("sample.key.pub")]).unwrap();
        let mount = Box::new(Mount::new(folder.0.path()));
        Mirror::new(String::new(), mount, keys, &config(folder.0.path(), ""))
    }
}

/// Publishes the user `name`, and a block of them, as a head that has just read these secrets.
fn publish(folder: &Folder, secrets: &[Secret], name: &str) -> anyhow::Result<()> {
    let key = SigningKey::load(&Keys::with(secrets).0.path().join("sample.key"))?;
    let head = Head::new(Box::new(DiskFolder::public(folder.0.path())), key, false);
    let mut bundle = bundle(&edition(name), 100);
    bundle.blocks.block(Block::undated(name.as_bytes(), None));
    head.publish(&bundle, SystemTime::now())
}

fn contents(folder: &Folder) -> BTreeMap<String, Vec<u8>> {
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let files = folder.files("").into_iter();
    BTreeMap::from_iter(files.map(|path| (name(&path), fs::read(path).unwrap())))
}

#[track_caller]
fn assert_all_encrypted(folder: &Folder, secret: Secret) {
    for (name, stored) in contents(folder) {
        if name == manifest::FILE_NAME {
            let text = String::from_utf8(stored).unwrap();
            let kinds = Vec::from_iter(text.lines().filter_map(|line| line.split(' ').next()));
            let wanted = ["nsswarm-manifest", "requires", "encrypted", "signature"];
            assert_eq!(kinds, wanted);
        } else {
            assert!(Cipher::Encrypted(secret).open(stored).is_some(), "{name}");
        }
    }
}

#[test]
fn only_the_secret_opens_a_file_and_only_while_it_is_whole() {
    let cipher = Cipher::Encrypted(OLD);
    let stored = cipher.seal(b"ana".into());
    assert_eq!(cipher.open(stored.clone()).unwrap(), b"ana");
    assert_eq!(Cipher::Encrypted(NEW).open(stored.clone()), None);
    for place in 0..stored.len() {
        let mut altered = stored.clone();
        altered[place] ^= 1;
        assert_eq!(cipher.open(altered), None);
        assert_eq!(cipher.open(stored[..place].into()), None);
    }
    let nonce = |stored: Vec<u8>| *stored.last_chunk::<12>().unwrap();
    assert_ne!(nonce(cipher.seal(b"anb".into())), nonce(stored));
    assert_eq!(format!("{cipher:?}"), "Encrypted");
}

#[test]
fn two_heads_with_one_secret_write_the_same_files_and_another_secret_shares_none() {
    let [one, two, other] = [OLD, OLD, NEW].map(|secret| {
        let folder = Folder::empty();
        publish(&folder, &[secret], "ana").unwrap();
        publish(&folder, &[secret], "bob").unwrap();
        assert!(!folder.files(".patch").is_empty());
        assert_all_encrypted(&folder, secret);
        contents(&folder)
    });
    assert_eq!(one, two);
    let shared = Vec::from_iter(one.keys().filter(|name| other.contains_key(*name)));
    assert_eq!(shared, ["manifest"]);
}

#[test]
fn a_restarted_head_rewrites_and_removes_nothing() {
    let folder = Folder::empty();
    let inodes = || {
        let files = folder.files("").into_iter();
        BTreeMap::from_iter(files.map(|path| (path.metadata().unwrap().ino(), path)))
    };
    publish(&folder, &[OLD], "ana").unwrap();
    publish(&folder, &[OLD], "bob").unwrap();
    let before = inodes();
    publish(&folder, &[OLD, NEW], "bob").unwrap();
    assert_eq!(inodes(), before);
}

#[test]
fn files_that_are_readable_or_of_an_earlier_secret_leave_the_folder() {
    let folder = Folder::empty();
    publish(&folder, &[], "ana").unwrap();
    publish(&folder, &[], "bob").unwrap();
    fs::write(folder.path(".nsswarm-x"), "bob").unwrap();
    let mut readable = contents(&folder);
    for secret in [OLD, NEW] {
        publish(&folder, &[secret], "bob").unwrap();
        assert_all_encrypted(&folder, secret);
    }

    // This is what a head leaves that dies just after it has written the manifest.
    readable.remove(manifest::FILE_NAME);
    for (name, content) in readable {
        fs::write(folder.path(&name), content).unwrap();
    }
    fs::write(folder.path("index.html"), "").unwrap();
    publish(&folder, &[NEW], "bob").unwrap();
    fs::remove_file(folder.path("index.html")).unwrap();
    assert_all_encrypted(&folder, NEW);
}

#[test]
fn a_head_without_a_secret_leaves_an_encrypted_folder_alone() {
    let folder = Folder::empty();
    publish(&folder, &[OLD], "ana").unwrap();
    let before = contents(&folder);
    assert_fails(publish(&folder, &[], "bob"), "sample.key.secret is missing");
    assert_eq!(contents(&folder), before);
}

#[tokio::test]
async fn a_node_names_the_file_that_lacks_the_secret_and_reads_it_again() {
    let folder = Folder::empty();
    publish(&folder, &[NEW], "ana").unwrap();
    let keys = Keys::with(&[]);
    let mirror = keys.mirror(&folder);
    assert_fails(mirror.probe().await, "sample.key.secret is missing");
    keys.set("AQEB");
    assert_fails(mirror.probe().await, "sample.key.secret has a line 1");
    keys.set(&secret_file::text(&[OLD]));
    assert_fails(mirror.probe().await, "sample.key.secret lacks its secret");
    keys.set(&secret_file::text(&[OLD, NEW]));
    let offer = mirror.sync(&SyncKind::Full, &Held::default()).await;
    assert_eq!(offer.unwrap().blocks.on(b"ana", None).len(), 1);
}

#[tokio::test]
async fn a_node_follows_every_change_of_secret_and_patches_go_on() {
    let folder = Folder::empty();
    let mirror = Keys::with(&[OLD, NEW]).mirror(&folder);
    let mut held = Held::default();
    let steps: [(&[Secret], _, _); 6] = [
        (&[], "ana", false),
        (&[], "bob", true),
        (&[OLD], "cy", false),
        (&[OLD, NEW], "di", true),
        (&[NEW], "ed", false),
        (&[NEW], "fay", true),
    ];
    for (secrets, name, is_patched) in steps {
        publish(&folder, secrets, name).unwrap();
        let offer = mirror.sync(&SyncKind::Full, &held).await.unwrap();
        assert_eq!(offer.edition.snapshot.base().bytes(), snapshot(name));
        assert_eq!(offer.steps.is_empty(), !is_patched, "{name}");
        assert_eq!(mirror.is_readable(), secrets.is_empty());
        held = holding(&offer.edition, 100);
    }
}
