//! Finds and reads the old tool's files on this host. All the I/O of an import is here.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, bail, ensure};
use nsswarm_core::text;
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_proto::old_tool::{self, OldTool};

use super::{Autofs, Host, options, recognise};
use crate::autofs;
use crate::files::{text_of, unreadable};

/// The first version of sssd that reads a snippet whatever its owner and mode.
const READS_EVERY_SNIPPET: (u32, u32) = (2, 10);

pub struct OldFiles {
    pub tool: OldTool,
    /// The main file. It is empty where sssd is set up in conf.d alone.
    pub bytes: Vec<u8>,
    pub host: Host,
}

/// The file of the service that nsswitch.conf asks for users, or else of the only tool that is set
/// up.
pub fn in_use() -> Result<PathBuf> {
    let nsswitch = Nsswitch::load()?;
    let services = nsswitch.services("passwd");
    let mut named = Vec::new();
    let mut behind_compat = Vec::new();
    let mut unused = Vec::new();
    for tool in OldTool::ALL {
        let file = tool.main_path();
        let is_set_up = is_set_up(tool);
        if services.iter().any(|each| each.name == tool.service()) {
            // A yp.conf of comments alone is valid, and makes ypbind broadcast.
            if is_set_up || Path::new(file).exists() {
                named.push(file);
            }
        } else if is_set_up && nsswitch.reaches("passwd", tool.service()) {
            behind_compat.push(file);
        } else if is_set_up {
            unused.push(file);
        }
    }
    let by_likelihood = [named, behind_compat, unused];
    let likeliest = by_likelihood.into_iter().find(|files| !files.is_empty());
    match likeliest.as_deref() {
        None => bail!(
            "this host has settings in none of {}; name a file with --from, or write the configuration from nsswarm.toml(5)",
            OldTool::ALL.map(OldTool::main_path).join(", ")
        ),
        Some([only]) => Ok(only.into()),
        Some(several) => bail!(
            "any of {} may be in use; name one with --from",
            several.join(", ")
        ),
    }
}

/// Whether the tool's files hold a setting. One that this user may not read is taken to.
fn is_set_up(tool: OldTool) -> bool {
    let file = Path::new(tool.main_path());
    if tool == OldTool::Sssd && !snippet_paths(file).is_ok_and(|paths| paths.is_empty()) {
        return true;
    }
    match fs::read(file) {
        Ok(bytes) => !options::lines(&bytes).is_empty(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Reads `path`, and all else that the tool whose file it is would read.
pub fn read(path: &Path) -> Result<OldFiles> {
    let has_name = |tool: &OldTool| Path::new(tool.main_path()).file_name() == path.file_name();
    let by_name = OldTool::ALL.into_iter().find(has_name);
    let has_only_snippets =
        by_name == Some(OldTool::Sssd) && !path.exists() && !snippet_paths(path)?.is_empty();
    let bytes = if has_only_snippets {
        Vec::new()
    } else {
        read_file(path)?
    };
    let Some(tool) = recognise(&bytes).or(by_name) else {
        bail!(
            "{} is no sssd.conf, nslcd.conf or yp.conf; name one of those with --from",
            path.display()
        );
    };
    let ldap_conf = fs::read("/etc/ldap/ldap.conf");
    let ldap_conf = ldap_conf.or_else(|_| fs::read("/etc/openldap/ldap.conf"));
    let mut host = Host {
        sudo_ldap_conf: fs::read("/etc/sudo-ldap.conf").unwrap_or_default(),
        ldap_conf: ldap_conf.unwrap_or_default(),
        // Only root may read autofs's files on some hosts.
        autofs: what_autofs_reads().unwrap_or_default(),
        nsswitch: Nsswitch::load()?,
        nss_defaults: fs::read("/etc/default/nss").unwrap_or_default(),
        nis_domain: nsswarm_source::nis::host::domain().ok(),
        names: Some(nsswarm_host::nss::host_names),
        ..Host::default()
    };
    if tool == OldTool::Sssd {
        add_what_sssd_reads(path, &mut host)?;
    }
    Ok(OldFiles { tool, bytes, host })
}

fn add_what_sssd_reads(main: &Path, host: &mut Host) -> Result<()> {
    host.sssd_version = sssd_version();
    host.sshd_asks_sssd = crate::sshd::asks_sssd();
    host.shells = fs::read("/etc/shells").unwrap_or_default();
    host.has_sssd_ca_db = Path::new("/etc/sssd/pki/sssd_auth_ca_db.pem").exists();
    host.has_selinux = has_selinux();
    // The owner and mode of a copy say nothing about those of the original.
    let skips_open_snippets = main == Path::new(OldTool::Sssd.main_path())
        && host
            .sssd_version
            .is_some_and(|version| version < READS_EVERY_SNIPPET);
    for path in snippet_paths(main)? {
        let name = path.file_name().unwrap_or_default().display().to_string();
        if skips_open_snippets && !is_for_root_alone(&path) {
            host.skipped_snippets.push(name);
        } else {
            host.snippets.push((name, read_file(&path)?));
        }
    }
    Ok(())
}

fn what_autofs_reads() -> Result<Autofs> {
    let settings = autofs::Settings::read()?;
    let servers = settings.all("ldap_uri").join(" ");
    Ok(Autofs {
        servers: servers.split_whitespace().map(String::from).collect(),
        bases: settings.all("search_base"),
        class: settings.last("entry_object_class"),
        key: settings.last("entry_attribute"),
        value: settings.last("value_attribute"),
        addresses: autofs::maps_named_by_dn(&settings)?,
    })
}

fn has_selinux() -> bool {
    let is_on = |line: &str| matches!(line.trim(), "SELINUX=enforcing" | "SELINUX=permissive");
    Path::new("/sys/fs/selinux/enforce").exists()
        || text_of("/etc/selinux/config").lines().any(is_on)
}

/// False too if sssd is not installed.
pub(crate) fn sssd_reads_every_snippet() -> bool {
    sssd_version() >= Some(READS_EVERY_SNIPPET)
}

/// The first two numbers of the installed sssd's version.
fn sssd_version() -> Option<(u32, u32)> {
    let path = std::env::var("PATH").unwrap_or("/usr/bin".into());
    let output = Command::new("sssd")
        .arg("--version")
        .env("PATH", format!("{path}:/usr/sbin"))
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn is_for_root_alone(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|file| old_tool::is_for_root_alone(file.uid(), file.gid(), file.mode()))
}

/// The files in the conf.d beside `main`, in the order in which sssd reads them.
fn snippet_paths(main: &Path) -> Result<Vec<PathBuf>> {
    let folder = main.with_file_name("conf.d");
    let entries = match fs::read_dir(&folder) {
        Ok(entries) => entries,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(unreadable(&folder, &error)),
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry.map_err(|error| unreadable(&folder, &error))?;
        if old_tool::is_snippet(entry.file_name().as_encoded_bytes()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
    let shown = path.display();
    let text = text::decode_names(&bytes).map_err(|fault| anyhow!("{shown}: {fault}"))?;
    ensure!(
        !text.contains(&0),
        "{shown} holds NUL bytes, as UTF-16 with no byte-order mark does; save it as UTF-8"
    );
    Ok(text)
}
