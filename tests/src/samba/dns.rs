//! A name server with the records that the test gives it. The sandbox's resolv.conf names it.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

const A: u16 = 1;
const SRV: u16 = 33;
const HEADER_BYTES: usize = 12;

/// Answers on 127.0.0.1:53 for as long as the sandbox lasts.
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    /// Each has a name in lower case, a type and its data.
    records: Vec<(String, u16, Vec<u8>)>,
    is_silent: bool,
}

impl Dns {
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:53").expect("the port of DNS");
        let zone = Arc::new(Mutex::new(Zone::default()));
        let shared = zone.clone();
        thread::spawn(move || {
            let mut question = [0; 1500];
            while let Ok((size, client)) = socket.recv_from(&mut question) {
                if let Some(answer) = shared.lock().unwrap().answer(&question[..size]) {
                    let _ = socket.send_to(&answer, client);
                }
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

    /// A silent server takes questions and answers none.
    pub fn set_silent(&self, is_silent: bool) {
        self.zone.lock().unwrap().is_silent = is_silent;
    }
}

impl Zone {
    fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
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
        Some(answer)
    }
}
