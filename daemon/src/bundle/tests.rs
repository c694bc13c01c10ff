use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nsswarm_proto::snapshot::{MAX_PAYLOAD, NewUser, Snapshot, Writer};
use nsswarm_proto::{Key, Table};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keys::{NewKey, SigningKey, TrustedKeys};
use super::manifest::Manifest;
use super::payload::Payload;
use super::publisher::GRACE;
use super::*;
use crate::config::{self, Config, Source};
use crate::source::{Failure, Held, Update};

const SAMPLE_TIME: u64 = 1_790_000_000;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/bundle-1").join(name)
}

fn sample_keys() -> TrustedKeys {
    TrustedKeys::load(&[sample("sample.key.pub")]).unwrap()
}

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn snapshot(name: &str) -> Vec<u8> {
    let (mut writer, name) = (Writer::new(false), name.as_bytes());
    writer.user(&NewUser { name, shadowed: false, uid: 5001, gid: 800, gecos: b"", home: b"/", shell: b"/bin/sh" });
    writer.finish().unwrap()
}

fn holding(name: &str, seconds: u64) -> Held {
    Held { snapshot: Some(blake3::hash(&snapshot(name)).into()), checked: Some(at(seconds)), ..Held::default() }
}

/// A head's folder, signed with the sample key.
struct Head(tempfile::TempDir);

