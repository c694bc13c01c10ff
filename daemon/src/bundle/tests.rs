use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_core::config::Source;
use nsswarm_core::{
    Block, Blocks, BundleInfo, Edition, HeldBundle, LineId, Payload, Revision, Sidecar, Sidecars,
    Trail,
};
use nsswarm_proto::snapshot::{MAX_PAYLOAD, NewUser, Writer};
use nsswarm_proto::{Key, Table};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keys::NewKey;
use super::manifest::Manifest;
use super::payload::PayloadFile;
use super::prune::GRACE;
use super::*;

mod encryption;
mod patches;

const SAMPLE_TIME: u64 = 1_790_000_000;

fn sample(name: &str) -> PathBuf {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/formats");
    Path::new(folder).join("bundle-1").join(name)
}

fn sign(manifest: &Manifest) -> String {
    manifest.sign(&SigningKey::load(&sample("sample.key")).unwrap())
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl ToString>, cause: &str) {
    let message = result.err().expect("it succeeded").to_string();
    assert!(message.contains(cause), "{message}");
}

fn sample_keys() -> TrustedKeys {
    TrustedKeys::load(&[sample("sample.key.pub")]).unwrap()
}

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn snapshot(name: &str) -> Vec<u8> {
    let (mut writer, name) = (Writer::new(false), name.as_bytes());
    writer.user(&NewUser {
        name,
        shadowed: false,
        uid: 5001,
        gid: 800,
        gecos: b"",
        home: b"/",
        shell: b"/bin/sh",
    });
    writer.finish().unwrap()
}

fn edition(name: &str) -> Edition {
    let payload = || Arc::new(Payload::new(snapshot(name)).unwrap());
    let sidecars = Sidecars::from([(Sidecar::Hashes, payload()), (Sidecar::SshKeys, payload())]);
    Edition::new(payload(), sidecars)
}

fn bundle(edition: &Edition, seconds: u64) -> Bundle {
    Bundle {
        revision: Revision::of_time(at(seconds)),
        edition: edition.clone(),
        blocks: Blocks::default(),
        pinned: None,
        forced: None,
        is_bind_refused: false,
        leads: Default::default(),
        trail: Trail::default(),
    }
}

/// A node that has taken this edition, signed at this time.
fn holding(edition: &Edition, seconds: u64) -> Held {
    let info = BundleInfo {
        revision: Revision::of_time(at(seconds)),
        edition: edition.id(),
        pinned: None,
        forced: None,
        is_bind_refused: false,
        leads: Default::default(),
    };
    let now = info.revision.checked;
    Held {
        edition: Some(edition.clone()),
        bundle: Some(HeldBundle::first(info, Blocks::default(), now)),
        now: now.uptime,
    }
}

fn config(folder: &Path, extra: &str) -> Config {
    let url = format!("file://{}", folder.display());
    let key = sample("sample.key.pub");
    let source = format!("kind = 'bundle'\nurls = [{url:?}]\npublic_key_files = [{key:?}]");
    Config::parse(&format!("[source]\n{source}\n{extra}")).unwrap()
}

/// A head's folder, signed and encrypted with the sample key.
struct Folder(tempfile::TempDir);

impl Folder {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(name: &str, seconds: u64) -> Self {
        let head = Self::empty();
        head.publish(name, seconds);
        head
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns the payload's file.
    fn publish(&self, name: &str, seconds: u64) -> PathBuf {
        self.publish_edition(&edition(name), seconds);
        self.payload_file()
    }

    fn publish_edition(&self, edition: &Edition, seconds: u64) {
        let bundle = bundle(edition, seconds);
        self.head().publish(&bundle, SystemTime::now()).unwrap();
    }

    fn head(&self) -> Head {
        let key = SigningKey::load(&sample("sample.key")).unwrap();
        Head::new(Box::new(DiskFolder::public(self.0.path())), key, false)
    }

