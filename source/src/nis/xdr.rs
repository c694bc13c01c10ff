//! XDR (RFC 4506), and RPC calls and replies over TCP (RFC 5531). No I/O.
//!
//! A reply is decoded while it arrives, since a whole map comes as one. Memory follows the bytes
//! received, never a length that they claim.

use nsswarm_core::MAX_ENTRY_BYTES;

const LAST_FRAGMENT: u32 = 1 << 31;
/// The most fragments of one reply that may hold nothing.
const MAX_EMPTY_FRAGMENTS: usize = 1000;
const MAX_VERIFIER: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    /// The bytes end before the item does.
    Short,
    TooLong,
    /// The server sends fragments that hold nothing, and no end.
    EmptyFragments,
    Malformed,
    /// The call was not carried out, for this reason.
    Refused(&'static str),
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn word(&mut self) -> Result<u32, Error> {
        let (word, rest) = self.0.split_first_chunk().ok_or(Error::Short)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*word))
    }

    pub(crate) fn skip_words(&mut self, count: usize) -> Result<(), Error> {
        self.0.split_off(..4 * count).ok_or(Error::Short)?;
        Ok(())
    }

    pub(crate) fn flag(&mut self) -> Result<bool, Error> {
        match self.word()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Error::Malformed),
        }
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8], Error> {
        self.bytes_up_to(MAX_ENTRY_BYTES)
    }

    fn bytes_up_to(&mut self, limit: usize) -> Result<&'a [u8], Error> {
        let length = self.word()? as usize;
        if length > limit {
            return Err(Error::TooLong);
        }
        let padded = self.0.split_off(..length.next_multiple_of(4));
        Ok(&padded.ok_or(Error::Short)?[..length])
    }

    /// Reads up to the results of the call `xid`.
    pub(crate) fn reply_header(&mut self, xid: u32) -> Result<(), Error> {
        if self.word()? != xid || !self.flag()? {
            return Err(Error::Malformed);
        }
        if self.flag()? {
            return Err(Error::Refused("access denied"));
        }
        let _verifier_flavour = self.word()?;
        match self.bytes_up_to(MAX_VERIFIER) {
            Err(Error::TooLong) => return Err(Error::Malformed),
            verifier => verifier?,
        };
        Err(Error::Refused(match self.word()? {
            0 => return Ok(()),
            1 => "another program has this port",
            2 => "it speaks another version",
            3 => "no such procedure",
            4 => "it cannot read the arguments",
            _ => "an error of its own",
        }))
    }

    /// The next element of the reply to YPPROC_ALL; `None` is the end marker.
    pub(crate) fn record(&mut self) -> Result<Option<Record<'a>>, Error> {
        if !self.flag()? {
            return Ok(None);
        }
        Ok(Some(Record {
            status: self.word()?.cast_signed(),
            value: self.bytes()?,
            key: self.bytes()?,
        }))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub status: i32,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// Words and then strings, which is the shape of every call that we make.
