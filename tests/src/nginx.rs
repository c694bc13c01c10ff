//! A real nginx that serves one folder.

use std::fs;
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use crate::command::{command, write};
use crate::pki::Identity;
use crate::{Process, sandbox};

/// nginx on 127.0.0.1, as one process. It is also a [`Process`], for `freeze`, `thaw` and `kill`.
#[must_use = "the server is killed when this is dropped"]
pub struct Nginx {
    process: Process,
    port: u16,
    scheme: &'static str,
}

/// One line of the access log. The sizes are of the HTTP request and response, headers included.
#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub status: u16,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Nginx {
    /// Serves `folder` as `/accounts/`.
    #[track_caller]
    pub fn start(port: u16, folder: impl AsRef<Path>) -> Self {
        Self::start_with(port, folder, None, "")
    }

    /// As [`start`](Self::start), perhaps over TLS, and with further directives for the location.
    #[track_caller]
    pub fn start_with(port: u16, folder: impl AsRef<Path>, tls: Option<&Identity>, directives: &str) -> Self {
        let (home, folder) = (home(port), folder.as_ref().display());
        let ssl = tls.map_or_else(String::new, |Identity { cert_file, key_file }| {
            format!("ssl; ssl_certificate {}; ssl_certificate_key {}", cert_file.display(), key_file.display())
        });
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
            events {{ worker_connections 16384; }}
            http {{
                {}
                log_format sizes '$uri $status $request_length $bytes_sent';
                access_log access.log sizes;
                sendfile on;
                default_type application/octet-stream;
                server {{
                    listen 127.0.0.1:{port} backlog=4096 {ssl};
                    location /accounts/ {{ alias {folder}/; {directives} }}
                }}
            }}",
            temporary.join(" ")
        );
        write(home.join("nginx.conf"), config);
        Self { process: launch(port), port, scheme: if tls.is_some() { "https" } else { "http" } }
    }

    pub fn url(&self) -> String {
        format!("{}://127.0.0.1:{}/accounts/", self.scheme, self.port)
    }

    /// Kills the server if it still runs, and starts it again.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(self.port);
    }

    /// Every request answered on this port so far.
    pub fn requests(&self) -> Vec<Request> {
        let log = fs::read_to_string(home(self.port).join("access.log")).unwrap_or_default();
        let request = |line: &str| {
            let [path, status, bytes_in, bytes_out] = line.strip_suffix('\n')?.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (bytes_in, bytes_out) = (bytes_in.parse().ok()?, bytes_out.parse().ok()?);
            Some(Request { path: path.to_owned(), status: status.parse().ok()?, bytes_in, bytes_out })
        };
        log.split_inclusive('\n').filter_map(request).collect()
    }
}

impl Deref for Nginx {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Nginx {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn home(port: u16) -> PathBuf {
    sandbox::folder(&format!("nginx-{port}"))
}

#[track_caller]
fn launch(port: u16) -> Process {
    let mut nginx = command("nginx");
    nginx.arg("-p").arg(home(port)).args(["-c", "nginx.conf", "-e", "stderr"]);
    let mut process = Process::spawn(&format!("nginx-{port}"), &mut nginx);
    process.until_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}
