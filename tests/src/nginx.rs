//! A real nginx that serves one folder, or runs a configuration of the manual.

use std::fs;
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use crate::command::{command, sh, write};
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
    /// Whether nginx passed it on to the head.
    pub was_passed_on: bool,
}

/// The configurations that docs/fleet.md prints, in its order.
#[derive(Clone, Copy, Debug)]
pub enum Printed {
    /// Serves [`PRINTED_FOLDER`] itself, and passes the long poll on.
    OnTheHead,
    /// Passes everything on, through its cache.
    OnAnotherHost,
}

/// Where the manual has the head publish and listen.
pub const PRINTED_FOLDER: &str = "/srv/www/accounts";
pub const PRINTED_LISTEN: &str = "127.0.0.1:19277";

const MANUAL: &str = include_str!("../../docs/fleet.md");

impl Nginx {
    /// Serves `folder` as `/accounts/`.
    #[track_caller]
    pub fn start(port: u16, folder: impl AsRef<Path>) -> Self {
        Self::start_with(port, folder, None, "")
    }

    /// As [`start`](Self::start), perhaps over TLS, and with further directives for the location.
    #[track_caller]
    pub fn start_with(
        port: u16,
        folder: impl AsRef<Path>,
        tls: Option<&Identity>,
        directives: &str,
    ) -> Self {
        let folder = folder.as_ref().display();
        let ssl = tls.map_or_else(
            String::new,
            |Identity {
                 cert_file,
                 key_file,
             }| {
                format!(
                    "ssl; ssl_certificate {}; ssl_certificate_key {}",
                    cert_file.display(),
                    key_file.display()
                )
            },
        );
        let server = format!(
            "sendfile on;
            server {{
                listen 127.0.0.1:{port} backlog=4096 {ssl};
                location /accounts/ {{ alias {folder}/; {directives} }}
            }}"
        );
        Self::run(port, if tls.is_some() { "https" } else { "http" }, &server)
    }

    /// Runs a configuration exactly as the manual prints it, which is on port 80. The name `head`
    /// is this host.
    #[track_caller]
    pub fn as_printed(which: Printed) -> Self {
        let from_block = MANUAL.split("```nginx\n").nth(1 + which as usize);
        let block = from_block.and_then(|text| text.split("```").next());
        sh("mkdir -p /var/cache; echo '127.0.0.1 head' >>/etc/hosts");
        Self::run(80, "http", block.expect("the block in docs/fleet.md"))
    }

    /// `site` is what a file in nginx's conf.d would hold.
    #[track_caller]
    fn run(port: u16, scheme: &'static str, site: &str) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
            events {{ worker_connections 32768; }}
            http {{
                {}
                log_format sizes '$uri $status $request_length $bytes_sent $upstream_addr';
                access_log access.log sizes;
                default_type application/octet-stream;
                {site}
            }}",
            temporary.join(" ")
        );
        write(home(port).join("nginx.conf"), config);
        Self {
            process: launch(port),
            port,
            scheme,
        }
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
            let [path, status, bytes_in, bytes_out, upstream] =
                line.strip_suffix('\n')?.splitn(5, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (bytes_in, bytes_out) = (bytes_in.parse().ok()?, bytes_out.parse().ok()?);
            Some(Request {
                path: path.to_owned(),
                status: status.parse().ok()?,
                bytes_in,
                bytes_out,
                was_passed_on: upstream != "-",
            })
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
    nginx
        .arg("-p")
        .arg(home(port))
        .args(["-c", "nginx.conf", "-e", "stderr"]);
    let mut process = Process::spawn(&format!("nginx-{port}"), &mut nginx);
    process.until_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}