impl Head {
    fn with(name: &str, seconds: u64) -> Self {
        let head = Self(tempfile::tempdir().unwrap());
        head.publish(name, seconds);
        head
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns the payload's file.
    fn publish(&self, name: &str, seconds: u64) -> PathBuf {
        let config = config::Publish { directory: self.path(""), signing_key_file: sample("sample.key") };
        let payload = snapshot(name);
        Publisher::new(&config).unwrap().publish(&payload, blake3::hash(&payload).as_bytes(), at(seconds)).unwrap();
        self.payload_file()
    }

    fn manifest(&self) -> Manifest {
        Manifest::verify(&fs::read(self.path("manifest")).unwrap(), &sample_keys()).unwrap()
    }

    fn payload_file(&self) -> PathBuf {
        self.path(&self.manifest().payload().unwrap().file_name())
    }

    fn sign_again(&self, edit: impl FnOnce(&mut Vec<Payload>)) {
        let mut manifest = self.manifest();
        edit(&mut manifest.payloads);
        fs::write(self.path("manifest"), manifest.sign(&SigningKey::load(&sample("sample.key")).unwrap())).unwrap();
    }

    async fn fetch(&self, held: &Held, force: bool) -> Result<(Option<Vec<u8>>, SystemTime), Failure> {
        let (url, key) = (format!("file://{}", self.0.path().display()), sample("sample.key.pub"));
        let text = format!("[source]\nkind = 'bundle'\nurls = [{url:?}]\npublic_key_files = [{key:?}]");
        let Source::Bundle(config) = Config::parse(&text).unwrap().source else { panic!("not a bundle") };
        let Update::Built { payload, checked, .. } = servers(&config).unwrap()[0].fetch(held, force).await? else {
            panic!("not built")
        };
        Ok((payload, checked))
    }

    async fn assert_refused(&self, cause: &str) {
        let failure = self.fetch(&Held::default(), true).await.unwrap_err();
        assert!(failure.message.contains(cause), "{failure}");
    }
}

#[tokio::test]
async fn a_bundle_of_format_1_opens_whole() {
    let config = config::Seed { directory: sample(""), public_key_files: vec![sample("sample.key.pub")] };
    let Update::Built { payload, checked, .. } = seed(&config).await.unwrap() else { panic!("not built") };
    let payload = payload.unwrap();
    let user = Snapshot::open(&payload).unwrap().find(Table::Users, Key::Id(5001)).unwrap().unwrap();
    assert_eq!((user.name(), checked), (&b"ana"[..], at(SAMPLE_TIME)));
}

#[tokio::test]
async fn the_snapshot_held_is_not_read_again() {
    let head = Head::with("ana", 100);
    fs::remove_file(head.publish("ana", 200)).unwrap();
    assert_eq!(head.fetch(&holding("ana", 100), false).await.unwrap(), (None, at(200)));
    assert_eq!(head.fetch(&holding("ana", 300), false).await.unwrap(), (None, at(300)));
    assert_eq!(head.fetch(&holding("ana", 300), true).await.unwrap(), (None, at(200)));
}

#[tokio::test]
async fn an_older_bundle_is_taken_only_by_force() {
    let (head, held) = (Head::with("ana", 100), holding("bob", 101));
    assert!(head.fetch(&held, false).await.unwrap_err().message.contains("older than the one held"));
    assert_eq!(head.fetch(&held, true).await.unwrap(), (Some(snapshot("ana")), at(100)));
}

#[test]
fn each_new_snapshot_is_signed_later_unless_the_clock_was_set_back() {
    let head = Head::with("ana", 100);
    for (name, seconds, signed) in
        [("bob", 100, 100_001), ("bob", 100, 100_001), ("cy", 100, 100_002), ("cy", 50, 50_000)]
    {
        head.publish(name, seconds);
        assert_eq!(head.manifest().checked, signed);
    }
}

#[tokio::test]
async fn a_node_picks_its_own_format_from_a_later_head() {
    let head = Head::with("ana", 100);
    head.sign_again(|payloads| {
        payloads.insert(0, Payload { format: 2, file_hash: blake3::hash(b"absent"), ..payloads[0].clone() });
    });
    assert_eq!(head.fetch(&Held::default(), false).await.unwrap().0, Some(snapshot("ana")));
    head.sign_again(|payloads| payloads.truncate(1));
    head.assert_refused("format versions [2]").await;
}

#[tokio::test]
async fn a_payload_is_never_unpacked_beyond_its_signed_size() {
    let head = Head::with("ana", 100);
    head.sign_again(|payloads| payloads[0].size = 10);
    head.assert_refused("does not unpack within its signed size").await;
    head.sign_again(|payloads| payloads[0].size = MAX_PAYLOAD as u64 + 1);
    head.assert_refused("over the size limit").await;
}

#[tokio::test]
async fn the_head_mends_its_folder() {
    let head = Head::with("ana", 100);
    let file = head.payload_file();
    fs::write(&file, [fs::read(&file).unwrap(), vec![0]].concat()).unwrap();
    head.assert_refused("was altered").await;
    head.publish("ana", 100);
    assert!(head.fetch(&Held::default(), false).await.is_ok());
    fs::remove_dir_all(head.path("")).unwrap();
    head.publish("ana", 100);
    assert!(head.fetch(&Held::default(), false).await.is_ok());
}

#[test]
fn a_payload_is_pruned_only_long_after_it_was_replaced() {
    let head = Head::with("ana", 100);
    let age = |path: &Path, graces: u32| {
        let file = File::options().create(true).append(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - GRACE * graces).unwrap();
    };
    let (first, foreign, unfinished) = (head.payload_file(), head.path("index.zst"), head.path(".nsswarm-x"));
    [&first, &foreign, &unfinished].iter().for_each(|path| age(path, 100));
    let second = head.publish("bob", 200);
    assert!(first.exists() && !unfinished.exists());
    age(&second, 2);
    head.publish("bob", 300);
    assert!(!first.exists() && second.exists() && foreign.exists());
}

#[test]
fn a_key_of_the_wrong_kind_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (key, private, public) = (NewKey::generate().unwrap(), folder.path().join("k"), folder.path().join("k.pub"));
    fs::write(&private, key.private).unwrap();
    fs::write(&public, format!("\u{feff}{}", key.public.replace('\n', "\r\n"))).unwrap();
    let signature = SigningKey::load(&private).unwrap().sign(b"text");
    assert!(TrustedKeys::load(&[sample("sample.key.pub"), public.clone()]).unwrap().verify(b"text", &signature));
    assert!(!sample_keys().verify(b"text", &signature));
    assert!(SigningKey::load(&public).err().unwrap().to_string().contains("no Ed25519 private key"));
    assert!(TrustedKeys::load(&[private]).err().unwrap().to_string().contains("no Ed25519 public key"));
}

#[test]
fn a_manifest_cut_anywhere_is_refused_as_such() {
    let bytes = fs::read(sample("manifest")).unwrap();
    for length in 0..bytes.len() {
        assert!(Manifest::verify(&bytes[..length], &sample_keys()).unwrap_err().message.contains("cut short"));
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
