//! A head, its nodes and their keys.

use std::fs;
use std::path::{Path, PathBuf};

use nsswarm::bundle::keys::{SigningKey, TrustedKeys};
use nsswarm::bundle::manifest::Manifest;
use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::nginx::{PRINTED_FOLDER, PRINTED_LISTEN};
use nsswarm_lab::{Daemon, Host, Site, User, write};

/// Where the head publishes.
pub const FOLDER: &str = PRINTED_FOLDER;
pub const FOLDER_URL: &str = "file:///srv/www/accounts/";
pub const MANIFEST: &str = "/srv/www/accounts/manifest";
pub const KEY: &str = "/srv/keys/fleet.key";
pub const ACCOUNTS: &str = "/srv/accounts";

/// For a daemon that acts only when it is told to.
pub const IDLE: &str = "interval = \"1h\"\nfull_interval = \"1h\"\non_miss = false\nwatch = false";
/// For a daemon that acts only when it is told to, or when a long poll is answered.
pub const WATCHING: &str = "interval = \"1h\"\nfull_interval = \"1h\"\non_miss = false";
pub const BRISK: &str = "interval = \"200ms\"\non_miss = false";

#[track_caller]
pub fn keygen(path: &str) {
    let done = Host::local().nsswarm(&["keygen", "--out", path]);
    assert!(done.succeeded(), "{done:?}");
}

/// The tables that follow `[source]`, with `refresh` as the keys of `[refresh]`.
pub fn settings(refresh: &str) -> String {
    format!("\n[refresh]\n{refresh}\n[metrics]\nlisten = \"off\"\n")
}

pub fn head_config(source: &str, key: &str, refresh: &str) -> String {
    format!(
        "{source}{}[publish]\ndirectory = \"{FOLDER}\"\nsigning_key_file = \"{key}\"\n",
        settings(refresh)
    )
}

/// The line of `[publish]` that makes a head listen where the manual has it.
pub fn listen() -> String {
    format!("listen = \"{PRINTED_LISTEN}\"\n")
}

/// Left open so that more keys may follow.
pub fn bundle_source(urls: &[&str], keys: &[&str]) -> String {
    let keys: Vec<_> = keys.iter().map(|key| format!("{key}.pub")).collect();
    format!("[source]\nkind = \"bundle\"\nurls = {urls:?}\npublic_key_files = {keys:?}\n")
}

pub fn node_config(urls: &[&str], refresh: &str) -> String {
    bundle_source(urls, &[KEY]) + &settings(refresh)
}

#[track_caller]
pub fn start_node(name: &str, config: &str) -> Daemon {
    let host = Host::node(name);
    host.nsswitch("files warm");
    Daemon::start_on(&host, config)
}

/// A head on the local host, with `files` as its source.
pub struct Head {
    pub daemon: Daemon,
    pub site: Site,
}

impl Head {
    #[track_caller]
    pub fn start(refresh: &str) -> Self {
        Self::start_with(refresh, "")
    }

    /// `publish` holds further keys of `[publish]`.
    #[track_caller]
    pub fn start_with(refresh: &str, publish: &str) -> Self {
        keygen(KEY);
        let site = Site::generate(40);
        let config = head_config(&site.write_files(ACCOUNTS), KEY, refresh) + publish;
        let daemon = Daemon::start(&config);
        until_published(&daemon);
        Self { daemon, site }
    }

    /// Adds a user, and waits for the bundle that has them. Returns their passwd line.
    #[track_caller]
    pub fn add_user(&mut self, name: &str) -> Option<String> {
        let user = User::new(
            name,
            5000 + self.site.users.len() as u32,
            self.site.groups[0].gid,
        );
        self.site.users.push(user.clone());
        self.site.write_files(ACCOUNTS);
        self.daemon.refresh();
        until_published(&self.daemon);
        Some(user.line())
    }
}

pub fn snapshot(daemon: &Daemon) -> Vec<u8> {
    fs::read(daemon.host.path(SNAPSHOT)).unwrap_or_default()
}

/// The snapshot's records as one payload, however they are split between base and overlay.
pub fn payload(daemon: &Daemon) -> Vec<u8> {
    let live = nsswarm_host::files::read(&daemon.host.path(SNAPSHOT));
    let whole = live.ok().flatten().map(|payload| payload.folded());
    whole.map_or_else(Vec::new, |whole| whole.bytes().to_vec())
}

/// Waits until every node serves what the head does.
#[track_caller]
pub fn until_equal(head: &Daemon, nodes: &[Daemon]) {
    nsswarm_lab::until("every node has the head's snapshot", || {
        let wanted = payload(head);
        !wanted.is_empty() && nodes.iter().all(|node| payload(node) == wanted)
    });
}

/// Waits until the manifest names the snapshot that `head` serves, whose header holds its id.
#[track_caller]
pub fn until_published(head: &Daemon) {
    nsswarm_lab::until("the head has published", || {
        let Some(manifest) = published() else {
            return false;
        };
        snapshot(head)
            .windows(32)
            .take(128)
            .any(|bytes| bytes == manifest.payloads[0].id.as_bytes())
    });
}

/// The manifest in the folder, whichever of the keys beside `KEY` signed it.
fn published() -> Option<Manifest> {
    let files = fs::read_dir(Path::new(KEY).parent()?).ok()?;
    let mut files = Vec::from_iter(files.flatten().map(|file| file.path()));
    files.retain(|file| file.extension().is_some_and(|it| it == "pub"));
    Manifest::verify(&fs::read(MANIFEST).ok()?, &TrustedKeys::load(&files).ok()?).ok()
}

#[track_caller]
pub fn manifest() -> Manifest {
    published().expect("a manifest")
}

#[track_caller]
pub fn write_manifest(manifest: &Manifest, key: &str) {
    write(
        MANIFEST,
        manifest.sign(&SigningKey::load(key.as_ref()).unwrap()),
    );
}

pub fn payload_file(manifest: &Manifest) -> PathBuf {
    Path::new(FOLDER).join(manifest.payloads[0].file_name())
}

/// Demands that `nsswarm refresh` fails with `cause`, and that status says so too.
#[track_caller]
pub fn assert_refused(node: &Daemon, cause: &str) {
    let done = node.nsswarm(&["refresh"]);
    assert!(
        done.code() == 1 && done.text().contains(cause),
        "expected {cause:?}: {done:?}"
    );
    let status = node.status();
    assert!(
        status["last_error"].to_string().contains(cause),
        "expected {cause:?}: {status}"
    );
    assert_eq!(node.health(), 1);
}