    fn files(&self, ending: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("")).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.to_str().unwrap().ends_with(ending)))
    }

    fn manifest(&self) -> Manifest {
        Manifest::verify(&fs::read(self.path("manifest")).unwrap(), &sample_keys()).unwrap()
    }

    fn payload_file(&self) -> PathBuf {
        self.path(&self.manifest().payload().unwrap().file_name())
    }

    fn sign_again(&self, edit: impl FnOnce(&mut Vec<PayloadFile>)) {
        let mut manifest = self.manifest();
        edit(&mut manifest.payloads);
        fs::write(self.path("manifest"), sign(&manifest)).unwrap();
    }

    /// The folder as a node with these further settings reads it.
    fn mirror(&self, extra: &str) -> Mirror {
        let config = config(self.0.path(), extra);
        let Source::Bundle(bundle) = config.first_source() else {
            panic!("not a bundle")
        };
        mirrors(bundle, &config).unwrap().remove(0)
    }

    /// What such a node is offered, if it holds `held`.
    async fn offer(&self, extra: &str, held: Held) -> Result<Offer, Failure> {
        self.mirror(extra).sync(&SyncKind::Full, &held).await
    }

    /// What a new node with no further settings is offered.
    async fn fetch(&self) -> Result<Offer, Failure> {
        self.offer("", Held::default()).await
    }

    async fn assert_gives(&self, name: &str) {
        let offer = self.fetch().await.unwrap();
        assert_eq!(offer.edition.snapshot.base().bytes(), snapshot(name));
    }
}

#[tokio::test]
async fn a_bundle_of_format_1_opens_whole() {
    let settings = config::Seed {
        directory: sample(""),
        public_key_files: vec![sample("sample.key.pub")],
    };
    let offer = seed(&settings, &config(&sample(""), "")).await.unwrap();
    let user = offer.edition.snapshot.find(Table::Users, Key::Id(5001));
    assert_eq!(user.unwrap().name(), b"ana");
    assert_eq!(offer.info.revision.checked.wall, at(SAMPLE_TIME));
}

#[tokio::test]
async fn the_snapshot_held_is_not_read_again() {
    let head = Folder::with("ana", 100);
    fs::remove_file(head.publish("ana", 200)).unwrap();
    for held_since in [100, 300] {
        let offer = head.offer("", holding(&edition("ana"), held_since)).await;
        assert_eq!(offer.unwrap().info.revision.checked.wall, at(200));
    }
}

#[tokio::test]
async fn a_mirror_with_an_older_bundle_is_passed_over() {
    let head = Folder::with("ana", 100);
    let offer = head.offer("", holding(&edition("bob"), 101)).await;
    assert_fails(offer, "older than the one held");
}

#[tokio::test]
async fn a_node_reads_only_the_sidecars_that_it_wants_and_none_is_secret() {
    let head = Folder::with("ana", 100);
    let manifest = head.manifest();
    let published = Vec::from_iter(manifest.payloads.iter().map(|file| file.sidecar));
    assert_eq!(published, [None, Some(Sidecar::SshKeys)]);
    let settings = "[accounts]\nssh_keys = true\n[automount]\n";
    let wanting = head.offer(settings, Held::default()).await.unwrap();
    assert!(wanting.edition.sidecar(Sidecar::SshKeys).is_some());
    assert_eq!(wanting.lacking, [Sidecar::Automount]);
    let keys = manifest.file(Some(Sidecar::SshKeys)).unwrap();
    fs::remove_file(head.path(&keys.file_name())).unwrap();
    assert!(head.fetch().await.unwrap().edition.sidecars.is_empty());
}

#[tokio::test]
async fn blocks_reach_a_node_and_a_bundle_without_its_list_is_refused() {
    let head = Folder::with("ana", 100);
    let mut blocking = bundle(&edition("ana"), 101);
    blocking.blocks = [&b"ana"[..], b"bo b"]
        .map(|name| Block::undated(name, None))
        .into_iter()
        .collect();
    head.head().publish(&blocking, at(101)).unwrap();
    let offer = head.offer("", holding(&edition("ana"), 100)).await.unwrap();
    assert_eq!(offer.blocks, blocking.blocks);
    fs::remove_file(&head.files(".blocks")[0]).unwrap();
    assert_fails(head.fetch().await, ".blocks is missing");
}

