//! Text that comes from outside, and text that goes to a terminal or a log.

use std::borrow::Cow;
use std::fmt::Write;

/// A file of lines, without a byte-order mark. If carriage returns alone end its lines, they become line feeds.
pub fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    let text = unmarked(bytes);
    if text.contains(&b'\n') {
        return text;
    }
    text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect()
}

/// The bytes without a byte-order mark. UTF-16, as Windows saves it, becomes UTF-8.
pub fn unmarked(bytes: &[u8]) -> Cow<'_, [u8]> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => Cow::Borrowed(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => Cow::Borrowed(bytes),
    }
}

/// Bytes from a directory or a caller, with control characters and invalid UTF-8 escaped.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [&b"\xEF\xBB\xBFab"[..], b"\xFF\xFEa\0b\0", b"\xFE\xFF\0a\0b", b"ab"] {
            assert_eq!(&*decode(bytes), b"ab");
        }
    }

    #[test]
    fn a_carriage_return_ends_a_line_only_where_no_line_feed_does() {
        assert_eq!(&*decode(b"a\rb\r"), b"a\nb\n");
        assert_eq!(&*decode(b"a\rb\r\n"), b"a\rb\r\n");
    }

    #[test]
    fn control_characters_never_reach_a_terminal() {
        assert_eq!(printable(b"a\n\x1b[2J\xE9 \xD0\xB6"), "a\\n\\u{1b}[2J\\xe9 ж");
    }
}
