//! What several topics need.

use std::ops::Range;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::ldif::{self, BASE};
use nsswarm_lab::pam::{self, Verdict};
pub use nsswarm_lab::shorthand::{assert_has, nsswarm};
use nsswarm_lab::*;
use serde_json::Value;

/// The folder that a `files` source reads.
pub const ACCOUNTS: &str = "/srv/accounts";
pub const NOBODY: u32 = 65534;
const FLEET_KEY: &str = "/srv/keys/fleet.key";

/// The tables that serve each user's `description` as their SSH key.
pub const SSH_KEYS: &str =
    "[source.users.attributes]\nssh_key = \"description\"\n[accounts]\nssh_keys = true\n";

/// The name of a user of [`Site::generate`].
pub fn name(index: u32) -> String {
    format!("u{index:06}")
}

pub fn dn(user: &str) -> String {
    format!("uid={user},ou=people,{BASE}")
}

pub fn dns(users: Range<u32>) -> impl Iterator<Item = String> {
    users.map(|index| dn(&name(index)))
}

/// The LDIF of [`Site::generate`], in which each user may be given a `shadowExpire`.
pub fn site_ldif(users: u32) -> String {
    let class = "objectClass: posixAccount\n";
    let classes = format!("{class}objectClass: shadowAccount\n");
    Site::generate(users).ldif().replace(class, &classes)
}

/// Starts a slapd that holds [`site_ldif`], and tells of changes.
#[track_caller]
pub fn start_slapd(users: u32) -> Slapd {
    let options = SlapdOptions {
        syncprov: true,
        logged: false,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&site_ldif(users), options)
}

/// Replaces an attribute of each of these users. With no values, it removes the attribute.
#[track_caller]
pub fn set(slapd: &Slapd, users: Range<u32>, attribute: &str, values: &[&str]) {
    let changes = dns(users).map(|dn| ldif::change(&dn, "replace", attribute, values));
    slapd.apply(changes.collect::<String>());
}

#[track_caller]
pub fn expire(slapd: &Slapd, users: Range<u32>) {
    set(slapd, users, "shadowExpire", &["100"]);
}

/// Has the server stop showing expiry dates, with no edit of any entry.
#[track_caller]
pub fn hide_expiry_dates(slapd: &mut Slapd) {
    slapd.options.database = "access to attrs=shadowExpire by * none\naccess to * by * read".into();
    // A slapd that is killed has not stored its contextCSN, and comes back with an older one.
    slapd.terminate();
    slapd.restart();
}

/// Makes a key pair, and returns the line of its public half.
#[track_caller]
pub fn new_key(comment: &str) -> String {
    let path = format!("/tmp/{comment}");
    sh(&format!(
        "ssh-keygen -q -t ed25519 -N '' -C {comment} -f {path}; cat {path}.pub"
    ))
}

/// The configuration of a daemon that reads its source only when it is told to. `more` may begin
/// with keys of `[refresh]`.
pub fn manual(source: &str, more: &str) -> String {
    format!(
        "{source}\n[metrics]\nlisten = \"off\"\n[refresh]\non_miss = false\nwatch = false\n\
         interval = \"1h\"\nfull_interval = \"2h\"\n{more}\n"
    )
}

/// [`Daemon::serve_on`] the local host, with the [`manual`] configuration.
#[track_caller]
pub fn serve(source: &str, more: &str) -> Daemon {
    Daemon::serve_on(&Host::local(), &manual(source, more))
}

/// Makes the fleet's key, and returns the `[publish]` table of a head, left open for more keys.
#[track_caller]
pub fn publish(head: &str) -> String {
    nsswarm(&format!("keygen --out {FLEET_KEY}"), 0);
    format!("[publish]\ndirectory = \"/srv/{head}\"\nsigning_key_file = \"{FLEET_KEY}\"\n")
}

/// Starts a head on a host of its own. It publishes in `/srv/NAME`.
#[track_caller]
pub fn start_head(name: &str, source: &str, more: &str) -> Daemon {
    let config = manual(source, &(publish(name) + more));
    Daemon::serve_on(&Host::node(name), &config)
}

/// Starts the head again, with neither its store nor its published folder.
#[track_caller]
pub fn rebuild(head: &mut Daemon, source: &str) {
    head.power_off();
    head.host.remove_folder(DURABLE);
    let name = head.host.name();
    head.host.remove_folder(&format!("/srv/{name}"));
    head.write_config(&manual(source, &publish(name)));
    head.restart();
    head.refresh();
}

/// The `[source]` table of a node that reads the folders of these heads.
pub fn bundle(heads: &[&str]) -> String {
    let urls = Vec::from_iter(heads.iter().map(|head| format!("file:///srv/{head}/")));
    format!(
        "[source]\nkind = \"bundle\"\nurls = {urls:?}\npublic_key_files = [\"{FLEET_KEY}.pub\"]\n"
    )
}

