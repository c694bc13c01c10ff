//! The ways in which directories write a time. Each is read as seconds since 1970.

use std::time::UNIX_EPOCH;

pub(crate) const DAY: i64 = 24 * 3600;
/// Windows counts in tenths of a microsecond.
pub(crate) const TICKS_IN_A_SECOND: i64 = 10_000_000;

/// Reads a generalized time: `YYYYmmddHH`, optional minutes, seconds and a fraction, and then `Z`
/// or an offset such as `+0100`. The fraction is dropped.
pub(crate) fn generalized(value: &[u8]) -> Option<i64> {
    let text = str::from_utf8(value).ok()?;
    let (local, zone) = text.split_at(text.find(['Z', '+', '-'])?);
    let digits = local.split(['.', ',']).next()?;
    if !matches!(digits.len(), 10 | 12 | 14) || !is_digits(digits) {
        return None;
    }
    if digits < "1970" {
        return Some(0);
    }
    // Each entry of a sync passes through here, so this allocates nothing.
    let mut text = *b"0000-00-00T00:00:00Z";
    let blanks = text.iter_mut().filter(|place| **place == b'0');
    for (blank, digit) in blanks.zip(digits.bytes()) {
        *blank = digit;
    }
    let time = humantime::parse_rfc3339(str::from_utf8(&text).ok()?).ok()?;
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    Some(i64::try_from(seconds).ok()? - offset(zone)?)
}

/// How many seconds a time zone is ahead of UTC.
fn offset(zone: &str) -> Option<i64> {
    let (sign, digits) = zone.split_at(1);
    if sign == "Z" {
        return Some(0);
    }
    if !matches!(digits.len(), 2 | 4) || !is_digits(digits) {
        return None;
    }
    let number: i64 = format!("{digits:0<4}").parse().ok()?;
    let seconds = number / 100 * 3600 + number % 100 * 60;
    Some(if sign == "-" { -seconds } else { seconds })
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Reads Windows' count of ticks since 1601. Both 0 and the largest number mean that there is no
/// such time.
pub(crate) fn windows(ticks: i64) -> Option<i64> {
    const DAYS_BEFORE_1970: i64 = 134_774;
    if ticks <= 0 || ticks == i64::MAX {
        return None;
    }
    Some(ticks / TICKS_IN_A_SECOND - DAYS_BEFORE_1970 * DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2020-01-02 12:00:00 UTC.
    const NOON: i64 = 1_577_966_400;

    #[test]
    fn a_generalized_time_is_read_in_each_form() {
        for form in [
            "20200102120000Z",
            "202001021200Z",
            "2020010212Z",
            "20200102120000.5Z",
            "20200102133000+0130",
            "2020010207-05",
        ] {
            assert_eq!(generalized(form.as_bytes()), Some(NOON), "{form}");
        }
        assert_eq!(generalized(b"000001010000Z"), Some(0));
        for bad in [
            "",
            "Z",
            "20200102120000",
            "20201302120000Z",
            "2020010212+1",
            "2020é10212Z",
        ] {
            assert_eq!(generalized(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn a_windows_time_is_read_unless_it_means_never() {
        assert_eq!(windows(132_224_400_000_000_000), Some(NOON));
        assert_eq!([0, i64::MAX].map(windows), [None, None]);
    }
}
