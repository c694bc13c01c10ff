//! A name server with the records that the test gives it. The sandbox's resolv.conf names it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

const A: u16 = 1;
const SRV: u16 = 33;
const HEADER_BYTES: usize = 12;
const MAX_UDP_BYTES: usize = 512;

/// Answers on port 53 for as long as the sandbox lasts.
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    /// Each has a name in lower case, a type and its data.
    records: Vec<(String, u16, Vec<u8>)>,
    is_silent: bool,
    delay: Duration,
}

impl Dns {
    pub fn start() -> Self {
        Self::start_at("127.0.0.1")
    }

    pub fn start_at(address: &str) -> Self {
        let socket = UdpSocket::bind((address, 53)).expect("the port of DNS");
        let listener = TcpListener::bind((address, 53)).expect("the port of DNS");
        let zone = Arc::new(Mutex::new(Zone::default()));
        let shared = zone.clone();
        thread::spawn(move || {
            let mut question = [0; 1500];
            while let Ok((size, client)) = socket.recv_from(&mut question) {
                let zone = shared.lock().unwrap();
                if let Some(answer) = zone.answer(&question[..size], MAX_UDP_BYTES) {
                    thread::sleep(zone.delay);
                    let _ = socket.send_to(&answer, client);
                }
            }
        });
        let shared = zone.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let zone = shared.clone();
                thread::spawn(move || converse(stream, &zone));
            }
        });
        Self { zone }
    }

    pub fn add_address(&self, name: &str, address: &str) {
        let address: Ipv4Addr = address.parse().expect("an IPv4 address");
        self.add(name, A, address.octets().to_vec());
    }

    pub fn add_service(&self, name: &str, priority: u16, host: &str, port: u16) {
        let weight = 100;
        let mut data = [priority, weight, port].map(u16::to_be_bytes).concat();
        for label in host.split('.') {
            data.push(label.len() as u8);
            data.extend(label.bytes());
        }
        data.push(0);
        self.add(name, SRV, data);
    }

    fn add(&self, name: &str, kind: u16, data: Vec<u8>) {
        self.zone
            .lock()
            .unwrap()
            .records
            .push((name.to_lowercase(), kind, data));
    }

    /// Removes all records of a name.
    pub fn remove(&self, name: &str) {
        let mut zone = self.zone.lock().unwrap();
        zone.records
            .retain(|(other, ..)| !other.eq_ignore_ascii_case(name));
    }

    pub fn set_delay(&self, delay: Duration) {
        self.zone.lock().unwrap().delay = delay;
    }

    /// A silent server takes questions and answers none.
    pub fn set_silent(&self, is_silent: bool) {
        self.zone.lock().unwrap().is_silent = is_silent;
    }
}

fn converse(mut stream: TcpStream, zone: &Mutex<Zone>) -> io::Result<()> {
    loop {
        let mut size = [0; 2];
        stream.read_exact(&mut size)?;
        let mut question = vec![0; u16::from_be_bytes(size).into()];
        stream.read_exact(&mut question)?;
        if let Some(answer) = zone.lock().unwrap().answer(&question, u16::MAX.into()) {
            stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())?;
        }
    }
}

impl Zone {
    fn answer(&self, question: &[u8], room: usize) -> Option<Vec<u8>> {
        if self.is_silent {
            return None;
        }
        let mut labels = Vec::new();
        let mut end = HEADER_BYTES;
        while let size @ 1.. = usize::from(*question.get(end)?) {
            labels.push(String::from_utf8_lossy(question.get(end + 1..=end + size)?));
            end += 1 + size;
        }
        let name = labels.join(".").to_lowercase();
        let kind = u16::from_be_bytes([*question.get(end + 1)?, *question.get(end + 2)?]);
        let named = Vec::from_iter(self.records.iter().filter(|record| record.0 == name));
        let found = Vec::from_iter(named.iter().filter(|record| record.1 == kind));

        // The flags make it an authoritative answer, and the last of them say whether the name
        // exists.
        let flags = if named.is_empty() { 0x8583 } else { 0x8580 };
        let mut answer = question[..2].to_vec();
        answer.extend(
            [flags, 1, found.len() as u16, 0, 0]
                .map(u16::to_be_bytes)
                .concat(),
        );
        answer.extend(question.get(HEADER_BYTES..end + 5)?);
        for (_, _, data) in found {
            // These are a pointer to the question's name, the type, the class, ten minutes to live,
            // and the size.
            answer.extend(
                [0xc00c, kind, 1, 0, 600, data.len() as u16]
                    .map(u16::to_be_bytes)
                    .concat(),
            );
            answer.extend(data);
        }
        if answer.len() > room {
            // It is marked as truncated, and counts no records.
            answer.truncate(end + 5);
            answer[2] |= 2;
            answer[6..8].fill(0);
        }
        Some(answer)
    }
}
