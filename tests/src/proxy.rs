//! A TCP relay on loopback, for the faults of a link that no real server can be told to produce.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// What happens to a server's replies.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Healthy,
    /// The link is closed once the server has sent this many bytes on it.
    CutAfter(usize),
    /// The link stays open and passes nothing more once the server has sent this many bytes on it.
    /// The rest follows when the link is set to something else.
    StalledAfter(usize),
    /// Each piece is held back for this long.
    Delayed(Duration),
    /// Each piece is passed through this function, with its offset in the stream.
    Edited(fn(usize, &mut [u8])),
}

/// Relays from a port of its own to a server's, until the sandbox ends.
pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

struct State {
    link: Mutex<Link>,
    connections: AtomicUsize,
    bytes: AtomicUsize,
}

impl State {
    fn link(&self) -> Link {
        *self.link.lock().expect("no relay has panicked")
    }
}

impl Proxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let state = Arc::new(State {
            link: Mutex::new(Link::Healthy),
            connections: 0.into(),
            bytes: 0.into(),
        });
        let proxy = Self {
            port: listener.local_addr().expect("its address").port(),
            state: state.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                state.connections.fetch_add(1, Ordering::Relaxed);
                let state = state.clone();
                thread::spawn(move || {
                    let _ = relay(&client, server_port, &state);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        proxy
    }

    /// Takes effect at once, on open connections too.
    pub fn set(&self, link: Link) {
        *self.state.link.lock().expect("no relay has panicked") = link;
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }

    /// How many bytes it has passed on from the server.
    pub fn bytes(&self) -> usize {
        self.state.bytes.load(Ordering::Relaxed)
    }
}

fn relay(mut client: &TcpStream, server_port: u16, state: &State) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port))?;
    client.set_nodelay(true)?;
    let (mut requests, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut requests, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    let (mut buffer, mut offset) = (vec![0; 1 << 16], 0);
    loop {
        let room = match state.link() {
            Link::StalledAfter(limit) if offset < limit => buffer.len().min(limit - offset),
            _ => buffer.len(),
        };
        let read = server.read(&mut buffer[..room])?;
        let mut length = read;
        while matches!(state.link(), Link::StalledAfter(limit) if offset >= limit) {
            thread::sleep(Duration::from_millis(20));
        }
        match state.link() {
            Link::Healthy | Link::StalledAfter(_) => {}
            Link::CutAfter(limit) => length = read.min(limit.saturating_sub(offset)),
            Link::Delayed(delay) => thread::sleep(delay),
            Link::Edited(edit) => edit(offset, &mut buffer[..read]),
        }
        client.write_all(&buffer[..length])?;
        state.bytes.fetch_add(length, Ordering::Relaxed);
        offset += length;
        if read == 0 || length < read {
            return Ok(());
        }
    }
}
