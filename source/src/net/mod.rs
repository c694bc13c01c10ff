//! Reaching a server or a mounted folder, with a deadline on every exchange.

pub mod deadline;
pub mod kerberos;
pub mod ldap;
mod library;
#[cfg(test)]
pub(crate) mod mock;
pub mod mount;
mod renewed;
pub mod tcp;
pub mod tls;

/// Starts a thread that nobody waits for, not even at exit.
fn spawn(name: &str, job: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(job).map(drop)
}

/// Reads the file that the configuration names under `key`.
fn read_file(key: &str, path: &std::path::Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    std::fs::read(path).map_err(|error| {
        anyhow::anyhow!("cannot read {key} {shown}: {error}; check its path, owner and mode")
    })
}
