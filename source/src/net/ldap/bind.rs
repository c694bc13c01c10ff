//! Who the client is, how it proves that, and the sealed packets that follow a Kerberos bind.

use std::path::Path;

use anyhow::{bail, ensure};
use nsswarm_core::{Failure, Fault, MAX_ENTRY_BYTES, config, text};
use ring::digest;

use super::ber::{Malformed, Reader, SEQUENCE};
use super::code::*;
use super::inbox::{Buffer, Inbox};
use super::{Connection, LdapResult, request};
use crate::net::kerberos::{Session, Ticket, Tickets};

const NO_LAYER: u8 = 1;
const SEALED: u8 = 4;
/// The largest size of a packet that the bind can state. Active Directory sends larger ones all the
/// same.
const STATED_PACKET_BYTES: u32 = 0xff_ffff;
/// Room for the largest entry, and for what seals it.
const MAX_PACKET_BYTES: usize = MAX_ENTRY_BYTES + (1 << 20);

pub(crate) enum Bind {
    Anonymous,
    Simple { dn: String, password: String },
    Kerberos(Tickets),
}

impl Bind {
    pub(crate) fn load(config: &config::Ldap) -> anyhow::Result<Self> {
        if let Some(tickets) = Tickets::new(config)? {
            return Ok(Self::Kerberos(tickets));
        }
        let (Some(dn), Some(file)) = (config.bind_dn.clone(), &config.bind_password_file) else {
            return Ok(Self::Anonymous);
        };
        let password = password(file)?;
        Ok(Self::Simple { dn, password })
    }

    /// Binds a new connection to `host`.
    pub(crate) async fn run(&self, connection: &mut Connection, host: &str) -> Result<(), Failure> {
        match self {
            // Even an anonymous client binds, since the answer is cheap and shows that the server
            // is awake. A server may refuse that bind and still allow an anonymous search.
            Self::Anonymous => {
                let request = request::simple_bind("", "");
                connection.bind("the bind", request).await?;
            }
            Self::Simple { dn, password } => {
                let request = request::simple_bind(dn, password);
                let (outcome, _) = connection.bind("the bind", request).await?;
                if outcome.code != SUCCESS {
                    return Err(simple_refusal(dn, &outcome).of_bind());
                }
            }
            Self::Kerberos(tickets) => {
                let ticket = tickets.get(host, connection.address).await?;
                if let Err(failure) = kerberos_bind(connection, &ticket).await {
                    if failure.fault == Fault::Rejected {
                        tickets.forget(host);
                    }
                    return Err(failure);
                }
            }
        }
        connection.inbox.expect_entries();
        Ok(())
    }
}

fn simple_refusal(dn: &str, outcome: &LdapResult) -> Failure {
    let said = outcome.said();
    match outcome.code {
        // An entry that has no password gives `INAPPROPRIATE_AUTHENTICATION`.
        NO_SUCH_OBJECT | INVALID_DN | INAPPROPRIATE_AUTHENTICATION | INVALID_CREDENTIALS => {
            Failure::rejected(format!(
                "the server refuses the credentials of {dn} ({said}); check bind_dn and the password in bind_password_file, and run `nsswarm reload`"
            ))
        }
        _ => outcome.refusal(&format!("the bind as {dn}")),
    }
}

fn password(path: &Path) -> anyhow::Result<String> {
    let shown = path.display();
    let bytes = crate::net::read_file("bind_password_file", path)?;
    let Ok(text) = String::from_utf8(text::without_bom(&bytes)) else {
        bail!("bind_password_file {shown} is not UTF-8; save it as that");
    };
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty(),
        "bind_password_file {shown} is empty, and a server takes an empty password for an anonymous bind; \
         put the password in it, or remove bind_dn"
    );
    Ok(password.to_owned())
}

/// Binds with a ticket (RFC 4752). All that follows is sealed, unless TLS protects it already:
/// Active Directory refuses both.
async fn kerberos_bind(connection: &mut Connection, ticket: &Ticket) -> Result<(), Failure> {
    let certificate = connection.certificate.clone();
    let mut session = Session::new(ticket, certificate.as_deref().map(channel_binding))?;
    // Sends a token, and gives the server's if its result is the one expected.
    let mut exchange = async |token: Vec<u8>, expected: u32| {
        let request = request::kerberos_bind(&token);
        let (outcome, token) = connection.bind("the Kerberos bind", request).await?;
        if outcome.code != expected {
            return Err(kerberos_refusal(ticket, &outcome).of_bind());
        }
        Ok(token)
    };
    let mut token = Vec::new();
    while !session.is_established {
        token = exchange(session.step(&token)?, BIND_IN_PROGRESS).await?;
    }

    let (offer, _) = session.unwrap(&token)?;
    let [layers, high, middle, low] = offer[..] else {
        return Err(Malformed.into());
    };
    if certificate.is_some() && layers & NO_LAYER != 0 {
        exchange(session.wrap(&[NO_LAYER, 0, 0, 0], false)?, SUCCESS).await?;
        return Ok(());
    }
    let capacity = session.capacity(u32::from_be_bytes([0, high, middle, low]))?;
    if layers & SEALED == 0 || capacity == 0 {
        return Err(Failure::rejected(
            "the server offers no encryption after the Kerberos bind; allow it there, or set start_tls = true",
        ));
    }
    let mut choice = STATED_PACKET_BYTES.to_be_bytes();
    choice[0] = SEALED;
    exchange(session.wrap(&choice, false)?, SUCCESS).await?;
    connection.seal(Seal {
        session,
        capacity,
        packets: Buffer::default(),
    })
}

