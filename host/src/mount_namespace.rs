//! Shows this process other files than the host has, and leaves the host's as they are.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bincode::{Decode, Encode};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};

/// Where the new files are written. A private tmpfs covers it meanwhile.
const STAGE: &str = "/tmp";
const SELINUX_LABEL: &str = "security.selinux";

/// What is to be seen in the place of some files and folders. Each of those must exist.
#[derive(Clone, Default, Encode, Decode)]
pub struct Replacements {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// All that each folder holds, by file name.
    pub folders: BTreeMap<PathBuf, BTreeMap<String, Vec<u8>>>,
}

/// Moves this process, which must have one thread, into a mount namespace of its own.
pub fn enter(replacements: &Replacements) -> Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
    // Without this, the mounts below would show on the host too.
    let one_way = MsFlags::MS_REC | MsFlags::MS_SLAVE;
    mount(NONE, "/", NONE, one_way, NONE).context("cannot keep mounts private")?;
    mount(Some("tmpfs"), STAGE, Some("tmpfs"), MsFlags::empty(), NONE)
        .with_context(|| format!("cannot mount a tmpfs on {STAGE}"))?;
    umask(Mode::S_IWGRP | Mode::S_IWOTH);

    let mut stand_ins = (0..).map(|number| Path::new(STAGE).join(number.to_string()));
    let cover = |stand_in: &Path, path: &Path| {
        // A confined helper, such as unix_chkpwd, may read only files with the usual label.
        if let Ok(Some(label)) = xattr::get_deref(path, SELINUX_LABEL) {
            let _ = xattr::set(stand_in, SELINUX_LABEL, &label);
        }
        mount(Some(stand_in), path, NONE, MsFlags::MS_BIND, NONE)
            .with_context(|| format!("cannot mount over {}", path.display()))
    };
    for ((path, files), stand_in) in replacements.folders.iter().zip(&mut stand_ins) {
        fs::create_dir(&stand_in)?;
        for (name, content) in files {
            fs::write(stand_in.join(name), content)?;
        }
        cover(&stand_in, path)?;
    }
    for ((path, content), stand_in) in replacements.files.iter().zip(&mut stand_ins) {
        fs::write(&stand_in, content)?;
        cover(&stand_in, path)?;
    }
    Ok(umount2(STAGE, MntFlags::MNT_DETACH)?)
}
