use std::collections::BTreeSet;

use nsswarm_core::PayloadDelta;
use nsswarm_proto::Section;

use super::*;
use crate::bundle::patch::{LONGEST_CHAIN, Patch, budget};
use crate::bundle::payload::Link;
use crate::bundle::prune::MOST_WHOLE_FILES;

const WITH_KEYS: &str = "[accounts]\nssh_keys = true\n";

/// An edition of these users, each with an alias, a key and five of `groups` groups.
fn site(uids: impl IntoIterator<Item = u32>, groups: u32) -> Edition {
    let mut accounts = Writer::new(false);
    let mut keys = Writer::new(false);
    let mut members = vec![Vec::new(); groups as usize];
    for uid in uids {
        let name = format!("u{uid:06}");
        let part = accounts.user(&NewUser {
            name: name.as_bytes(),
            shadowed: false,
            uid,
            gid: 800,
            gecos: format!("User {uid}").as_bytes(),
            home: format!("/home/{name}").as_bytes(),
            shell: b"/bin/bash",
        });
        accounts.alias(format!("{name}@site").as_bytes(), part);
        let mut random = fastrand::Rng::with_seed(uid.into());
        let gids = [(); 5].map(|()| random.u32(..groups));
        accounts.member(name.as_bytes(), uid, &gids);
        let key = blake3::hash(name.as_bytes()).to_hex();
        keys.record(Section::SshKeys, name.as_bytes(), uid, key.as_bytes());
        for gid in gids {
            members[gid as usize].push(name.clone());
        }
    }
    for (gid, names) in (1000..).zip(&members) {
        let names: Vec<_> = names.iter().map(String::as_bytes).collect();
        accounts.group(format!("g{gid}").as_bytes(), gid, &names);
    }
    let sidecars = Sidecars::from([(Sidecar::SshKeys, payload(keys))]);
    Edition::new(payload(accounts), sidecars)
}

fn payload(writer: Writer) -> Arc<Payload> {
    Arc::new(Payload::of(&writer).unwrap())
}

impl Folder {
    fn remove_whole_files(&self) {
        for path in self.files(".zst") {
            fs::remove_file(path).unwrap();
        }
    }

    /// Whether a node that holds `held` comes to hold `wanted`.
    async fn leads(&self, held: &Edition, wanted: &Edition) -> bool {
        let offer = self.offer(WITH_KEYS, holding(held, 0)).await;
        offer.is_ok_and(|offer| offer.edition.serves_the_same(wanted))
    }
}

#[tokio::test]
async fn one_new_user_among_fifty_thousand_takes_little_with_aliases_and_keys_too() {
    let old = site((1..=50_001).filter(|&uid| uid != 20_000), 5000);
    let new = site(1..=50_001, 5000);
    let head = Folder::empty();
    head.publish_edition(&old, 100);
    head.publish_edition(&new, 101);
    head.remove_whole_files();
    let sizes = head.files("").into_iter();
    let size: u64 = sizes.map(|path| path.metadata().unwrap().len()).sum();
    assert!(size <= 2048, "{size} bytes");
    assert!(head.leads(&old, &new).await);
}

#[tokio::test]
async fn a_large_payload_is_a_base_and_a_short_chain_of_patches() {
    let folder = Folder::empty();
    let head = folder.head();
    let mut edition = site(1..2000, 200);
    let mut bases = BTreeSet::new();
    for count in 2001..2400 {
        let behind = std::mem::replace(&mut edition, site(1..count, 200));
        head.publish(&bundle(&edition, 100), at(100)).unwrap();
        bases.insert(folder.payload_file());
        if count % 19 == 0 {
            assert!(folder.leads(&behind, &edition).await);
            assert_eq!(
                folder.fetch().await.unwrap().edition.snapshot.id,
                edition.snapshot.id
            );
        }
    }
    assert!((2..8).contains(&bases.len()), "{} bases", bases.len());
}