fn kerberos_refusal(ticket: &Ticket, outcome: &LdapResult) -> Failure {
    let (client, service) = (&ticket.client, &ticket.service);
    let cure = match outcome.code {
        SUCCESS => {
            "it ended the bind before it had proved who it is, so check the address".to_owned()
        }
        UNSUPPORTED_MECHANISM => "give it GSSAPI and a keytab, or use bind_dn".to_owned(),
        // Samba asks for a layer, and yet refuses one inside TLS.
        NEEDS_STRONGER_AUTHENTICATION => {
            "use ldap:// without start_tls, which Kerberos encrypts".to_owned()
        }
        // `OTHER` means that the server's own library failed.
        INVALID_CREDENTIALS | OTHER => format!(
            "check the clocks, that it has the key of {service}, and that it maps the client to an entry"
        ),
        _ => return outcome.refusal(&format!("the Kerberos bind as {client}")),
    };
    let said = outcome.said();
    Failure::rejected(format!(
        "the server refuses the Kerberos bind as {client} ({said}); {cure}"
    ))
}

/// `tls-server-end-point`, of RFC 5929: the hash of the server's certificate, by SHA-256 unless it
/// is signed with a longer one. Active Directory may demand it, so that nobody in between can pass
/// the bind on.
fn channel_binding(certificate: &[u8]) -> Vec<u8> {
    // Each list has the OIDs for RSA, for ECDSA, and for the hash itself as RSA-PSS names it.
    const SHA384: [&[u8]; 3] = [
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c",
        b"\x2a\x86\x48\xce\x3d\x04\x03\x03",
        b"\x60\x86\x48\x01\x65\x03\x04\x02\x02",
    ];
    const SHA512: [&[u8]; 3] = [
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d",
        b"\x2a\x86\x48\xce\x3d\x04\x03\x04",
        b"\x60\x86\x48\x01\x65\x03\x04\x02\x03",
    ];
    let algorithm = signature_algorithm(certificate).unwrap_or_default();
    let is_named = |oid| memchr::memmem::find(algorithm, oid).is_some();
    let hash = if SHA384.into_iter().any(is_named) {
        &digest::SHA384
    } else if SHA512.into_iter().any(is_named) {
        &digest::SHA512
    } else {
        &digest::SHA256
    };
    let hashed = digest::digest(hash, certificate);
    [b"tls-server-end-point:", hashed.as_ref()].concat()
}

fn signature_algorithm(certificate: &[u8]) -> Option<&[u8]> {
    let mut fields = Reader(certificate).enter(SEQUENCE).ok()?;
    let _signed_part = fields.take(SEQUENCE).ok()?;
    fields.take(SEQUENCE).ok()
}

/// The layer between messages and the socket. Each packet is a length of four bytes and a sealed
/// token. Packets and messages need not end together.
pub(crate) struct Seal {
    session: Session,
    /// The most bytes that the server takes in one packet.
    capacity: usize,
    /// What has arrived and is still sealed.
    pub packets: Buffer,
}

impl Seal {
    pub(crate) fn pack(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut packets = Vec::new();
        for part in bytes.chunks(self.capacity) {
            let token = self.session.wrap(part, true)?;
            packets.extend((token.len() as u32).to_be_bytes());
            packets.extend(token);
        }
        Ok(packets)
    }

    /// Moves the content of the next packet to `inbox`, and says whether a whole one was there.
    pub(crate) fn unpack(&mut self, inbox: &mut Inbox) -> Result<bool, Failure> {
        let Some((size, rest)) = self.packets.unread().split_first_chunk() else {
            return Ok(false);
        };
        let size = u32::from_be_bytes(*size) as usize;
        if size > MAX_PACKET_BYTES {
            let limit = MAX_PACKET_BYTES >> 20;
            return Err(Failure::rejected(format!(
                "a sealed packet is over the limit of {limit} MiB; see the server's log"
            )));
        }
        let Some(token) = rest.get(..size) else {
            return Ok(false);
        };
        let (bytes, was_encrypted) = self.session.unwrap(token)?;
        if bytes.is_empty() {
            return Err(Malformed.into());
        }
        if !was_encrypted {
            return Err(Failure::rejected(
                "the server agreed to encrypt its answers and does not; see its log",
            ));
        }
        self.packets.consume(size_of::<u32>() + size);
        inbox.push(&bytes);
        Ok(true)
    }
}
