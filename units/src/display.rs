//! Prints a size in the largest unit that it fills.

use std::fmt;

/// Displays a size in binary units with up to two decimals: `0 B`, `448 MiB`, `129.5 MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

/// Displays a size in decimal units with up to two decimals: `0 B`, `910 MB`, `12.52 GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DecimalBytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]))
    }
}

impl fmt::Display for DecimalBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, 1000, ["B", "kB", "MB", "GB", "TB", "PB", "EB"]))
    }
}

fn scaled(bytes: u64, base: u128, units: [&str; 7]) -> String {
    let hundredths_of = |unit: u128| (u128::from(bytes) * 100 + unit / 2) / unit;
    // The unit is chosen after rounding, so that one byte short of 1 GiB is not "1024 MiB".
    let mut power = 0;
    while hundredths_of(base.pow(power)) >= base * 100 {
        power += 1;
    }
    let hundredths = hundredths_of(base.pow(power));
    let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
    format!("{} {}", number.trim_end_matches('0').trim_end_matches('.'), units[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_largest_unit_that_they_fill() {
        let binary = [0, 1000, 1023, 1024, 100 << 20, 259 << 19, (1 << 30) - 1, u64::MAX];
        assert_eq!(
            binary.map(|bytes| Bytes(bytes).to_string()),
            ["0 B", "1000 B", "1023 B", "1 KiB", "100 MiB", "129.5 MiB", "1 GiB", "16 EiB"]
        );
        assert_eq!(
            [999, 910_000_000, 2_020_000_000, u64::MAX]
                .map(|bytes| DecimalBytes(bytes).to_string()),
            ["999 B", "910 MB", "2.02 GB", "18.45 EB"]
        );
    }

    #[test]
    fn width_and_alignment_are_honoured() {
        assert_eq!(format!("{:>7}|{:<6}|", Bytes(2048), DecimalBytes(2000)), "  2 KiB|2 kB  |");
    }
}
