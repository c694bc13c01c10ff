//! Makes the fixtures of a release. `tests/fixtures/README.md` says how to run it.

mod directory;
mod interface;

use std::env;

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::release::{self, PUBLISHED, Release, V0_1, V0_2, V0_3, replay};
use nsswarm_lab::{CommandExt, Daemon, Host, command, sandbox, sh, slapd, write};

const TRUST: &str = "public_key_files = [\"/srv/keys/fleet.key.pub\"]\n";
const QUIET: &str =
    "\n[metrics]\nlisten = \"off\"\n\n[refresh]\ninterval = \"1h\"\nfull_interval = \"1h\"\n";

/// The samples whose answers are recorded.
const STORED: [&str; 4] = ["direct", "head", "held", "node"];

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [version, part] = arguments.as_slice() else {
        panic!("usage: record-release VERSION samples|answers");
    };
    let release = [V0_1, V0_2, V0_3]
        .into_iter()
        .find(|release| release.0 == version)
        .expect("a version that tests/src/release.rs names");
    match part.as_str() {
        "samples" => sandbox::main(&[], || make_samples(release)),
        "answers" => sandbox::main(&[], || record_answers(release)),
        other => panic!("{other} is neither `samples` nor `answers`"),
    }
}

fn make_samples(release: Release) {
    sh("nsswarm keygen --out /srv/keys/fleet.key");
    save_folder(release, "/srv/keys", "keys");
    make_direct(release);
    make_plain_and_held(release);
    make_fleet(release);
}

fn record_answers(release: Release) {
    let host = Host::local();
    let save = |outputs: replay::Outputs| {
        for (name, output) in outputs {
            write(release.path(&name), output);
        }
        host.remove_folder(PUBLISHED);
    };
    save(replay::published(release, &host));
    save(replay::seed(release, &host));
    for sample in STORED {
        if release.has_logins() {
            save(edition_ids(release, sample));
        }
        save(replay::stored(release, &host, sample));
    }
    if release == V0_2 {
        save(replay::commands(&host));
        save(interface::metrics());
        save(interface::runs());
    }
}

/// The ids in a sample's history, as an admin may have noted them before an upgrade.
fn edition_ids(release: Release, sample: &str) -> replay::Outputs {
    let daemon = release.start_stored(&Host::local(), sample);
    let history = daemon.host.nsswarm_json("history --json");
    release::wipe(daemon);
    let mut ids = String::new();
    for edition in history.as_array().unwrap() {
        ids += &format!("{}\n", edition["id"].as_str().unwrap());
    }
    vec![(format!("{sample}/edition-ids"), ids)]
}

fn direct_config(release: Release) -> String {
    let mut config = slapd::source(&["ldap://127.0.0.1:389"]);
    config += "\n[source.users]\nattributes = { password = \"userPassword\" }\n";
    config += QUIET;
    if release.has_logins() {
        config += "watch = false\naccept_shrink_after = \"never\"\n\n[automount]\n";
        config +=
            "\n[access]\ndeny_users = [\"emil\"]\n\n[accounts]\nshadow = true\nssh_keys = true\n";
    } else {
        config += "accept_shrink_after = \"never\"\n\n[accounts]\nshadow = true\n";
    }
    config
}

fn node_config(release: Release) -> String {
    let mut config =
        format!("[source]\nkind = \"bundle\"\nurls = [\"file://{PUBLISHED}/\"]\n{TRUST}{QUIET}");
    if release.has_logins() {
        config += "\n[automount]\n\n[accounts]\nssh_keys = true\n";
    }
    config
}

fn save_folder(release: Release, from: impl AsRef<std::ffi::OsStr>, name: &str) {
    let script = r#"rm -rf "$1"; mkdir -p "$1"; cp -r --no-preserve=mode "$0/." "$1"
        find "$1" -type d -empty -delete"#;
    command("sh")
        .args(["-ec", script])
        .arg(from)
        .arg(release.path(name))
        .run();
}

/// Stops the daemon in good order, and saves its configuration and its durable folder.
fn save_stored(release: Release, sample: &str, daemon: &mut Daemon) {
    assert!(daemon.terminate().success());
    let host = &daemon.host;
    save_folder(release, host.path(DURABLE), &format!("{sample}/durable"));
    let modes = host.sh(&format!(
        "find {DURABLE} -type f -printf '%m %P\\n' | sort -k2"
    ));
    write(release.path(&format!("{sample}/modes")), modes + "\n");
    let config = host.sh("cat /etc/nsswarm/config.toml");
    write(
        release.path(&format!("{sample}/config.toml")),
        config + "\n",
    );
}

fn pin_the_edition_before(host: &Host) {
    let history = host.nsswarm_json("history --json");
    host.nsswarm_exits(&format!("pin {}", history[1]["id"].as_str().unwrap()), 0);
}

fn make_direct(release: Release) {
    let slapd = directory::start_slapd();
    let mut daemon = release::start(&Host::local(), &direct_config(release));
    daemon.refresh();
    for edit in [
        directory::replace_fay_by_gus,
        directory::add_hugo,
        directory::break_anas_shell,
    ] {
        edit(&slapd);
        daemon.refresh();
    }
    if release.has_logins() {
        sh("nsswarm block bob; nsswarm block gus");
        pin_the_edition_before(&daemon.host);
    }
    save_stored(release, "direct", &mut daemon);
    release::wipe(daemon);
}

fn make_plain_and_held(release: Release) {
    let slapd = directory::start_slapd();
    let mut daemon = release::start(&Host::local(), &direct_config(release));
    daemon.refresh();
    save_stored(release, "plain", &mut daemon);
    directory::shrink(&slapd);
    daemon.restart();
    daemon.host.nsswarm_exits("refresh", 1);
    save_stored(release, "held", &mut daemon);
    release::wipe(daemon);
}

fn make_fleet(release: Release) {
    let save_published = |index: usize| {
        let name = format!("published/{}/folder", release.published()[index]);
        save_folder(release, PUBLISHED, &name);
    };
    let slapd = directory::start_slapd();
    let publish = format!(
        "\n[publish]\ndirectory = \"{PUBLISHED}\"\nsigning_key_file = \"/srv/keys/fleet.key\"\n"
    );
    let mut head = release::start(&Host::local(), &(direct_config(release) + &publish));
    head.refresh();
    let mut node = release::start(&Host::node("node"), &node_config(release));

    directory::replace_fay_by_gus(&slapd);
    head.refresh();
    if release.has_logins() {
        sh("nsswarm block bob; nsswarm block dora; nsswarm seed --out /srv/seed");
        save_folder(release, "/srv/seed", "seed/folder");
    } else {
        save_folder(release, PUBLISHED, "seed/folder");
    }
    let seed = format!("\n[seed]\ndirectory = \"/srv/seed\"\n{TRUST}");
    write(
        release.path("seed/config.toml"),
        direct_config(release) + &seed,
    );
    save_published(0);
    node.refresh();

    if release.has_logins() {
        sh("nsswarm unblock dora");
        node.host.sh("nsswarm block gus");
    }
    directory::add_hugo(&slapd);
    head.refresh();
    save_published(1);
    node.refresh();
    save_stored(release, "node", &mut node);

    directory::break_anas_shell(&slapd);
    head.refresh();
    if release.has_logins() {
        pin_the_edition_before(&head.host);
    }
    save_stored(release, "head", &mut head);
    save_published(2);
    release::wipe(head);
}
