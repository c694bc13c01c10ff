//! The host's own NIS settings. At boot they may appear after the daemon has started, so nothing
//! here is remembered.

use std::net::Ipv4Addr;

use nsswarm_core::Failure;

use super::xdr::{Error, Reader};
use super::yp_conf::{self, PATH, YpConf};

fn read_text(path: &str) -> String {
    let bytes = std::fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&nsswarm_core::text::decode(&bytes)).into_owned()
}

fn conf() -> YpConf {
    yp_conf::parse(&read_text(PATH))
}

/// The kernel's NIS domain, else that of `/etc/defaultdomain`, else the only one in `/etc/yp.conf`.
pub fn domain() -> Result<String, Failure> {
    let names = nix::sys::utsname::uname();
    let of_kernel = names.map(|names| names.domainname().to_string_lossy().into_owned());
    let of_file = read_text("/etc/defaultdomain");
    for text in [of_kernel.unwrap_or_default(), of_file] {
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        if let Some(word) = lines.find_map(|line| line.split_whitespace().next())
            && word != "(none)"
        {
            return Ok(word.to_owned());
        }
    }
    let no_domain = "this host has no NIS domain; set `domain` under [source]";
    match conf().domains()[..] {
        [only] => Ok(only.to_owned()),
        _ => Err(Failure::unreachable(no_domain)),
    }
}

/// Whether libnss_nis on this host takes the adjunct map for a shadow map that the server lacks.
pub(super) fn adjunct_as_shadow() -> bool {
    read_text("/etc/default/nss").lines().any(|line| {
        let setting = line.split('#').next().unwrap_or_default();
        let (key, value) = setting.split_once('=').unwrap_or_default();
        key.trim() == "ADJUNCT_AS_SHADOW" && value.trim() == "TRUE"
    })
}

/// The servers in `/etc/yp.conf`, else the one that ypbind is bound to. Never empty.
pub(super) fn servers(domain: &str) -> Result<Vec<String>, Failure> {
    let listed = Vec::from_iter(conf().servers(domain).into_iter().map(String::from));
    if !listed.is_empty() {
        return Ok(listed);
    }
    let file = |version: u8| {
        std::fs::read(format!("/var/yp/binding/{domain}.{version}")).unwrap_or_default()
    };
    let bound = binding_2(&file(2)).or_else(|| binding_3(&file(3)).ok().flatten());
    let message = format!(
        "{PATH} names no server for the domain {domain}, ypbind is bound to none, and broadcast is not supported; set \
         `servers` under [source]"
    );
    Ok(vec![bound.ok_or(Failure::unreachable(message))?])
}

/// ypbind's port, a status in host order, and the server's address and port.
fn binding_2(file: &[u8]) -> Option<String> {
    let (status, address) = (file.get(2..)?.first_chunk()?, file.get(6..)?.first_chunk()?);
    (u32::from_ne_bytes(*status) == 1).then(|| Ipv4Addr::from(*address).to_string())
}

/// An optional netconfig and netbuf, then the server's name.
fn binding_3(file: &[u8]) -> Result<Option<String>, Error> {
    let mut reader = Reader(file);
    let strings =
        |reader: &mut Reader, count| (0..count).try_for_each(|_| reader.bytes().map(drop));
    if reader.flag()? {
        strings(&mut reader, 1)?;
        reader.skip_words(2)?;
        strings(&mut reader, 3)?;
        let libraries = reader.word()?;
        strings(&mut reader, libraries)?;
        reader.skip_words(8)?;
    }
    if reader.flag()? {
        reader.skip_words(1)?;
        strings(&mut reader, 1)?;
    }
    let name = str::from_utf8(reader.bytes()?).unwrap_or_default();
    Ok((!name.is_empty()).then(|| name.to_owned()))
}