#[test]
fn a_manifest_reads_back_and_one_that_requires_an_unknown_feature_is_refused() {
    let mut manifest = Folder::with("ana", 100).manifest();
    manifest.revision = manifest.revision.continued_in(LineId(77));
    manifest.revision.position.insert("csn.1".into(), 5);
    manifest.pinned = Some(edition("bob").id());
    let read_back = Manifest::verify(sign(&manifest).as_bytes(), &sample_keys());
    assert_eq!(read_back.unwrap(), manifest);

    manifest.cipher = cipher::Cipher::Readable;
    let text = sign(&manifest);
    let with_line = |line| Manifest::parse_unverified(text.replace("\npinned", line).as_bytes());
    assert_eq!(with_line("\nhint 1\npinned").unwrap(), manifest);
    let requiring = with_line("\nrequires blocks hbac\npinned");
    assert_fails(requiring, "requires the feature hbac; upgrade");
}

#[tokio::test]
async fn a_node_picks_its_own_format_from_a_later_head() {
    let head = Folder::with("ana", 100);
    head.sign_again(|payloads| {
        payloads.insert(0, payloads[0].clone());
        payloads[0].format = 2;
        payloads[0].whole = payload::Link::to(b"absent");
    });
    head.assert_gives("ana").await;
    head.sign_again(|payloads| payloads.truncate(1));
    assert_fails(head.fetch().await, "format versions [2]");
}

#[tokio::test]
async fn a_payload_is_never_unpacked_beyond_its_signed_size() {
    let head = Folder::with("ana", 100);
    head.sign_again(|payloads| payloads[0].size = 10);
    assert_fails(head.fetch().await, "does not unpack within its signed size");
    head.sign_again(|payloads| payloads[0].size = MAX_PAYLOAD as u64 + 1);
    assert_fails(head.fetch().await, "over the size limit");
}

#[tokio::test]
async fn the_head_mends_its_folder() {
    let head = Folder::with("ana", 100);
    let file = head.payload_file();
    fs::write(&file, [fs::read(&file).unwrap(), vec![0]].concat()).unwrap();
    assert_fails(head.fetch().await, "was altered");
    head.publish("ana", 100);
    head.assert_gives("ana").await;
    fs::remove_dir_all(head.path("")).unwrap();
    head.publish("ana", 100);
    head.assert_gives("ana").await;
}

#[test]
fn a_payload_is_pruned_only_long_after_it_was_replaced() {
    let head = Folder::with("ana", 100);
    let age = |path: &Path, graces: u32| {
        let file = File::options().create(true).append(true).open(path);
        let modified = SystemTime::now() - GRACE * graces;
        file.unwrap().set_modified(modified).unwrap();
    };
    let first = head.payload_file();
    let foreign = head.path("index.zst");
    let unfinished = head.path(".nsswarm-x");
    for path in [&first, &foreign, &unfinished] {
        age(path, 100);
    }
    let second = head.publish("bob", 200);
    assert!(first.exists() && !unfinished.exists());
    age(&second, 2);
    head.publish("bob", 300);
    assert!(!first.exists() && second.exists() && foreign.exists());
}

#[test]
fn a_key_of_the_wrong_kind_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let key = NewKey::generate().unwrap();
    let private = folder.path().join("k");
    let public = folder.path().join("k.pub");
    fs::write(&private, key.private).unwrap();
    let edited = format!("\u{feff}{}", key.public.replace('\n', "\r\n"));
    fs::write(&public, edited).unwrap();
    let signature = SigningKey::load(&private).unwrap().sign(b"text");
    let both = TrustedKeys::load(&[sample("sample.key.pub"), public.clone()]).unwrap();
    assert!(both.verify(b"text", &signature));
    assert!(!sample_keys().verify(b"text", &signature));
    assert_fails(SigningKey::load(&public), "no Ed25519 private key");
    assert_fails(TrustedKeys::load(&[private]), "no Ed25519 public key");
}

#[test]
fn a_manifest_cut_anywhere_is_refused_as_such() {
    let bytes = fs::read(sample("manifest")).unwrap();
    for length in 0..bytes.len() {
        let verified = Manifest::verify(&bytes[..length], &sample_keys());
        assert_fails(verified, "cut short");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_damage_passes_for_a_signed_manifest(place: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = fs::read(sample("manifest")).unwrap();
        *place.get_mut(&mut bytes) ^= flip;
        let _ = Manifest::parse_unverified(&bytes).map(|manifest| manifest.time());
        prop_assert!(Manifest::verify(&bytes, &sample_keys()).is_err());
    }
}
