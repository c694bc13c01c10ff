//! An LDAP server that follows a script, for what OpenLDAP and Samba cannot be made to do.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const SEQUENCE: u8 = 0x30;
const STRING: u8 = 0x04;

pub struct Request {
    pub base: String,
    /// The text in the filter, with its encoding in between.
    pub filter: String,
    pub attributes: Vec<String>,
    pub page_size: Option<u32>,
}

pub enum Reply {
    Entry(Vec<u8>),
    Referral(&'static str),
    Done(u8),
    /// Ends a page with success and this cookie.
    More(&'static str),
    Raw(Vec<u8>),
    /// A message that claims 2 GiB, and keeps coming.
    Flood,
    Hangup,
}

type Script = Box<dyn Fn(&Request) -> Vec<Reply> + Send>;

/// Accepts any bind on 127.0.0.1:389, and answers each search as its script says. It lasts as long
/// as the sandbox.
pub struct Scripted {
    script: Arc<Mutex<Script>>,
}

impl Scripted {
    pub fn start(script: impl Fn(&Request) -> Vec<Reply> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:389").unwrap();
        let server = Self {
            script: Arc::new(Mutex::new(Box::new(script))),
        };
        let script = server.script.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let script = script.clone();
                thread::spawn(move || converse(stream, &script));
            }
        });
        server
    }

    pub fn follow(&self, script: impl Fn(&Request) -> Vec<Reply> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }
}

pub fn entry(dn: impl AsRef<[u8]>, attributes: &[(&str, &[impl AsRef<[u8]>])]) -> Reply {
    let mut list = Vec::new();
    for (name, values) in attributes {
        let values: Vec<u8> = values
            .iter()
            .flat_map(|value| element(STRING, value.as_ref()))
            .collect();
        list.extend(element(
            SEQUENCE,
            &[element(STRING, name.as_bytes()), element(0x31, &values)].concat(),
        ));
    }
    Reply::Entry([element(STRING, dn.as_ref()), element(SEQUENCE, &list)].concat())
}

pub fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    [
        &[tag, 0x84],
        &u32::try_from(content.len()).unwrap().to_be_bytes()[..],
        content,
    ]
    .concat()
}

fn read_element(input: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 2];
    input.read_exact(&mut head)?;
    let mut length = [0, 0, 0, 0, 0, 0, 0, head[1]];
    if head[1] > 0x80 {
        input.read_exact(&mut length[8 - usize::from(head[1] & 0x7f)..])?;
    }
    let mut content = vec![0; usize::from_be_bytes(length)];
    input.read_exact(&mut content)?;
    Ok((head[0], content))
}

fn elements(mut bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
    std::iter::from_fn(|| read_element(&mut bytes).ok()).collect()
}

fn converse(mut stream: TcpStream, script: &Mutex<Script>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let parts = elements(&read_element(&mut stream)?.1);
        let message =
            |body: &[u8]| element(SEQUENCE, &[&element(0x02, &parts[0].1), body].concat());
        let result = |tag, code| element(tag, &[0x0a, 1, code, STRING, 0, STRING, 0]);
        let fields = match &parts[1] {
            (0x60, _) => {
                stream.write_all(&message(&result(0x61, 0)))?;
                continue;
            }
            (0x63, search) => elements(search),
            _ => return Ok(()),
        };
        let text = |(_, bytes): &(u8, Vec<u8>)| String::from_utf8_lossy(bytes).into_owned();
        let attributes = elements(&fields[7].1).iter().map(text).collect();
        let replies = script.lock().unwrap()(&Request {
            base: text(&fields[0]),
            filter: text(&fields[6]),
            attributes,
            page_size: parts.get(2).and_then(|(_, controls)| page_size(controls)),
        });
        for reply in replies {
            stream.write_all(&match reply {
                Reply::Entry(entry) => message(&element(0x64, &entry)),
                Reply::Referral(url) => message(&element(0x73, &element(STRING, url.as_bytes()))),
                Reply::Done(code) => message(&result(0x65, code)),
                Reply::More(cookie) => message(&[result(0x65, 0), paging_control(cookie)].concat()),
                Reply::Raw(body) => message(&body),
                Reply::Flood => return flood(stream),
                Reply::Hangup => return Ok(()),
            })?;
        }
    }
}

/// The size that the first of a request's controls asks for, which is taken to be the one for
/// paging.
fn page_size(controls: &[u8]) -> Option<u32> {
    let first = |bytes: &[u8]| Some(elements(bytes).into_iter().next()?.1);
    let (_, value) = elements(&first(controls)?).pop()?;
    let digits = first(&first(&value)?)?;
    Some(
        digits
            .iter()
            .fold(0, |size, &digit| size << 8 | u32::from(digit)),
    )
}

fn paging_control(cookie: &str) -> Vec<u8> {
    let value = element(
        SEQUENCE,
        &[element(0x02, &[0]), element(STRING, cookie.as_bytes())].concat(),
    );
    let control = [
        element(STRING, b"1.2.840.113556.1.4.319"),
        element(STRING, &value),
    ]
    .concat();
    element(0xa0, &element(SEQUENCE, &control))
}

fn flood(mut stream: TcpStream) -> io::Result<()> {
    stream.write_all(&[SEQUENCE, 0x84, 0x7f, 0xff, 0xff, 0xff])?;
    (0..1 << 14).try_for_each(|_| stream.write_all(&[0; 1 << 16]))
}