#[tokio::test]
async fn a_head_mends_a_chain_that_has_lost_a_patch() {
    let folder = Folder::empty();
    let head = folder.head();
    let editions = Vec::from_iter((2000..2010).map(|count| site(1..count, 200)));
    for edition in &editions {
        head.publish(&bundle(edition, 100), at(100)).unwrap();
    }
    for path in folder.files(".patch") {
        fs::write(path, "damaged").unwrap();
    }
    assert_fails(folder.fetch().await, ".patch");
    assert_fails(folder.mirror("").probe_patches().await, ".patch");
    head.publish(&bundle(&editions[9], 101), at(101)).unwrap();
    assert!(folder.leads(&editions[8], &editions[9]).await);
    folder.mirror("").probe_patches().await.unwrap();
}

#[tokio::test]
async fn a_recent_manifest_can_still_be_read_after_large_changes() {
    let folder = Folder::empty();
    let recent = site(1..2001, 200);
    folder.publish_edition(&site(1..2000, 200), 100);
    folder.publish_edition(&recent, 100);
    let manifest = fs::read(folder.path("manifest")).unwrap();
    for first in (1..=8).map(|step| 300 * step) {
        folder.publish_edition(&site(first..first + 2000, 200), 100);
    }
    let sizes = folder.files(".patch").into_iter();
    let size: u64 = sizes.map(|path| path.metadata().unwrap().len()).sum();
    assert!(size > 2 * budget(folder.manifest().payload().unwrap()));
    fs::write(folder.path("manifest"), manifest).unwrap();
    let offer = folder.fetch().await.unwrap();
    assert_eq!(offer.edition.snapshot.id, recent.snapshot.id);
}

#[tokio::test]
async fn a_node_any_number_of_changes_behind_gets_by_on_patches() {
    let head = Folder::empty();
    // Users come and go, and the accounts return to states that they had before.
    let counts = (20..40).chain((10..40).rev()).chain(10..15);
    let editions: Vec<_> = counts.map(|count| site(1..count, 8)).collect();
    for edition in &editions {
        head.publish_edition(edition, 100);
    }
    head.remove_whole_files();
    for held in &editions {
        assert!(head.leads(held, editions.last().unwrap()).await);
    }
}

#[tokio::test]
async fn a_node_takes_the_whole_on_any_doubt() {
    let [old, new, other] = [20, 21, 30].map(|count| site(1..count, 8));
    let head = Folder::empty();
    head.publish_edition(&old, 100);
    head.publish_edition(&new, 101);
    assert!(head.leads(&other, &new).await, "no step starts there");

    let path = head.path(&head.manifest().payloads[0].patch_name().unwrap());
    let good = fs::read(&path).unwrap();
    let cut = good[..good.len() - 1].to_vec();
    for bad in [cut, good.repeat(2), vec![0; good.len()]] {
        fs::write(&path, bad).unwrap();
        assert!(head.leads(&old, &new).await, "the patch is damaged");
    }
    fs::remove_file(&path).unwrap();
    assert!(head.leads(&old, &new).await, "the patch is missing");

    let astray = PayloadDelta::between(None, Some(&old.snapshot), Some(&other.snapshot));
    let astray = Patch::after(None, astray).unwrap();
    for content in [astray, b"nsswarm-patch 3\n".into()] {
        let (link, content) = Link::seal(head.manifest().cipher, content);
        fs::write(head.path(&link.file_name(None, patch::EXTENSION)), content).unwrap();
        head.sign_again(|payloads| payloads[0].patch = Some(link));
        assert!(head.leads(&old, &new).await, "the signed patch is no use");
    }
}

#[test]
fn the_folder_stays_bounded_under_constant_change() {
    let head = Folder::empty();
    for number in 0..LONGEST_CHAIN + 20 {
        let mut edition = edition(&format!("u{number}"));
        edition.sidecars.clear();
        head.publish_edition(&edition, 100);
    }
    assert_eq!(head.files(".zst").len(), MOST_WHOLE_FILES);
    assert!((64..=LONGEST_CHAIN).contains(&head.files(".patch").len()));
}
