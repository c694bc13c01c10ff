//! zstd, with each thread's contexts used again. A new context asks the processor for its features,
//! which in a virtual machine takes longer than the few bytes of a change do.

use std::cell::RefCell;
use std::io;

use zstd::bulk::{Compressor, Decompressor};

/// A context keeps the memory that its largest input took, so a larger one gets its own.
const SMALL: usize = 16 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub fn compress(bytes: &[u8], level: i32) -> Vec<u8> {
    let with = |compressor: &mut Compressor| {
        compressor.set_compression_level(level)?;
        compressor.compress(bytes)
    };
    let compressed = match bytes.len() <= SMALL {
        true => COMPRESSOR.with_borrow_mut(with),
        false => with(&mut Compressor::default()),
    };
    compressed.expect("writing to memory cannot fail")
}

/// It fails if the result would have more than `most` bytes.
pub fn decompress(bytes: &[u8], most: usize) -> io::Result<Vec<u8>> {
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(bytes, most))
}
