//! Names are bytes, in whatever encoding the directory uses.

pub const MAX_NAME: usize = 255;

/// The spelling that `fold_case` stores and looks up: lower case, with bytes that are not UTF-8
/// left alone. `None` if it is longer than any name.
pub fn fold<'b>(name: &[u8], buffer: &'b mut [u8; MAX_NAME]) -> Option<&'b [u8]> {
    let mut length = 0;
    let mut push = |byte: &u8| {
        *buffer.get_mut(length)? = *byte;
        length += 1;
        Some(())
    };
    for chunk in name.utf8_chunks() {
        // One letter for one, as sssd folds.
        for letter in chunk
            .valid()
            .chars()
            .filter_map(|letter| letter.to_lowercase().next())
        {
            letter
                .encode_utf8(&mut [0; 4])
                .as_bytes()
                .iter()
                .try_for_each(&mut push)?;
        }
        chunk.invalid().iter().try_for_each(&mut push)?;
    }
    buffer.get(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_lowers_every_script_and_keeps_other_bytes() {
        let buffer = &mut [0; MAX_NAME];
        assert_eq!(
            fold("AnaK-ЖÉ".as_bytes(), buffer),
            Some("anak-жé".as_bytes())
        );
        assert_eq!(fold(b"A\xC9B", buffer), Some(&b"a\xC9b"[..]));
        assert_eq!(fold(&[b'A'; MAX_NAME + 1], buffer), None);
    }
}