fn encode(words: &[u32], strings: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
    for &string in strings {
        bytes.extend((string.len() as u32).to_be_bytes());
        bytes.extend(string);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    bytes
}

/// A call with no credentials. `target` is the program, its version and the procedure.
pub(crate) fn call(target: [u32; 3], words: &[u32], strings: &[&[u8]]) -> Vec<u8> {
    encode(&[&[0, 2][..], &target, &[0; 4], words].concat(), strings)
}

/// A call as it is sent, after its record mark and its xid.
pub(crate) fn framed(xid: u32, call: &[u8]) -> Vec<u8> {
    let mark = LAST_FRAGMENT | (call.len() as u32 + 4);
    [&encode(&[mark, xid], &[])[..], call].concat()
}

/// Joins the fragments of one reply, whose boundaries may fall anywhere.
#[derive(Default)]
pub(crate) struct Fragments {
    joined: Vec<u8>,
    consumed: usize,
    mark: Vec<u8>,
    /// What is yet to come of the present fragment.
    wanted: usize,
    last: bool,
    empty_fragments: usize,
}

impl Fragments {
    /// Whether the last fragment has arrived.
    pub(crate) fn is_complete(&self) -> bool {
        self.last && self.wanted == 0
    }

    /// Takes bytes from the wire, and says how many of them were content and not record marks.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) -> usize {
        self.joined.drain(..std::mem::take(&mut self.consumed));
        let size_before = self.joined.len();
        while !bytes.is_empty()
            && !self.is_complete()
            && self.empty_fragments <= MAX_EMPTY_FRAGMENTS
        {
            let part;
            if self.wanted > 0 {
                (part, bytes) = bytes.split_at(self.wanted.min(bytes.len()));
                self.joined.extend_from_slice(part);
                self.wanted -= part.len();
            } else {
                (part, bytes) = bytes.split_at((4 - self.mark.len()).min(bytes.len()));
                self.mark.extend_from_slice(part);
                if let Ok(mark) = Reader(&self.mark).word() {
                    self.last = mark & LAST_FRAGMENT != 0;
                    self.wanted = (mark & !LAST_FRAGMENT) as usize;
                    self.empty_fragments += usize::from(self.wanted == 0);
                    self.mark.clear();
                }
            }
        }
        self.joined.len() - size_before
    }

    /// Decodes the next item. After `Error::Short`, feed more and ask again.
    pub(crate) fn take<'a, T>(
        &'a mut self,
        item: impl FnOnce(&mut Reader<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut reader = Reader(&self.joined[self.consumed..]);
        let item = match item(&mut reader) {
            Err(Error::Short) if self.empty_fragments > MAX_EMPTY_FRAGMENTS => {
                return Err(Error::EmptyFragments);
            }
            item => item?,
        };
        self.consumed = self.joined.len() - reader.0.len();
        Ok(item)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Records = Vec<(Vec<u8>, Vec<u8>)>;

    /// Decodes `wire` as the reply to YPPROC_ALL with xid 0, arriving `chunk` bytes at a time.
    fn decode_map(wire: &[u8], chunk: usize) -> Result<Records, Error> {
        let mut reply = Fragments::default();
        let mut chunks = wire.chunks(chunk);
        let mut records = Vec::new();
        while let Err(error) = reply.take(|reader| reader.reply_header(0)) {
            let more = chunks.next().filter(|_| error == Error::Short);
            reply.feed(more.ok_or(error)?);
        }
        loop {
            match reply.take(Reader::record) {
                Ok(Some(record)) => records.push((record.key.to_vec(), record.value.to_vec())),
                Ok(None) => return Ok(records),
                Err(Error::Short) => _ = reply.feed(chunks.next().ok_or(Error::Short)?),
                Err(error) => return Err(error),
            }
        }
    }

    fn wire(records: &Records, fragment: usize) -> Vec<u8> {
        let mut body = encode(&[0, 1, 0, 0, 0, 0], &[]);
        for (key, value) in records {
            body.extend(encode(&[1, 1], &[value, key]));
        }
        body.extend([0; 4]);
        let mut wire = Vec::new();
        for (index, part) in body.chunks(fragment).enumerate() {
            let is_last = (index + 1) * fragment >= body.len();
            let last = if is_last { LAST_FRAGMENT } else { 0 };
            wire.extend((last | part.len() as u32).to_be_bytes().iter().chain(part));
        }
        wire
    }

    fn records() -> impl Strategy<Value = Records> {
        vec((vec(any::<u8>(), 0..9), vec(any::<u8>(), 0..40)), 0..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_map_survives_any_boundaries(records in records(), fragment in 1..70usize, chunk in 1..70usize) {
            prop_assert_eq!(decode_map(&wire(&records, fragment), chunk), Ok(records));
        }

        #[test]
        fn a_map_cut_short_never_ends_well(records in records(), fragment in 1..70usize, cut: prop::sample::Index) {
            let wire = wire(&records, fragment);
            prop_assert_eq!(decode_map(&wire[..cut.index(wire.len())], 16), Err(Error::Short));
        }

        #[test]
        fn no_bytes_panic_the_decoder_or_outgrow_the_input(
            records in records(),
            damage in vec(any::<(prop::sample::Index, u8)>(), 0..6),
            tail in vec(any::<u8>(), 0..64),
            chunk in 1..70usize,
        ) {
            let mut wire = [wire(&records, 50), tail].concat();
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut wire) = *byte);
            let _ = decode_map(&wire, chunk);
            let mut reply = Fragments::default();
            for part in wire.chunks(chunk) {
                reply.feed(part);
                let _ = reply.take(Reader::record);
                prop_assert!(reply.joined.capacity() <= 2 * wire.len());
            }
        }
    }

    #[test]
    fn an_oversized_record_is_refused_from_its_length_alone() {
        let start = encode(&[1, 1, MAX_ENTRY_BYTES as u32 + 1], &[]);
        assert_eq!(Reader(&start).record(), Err(Error::TooLong));
    }
}
