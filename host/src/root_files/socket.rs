//! How a daemon that is not root gets the files installed.
//!
//! For each connection to [`SOCKET`], systemd runs `nsswarm install-files` as root. The request is
//! a line with the file's table and the content's size, and then the content. The answer is the
//! line `ok` and a warning on each further line, or the line `error` and the cause.

use std::io::{self, BufRead, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};

use super::{RootFile, check_size};

/// Only root and the daemon's group may connect to this.
pub const SOCKET: &str = "/run/nsswarm-install.socket";

const MAX_HEADER_BYTES: u64 = 64;
const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// Outlasts `RuntimeMaxSec` of nsswarm-install@.service.
const PATIENCE: Duration = Duration::from_secs(70);

/// The daemon's side of [`RootFile::install`].
pub fn ask(file: RootFile, content: &[u8]) -> anyhow::Result<Vec<String>> {
    let answer = converse(file, content).map_err(|error| {
        anyhow!(
            "cannot update {}, so the old ones stay: {SOCKET} gives no answer ({error}); run `systemctl \
             start nsswarm-install.socket`, and see `journalctl -u 'nsswarm-install*'`",
            file.description()
        )
    })?;
    match answer.split_once('\n').unwrap_or_default() {
        ("ok", warnings) => Ok(warnings.lines().map(String::from).collect()),
        (_, cause) => bail!("{cause}"),
    }
}

fn converse(file: RootFile, content: &[u8]) -> io::Result<String> {
    let mut socket = UnixStream::connect(SOCKET)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.write_all(format!("{} {}\n", file.table(), content.len()).as_bytes())?;
    if check_size(content.len()).is_ok() {
        socket.write_all(content)?;
    }
    let mut answer = String::new();
    match socket.take(MAX_ANSWER_BYTES).read_to_string(&mut answer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(answer),
    }
}

/// Root's side: answers one request.
pub fn answer(config_path: &Path, input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let answer = match serve(config_path, input) {
        Ok(warnings) => format!("ok\n{}", warnings.join("\n")),
        Err(error) => format!("error\n{error:#}"),
    };
    output.write_all(answer.as_bytes())?;
    output.flush()
}

fn serve(config_path: &Path, mut input: impl BufRead) -> anyhow::Result<Vec<String>> {
    let header = read_header(&mut input);
    let (file, size) = header.context("the request is malformed; restart the daemon")?;
    let content = read_content(input, size).map_err(|error| file.after_failure(error))?;
    file.install(&content, config_path)
}

fn read_header(input: impl BufRead) -> Option<(RootFile, usize)> {
    let mut line = String::new();
    input.take(MAX_HEADER_BYTES).read_line(&mut line).ok()?;
    let (table, size) = line.strip_suffix('\n')?.split_once(' ')?;
    let file = RootFile::ALL.into_iter().find(|it| it.table() == table)?;
    Some((file, size.parse().ok()?))
}

fn read_content(input: impl Read, size: usize) -> anyhow::Result<Vec<u8>> {
    check_size(size)?;
    let mut content = Vec::new();
    input.take(size as u64).read_to_end(&mut content)?;
    // The first half of a sudoers file may grant what the second denies.
    ensure!(
        content.len() == size,
        "the request is cut short; restart the daemon"
    );
    Ok(content)
}