/// Runs `nsswarm` on the local host as an ordinary user, whatever its status.
#[track_caller]
pub fn nsswarm_as_nobody(arguments: &str) -> Finished {
    command_as(NOBODY, product::PROGRAM)
        .args(arguments.split(' '))
        .finish()
}

/// Runs a `refresh` that may leave the daemon degraded.
#[track_caller]
pub fn try_refresh(daemon: &Daemon) {
    let done = daemon.nsswarm(&["refresh"]);
    assert!(done.code() < 2, "nsswarm refresh: {done:?}");
}

#[track_caller]
pub fn is_holding(daemon: &Daemon) -> bool {
    daemon.status()["guard_holding"].as_bool().unwrap()
}

/// The id of the newest edition in the history.
#[track_caller]
pub fn latest_edition(daemon: &Daemon) -> String {
    let history = daemon.host.nsswarm_json("history --json");
    history[0]["id"].as_str().unwrap().to_owned()
}

/// What `nsswarm ssh-keys` gives sshd on the local host.
#[track_caller]
pub fn keys_of(user: &str) -> String {
    let done = Host::local().nsswarm(&["ssh-keys", user]);
    assert!(done.succeeded(), "{done:?}");
    done.stdout
}

/// Whether the user resolves on the local host, and `pam_warm.so` lets them in.
#[track_caller]
pub fn admits(user: &str) -> bool {
    pam::admits(&Host::local(), user)
}

/// How many of these users the local host [`admits`].
#[track_caller]
pub fn count_admitted(users: Range<u32>) -> usize {
    users.filter(|&index| admits(&name(index))).count()
}

/// Whether the user still resolves on the local host, and `pam_warm.so` keeps them out.
#[track_caller]
pub fn refuses(user: &str) -> bool {
    getent("passwd", user).is_some() && pam::verdict(&Host::local(), user) != Verdict::Admitted
}

/// Gives a service a stack of `pam_warm.so` alone, and returns a program that takes a user and the
/// service, and prints PAM's result.
#[track_caller]
pub fn account_client(host: &Host, service: &str) -> PathBuf {
    product::require_pam_module();
    let stack = "account required pam_warm.so\n";
    host.write(&format!("/etc/pam.d/{service}"), stack);
    let source = pam::ACCOUNT_CLIENT
        .replace("argc != 2", "argc != 3")
        .replace("start(\"lab\"", "start(argv[2]");
    compile_c("account-by-service", &source, &["-ldl"])
}

/// Whether `pam_warm.so` lets a user who resolves in through this service.
#[track_caller]
pub fn admits_through(host: &Host, user: &str, service: &str) -> bool {
    assert!(host.getent("passwd", user).is_some(), "no user {user}");
    let client = account_client(host, service);
    host.command(client).args([user, service]).run() == "0"
}

/// The `login` object of `nsswarm explain ARGUMENTS --json`, as its verdict and its reasons.
#[track_caller]
pub fn explained(host: &Host, arguments: &str) -> (bool, Vec<String>) {
    let login = &host.nsswarm_json(&format!("explain {arguments} --json"))["login"];
    let reasons = serde_json::from_value(login["reasons"].clone());
    (login["admitted"].as_bool().unwrap(), reasons.unwrap())
}

/// The entries of `blocks` in the daemon's status.
#[track_caller]
pub fn blocks_of(daemon: &Daemon) -> Vec<Value> {
    daemon.status()["blocks"].as_array().unwrap().clone()
}

/// The seconds since 1970.
pub fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_secs()
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

/// Listens at the sandbox's `/dev/log`.
pub struct Syslog(UnixDatagram);

impl Syslog {
    #[track_caller]
    pub fn start() -> Self {
        assert!(sandbox::is_inside());
        let socket = UnixDatagram::bind("/dev/log").unwrap();
        socket.set_nonblocking(true).unwrap();
        sh("chmod 666 /dev/log");
        Self(socket)
    }

    /// Reads on until a message of `authpriv` has all of these parts.
    #[track_caller]
    pub fn expect(&self, parts: &[&str]) {
        let mut buffer = [0; 4096];
        until(&format!("syslog is told {parts:?}"), || {
            let size = self.0.recv(&mut buffer).unwrap_or(0);
            let message = String::from_utf8_lossy(&buffer[..size]);
            let is_authpriv = (80..88).any(|code| message.starts_with(&format!("<{code}>")));
            is_authpriv && parts.iter().all(|part| message.contains(part))
        });
    }
}

#[track_caller]
pub fn rename(slapd: &Slapd, user: &str, new_name: &str) {
    let dn = dn(user);
    slapd.apply(format!(
        "dn: {dn}\nchangetype: modrdn\nnewrdn: uid={new_name}\ndeleteoldrdn: 1\n"
    ));
}
