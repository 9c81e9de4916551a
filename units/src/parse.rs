//! Reads a size in exact integer arithmetic.

/// Why a text is not a size. The message quotes the text and says what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {text:?} as a size: {cause}")]
pub struct ParseBytesError {
    text: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("it does not start with a number; write one such as 512MiB or 1.5GB")]
    NoNumber,
    #[error("a size cannot be negative")]
    Negative,
    #[error(
        "the comma is ambiguous, as it may mark decimals or thousands; \
         write decimals with a point and thousands with no separator"
    )]
    Comma,
    #[error("it has more than one decimal point; write thousands with no separator")]
    SeveralPoints,
    #[error(
        "{0:?} is not a unit; use B, kB, MB, GB or TB (powers of 1000), \
         or KiB, MiB, GiB or TiB (powers of 1024, also written K, M, G or T)"
    )]
    UnknownUnit(String),
    #[error("bytes come whole; add a unit such as GB or GiB")]
    FractionOfBytes,
    #[error("it is too large: the most is {} bytes", u64::MAX)]
    Overflow,
}

/// Reads a size such as `512MiB`, `1.5 GB`, `2g` or `4096`.
///
/// `kB`, `MB`, `GB`, `TB` and `PB` are powers of 1000. `KiB` to `PiB`, `Ki` to `Pi` and the bare
/// letters `K` to `P` are powers of 1024. Case does not matter, and `_` may separate digits.
/// What is left of a byte, as in `0.1 KiB`, is dropped.
pub fn parse_bytes(text: &str) -> Result<u64, ParseBytesError> {
    parse(text.trim()).map_err(|cause| ParseBytesError { text: text.to_owned(), cause })
}

fn parse(text: &str) -> Result<u64, Cause> {
    if text.starts_with(['-', '−']) {
        return Err(Cause::Negative);
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || "._,".contains(c));
    let number = text[..text.len() - unit.len()].replace('_', "");
    if !number.contains(|c: char| c.is_ascii_digit()) {
        return Err(Cause::NoNumber);
    }
    if number.contains(',') {
        return Err(Cause::Comma);
    }
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if fraction.contains('.') {
        return Err(Cause::SeveralPoints);
    }
    let unit = unit_bytes(unit.trim_start())?;
    if unit == 1 && fraction.contains(|c| c != '0') {
        return Err(Cause::FractionOfBytes);
    }

    // Long multiplication from the last digit: exact for any number of decimals.
    let part = digits(fraction).rev().fold(0, |carry, digit| (digit * unit + carry) / 10);
    digits(whole)
        .try_fold(0_u64, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
        .and_then(|whole| whole.checked_mul(unit)?.checked_add(part))
        .ok_or(Cause::Overflow)
}

fn digits(text: &str) -> impl DoubleEndedIterator<Item = u64> {
    text.bytes().map(|digit| u64::from(digit - b'0'))
}

fn unit_bytes(unit: &str) -> Result<u64, Cause> {
    let unknown = || Cause::UnknownUnit(unit.to_owned());
    let lower = unit.to_ascii_lowercase();
    if matches!(&*lower, "" | "b" | "byte" | "bytes") {
        return Ok(1);
    }
    let (power, suffix) = (1..)
        .zip("kmgtp".chars())
        .find_map(|(power, prefix)| Some((power, lower.strip_prefix(prefix)?)))
        .ok_or_else(unknown)?;
    match suffix {
        "b" => Ok(1000_u64.pow(power)),
        "" | "i" | "ib" => Ok(1024_u64.pow(power)),
        _ => Err(unknown()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_exactly_as_people_type_them() {
        for (text, bytes) in [
            ("0", 0),
            (" 4_096 bytes ", 4096),
            ("512MiB", 512 << 20),
            ("1.5 GB", 1_500_000_000),
            ("2.02 gb", 2_020_000_000),
            ("2g", 2 << 30),
            ("3Ti", 3 << 40),
            (".5kB", 500),
            ("0.1KiB", 102),
            ("0.9999999999999999999999999999999999999999999GB", 999_999_999),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_size_gets_a_message_that_names_the_cause() {
        for (text, cause) in [
            ("", "start with a number"),
            ("GB", "start with a number"),
            ("-1GB", "negative"),
            ("1,480GB", "comma is ambiguous"),
            ("1.480.000", "more than one decimal point"),
            ("2 gigs", "\"gigs\" is not a unit"),
            ("2µB", "\"µB\" is not a unit"),
            ("12.52", "add a unit"),
            ("18446744073709551616", "too large"),
            ("16384PiB", "too large"),
        ] {
            let message = parse_bytes(text).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains(text), "{message}");
        }
    }
}
