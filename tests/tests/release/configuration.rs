//! Every configuration that the old manual shows or describes.

use std::fs;

use nsswarm_lab::command::write_private;
use nsswarm_lab::{CommandExt, Pki, command, daemon, sh, write};

use crate::version::{self, Version, old_source};

/// Completes an example that shows only other tables, or only parts of this one.
const SOURCE: &str = "[source]\nkind = 'ldap'\nservers = ['ldap://127.0.0.1']\nbase = 'dc=a'\n";

/// A bundle that 0.1.0 wrote, with its keys. It stands for the seed.
const BUNDLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../daemon/tests/fixtures/bundle-1"
);

/// Between them, these set every key of the old manual's tables.
const WITH_EVERY_KEY: [&str; 3] = [
    include_str!("every-key.toml"),
    "[source]\nkind = 'nis'\ndomain = 'cluster'\nservers = ['[::1]:834']\nnetid = true\n",
    "[source]\nkind = 'bundle'\nurls = ['https://name:password@localhost/accounts/']\n\
     public_key_files = ['/etc/nsswarm/fleet.key.pub']\nca_file = '/etc/nsswarm/ca.pem'\n",
];

/// Writes the files that the configurations name, since `nsswarm check` reads them.
fn write_secrets() {
    write_private("/etc/nsswarm/bind-password", "secret\n");
    sh(&format!(
        "mkdir -p /usr/local/share; cp -r {BUNDLE} /usr/local/share/nsswarm; cd {BUNDLE}
        install -m 600 sample.key /etc/nsswarm/fleet.key; cp sample.key.pub /etc/nsswarm/fleet.key.pub"
    ));
    let pki = Pki::new("site");
    let client = pki.localhost();
    fs::copy(&pki.ca_file, "/etc/nsswarm/ca.pem").unwrap();
    fs::copy(&client.cert_file, "/etc/nsswarm/client.pem").unwrap();
    fs::copy(&client.key_file, "/etc/nsswarm/client.key").unwrap();
}

/// The demo's configuration, and each block of the manual that is marked `toml`.
fn examples() -> Vec<String> {
    let mut examples = vec![fs::read_to_string(old_source("demo/config.toml")).unwrap()];
    for page in fs::read_dir(old_source("docs")).unwrap() {
        let text = fs::read_to_string(page.unwrap().path()).unwrap();
        for block in text.split("```toml\n").skip(1) {
            let (example, _) = block.split_once("```").unwrap();
            if example.contains("[source]") {
                examples.push(example.to_owned());
            } else {
                examples.push(format!("{SOURCE}{example}"));
            }
        }
    }
    examples
}

#[test]
fn every_example_and_key_of_the_old_manual_is_accepted() {
    version::test(|| {
        Version::Old.install();
        write_secrets();
        let mut configs = examples();
        assert_eq!(configs.len(), 15);
        configs.extend(WITH_EVERY_KEY.map(String::from));

        for version in [Version::Old, Version::New] {
            let program = version.program();
            for config in &configs {
                write(daemon::CONFIG, config);
                let done = command(&program).arg("check").finish();
                assert!(done.succeeded(), "{version:?} refuses\n{config}\n{done:?}");
            }
        }
    });
}
