//! Docker's ways to write CPUs and memory, and their conversion to thousandths.

use crate::error::{Error, Quoted, Result};
use crate::{Quantity, units};

const MEBIBYTE: u128 = 1 << 20;

/// Billionths of a core.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct NanoCpus(u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Bytes(u64);

impl NanoCpus {
    /// Reads a decimal or a fraction of cores, which must come to whole nano-CPUs.
    pub fn parse(text: &str) -> Result<Self> {
        let fail = |cause| Error::invalid(format_args!("{} {cause}", Quoted(text)));
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (top, bottom) = nano_ratio(unsigned)
            .ok_or_else(|| fail("is not a number of CPUs, such as 0.5 or 2"))?;
        match u64::try_from(top / bottom) {
            _ if top > 0 && text.starts_with('-') => Err(fail("is negative")),
            _ if top % bottom != 0 => Err(fail("is finer than a nano-CPU")),
            nanos => nanos.map(Self).map_err(|_| fail("is too large")),
        }
    }

    /// Converts a reservation to cores. It rounds up, so that a task never gets too little.
    pub fn ask(self) -> Quantity {
        Quantity::from_thousandths(self.0.div_ceil(1_000_000))
    }

    /// Converts a node's capacity to cores. It rounds down, so that a node is never overfilled.
    pub fn capacity(self) -> Quantity {
        Quantity::from_thousandths(self.0 / 1_000_000)
    }

    pub fn is_below_minimum(self) -> bool {
        (1..1_000_000).contains(&self.0)
    }
}

/// Reads a number and multiplies it by 10^9. The result is a numerator and a denominator, and the
/// denominator is never zero.
fn nano_ratio(text: &str) -> Option<(u128, u128)> {
    let digits = |text: &str| text.parse::<u128>().ok().filter(|_| !text.starts_with('+'));
    if let Some((top, bottom)) = text.split_once('/') {
        let bottom = digits(bottom).filter(|&bottom| bottom > 0)?;
        return Some((digits(top)?.saturating_mul(1_000_000_000), bottom));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let value = digits(&format!("{whole}{fraction}"))?;
    let shift = i64::from(exponent.parse::<i16>().ok()?) + 9 - fraction.len() as i64;
    let power = 10u128.saturating_pow(shift.unsigned_abs().try_into().ok()?);
    Some(if shift < 0 { (value, power) } else { (value.saturating_mul(power), 1) })
}

impl Bytes {
    /// Reads a number and a unit. Units are powers of 1,024, even when spelled like `MB`.
    pub fn parse(text: &str) -> Result<Self> {
        let fail = |cause| Error::invalid(format_args!("{} {cause}", Quoted(text)));
        let malformed = || fail("is not an amount of memory, such as 512M, 1.5G or 2GiB");
        let (number, unit) = units::split(text).ok_or_else(malformed)?;
        // Docker knows `GiB`, but not Kubernetes's `Gi`, and it spells no unit out.
        let is_dockers = !unit.ends_with(['i', 'I', 's', 'S']);
        match number * units::binary(unit).filter(|_| is_dockers).ok_or_else(malformed)? {
            ..0.0 => Err(fail("is negative")),
            bytes if bytes >= (1u64 << 59) as f64 => Err(fail("is too large")),
            bytes => Ok(Self(bytes as u64)),
        }
    }

    /// Converts a reservation to MiB, rounding up.
    pub fn ask(self) -> Quantity {
        Quantity::from_thousandths((u128::from(self.0) * 1000).div_ceil(MEBIBYTE) as u64)
    }

    /// Converts a node's capacity to MiB, rounding down.
    pub fn capacity(self) -> Quantity {
        Quantity::from_thousandths((u128::from(self.0) * 1000 / MEBIBYTE) as u64)
    }

    pub fn is_below_minimum(self) -> bool {
        (1..4 * MEBIBYTE).contains(&self.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_exact_rationals() {
        let cases =
            [("0.25", 250), ("1/4", 250), (".5", 500), ("1e-3", 1), ("2.", 2000), ("-0", 0)];
        for (text, thousandths) in cases {
            assert_eq!(NanoCpus::parse(text), Ok(NanoCpus(thousandths * 1_000_000)), "{text}");
        }
    }

    #[test]
    fn memory_is_binary_and_truncated() {
        for text in ["20M", "20m", "20MB", "20MiB", "20 M"] {
            assert_eq!(Bytes::parse(text), Ok(Bytes(20_971_520)), "{text}");
        }
        let cases =
            [("1.5G", 1_610_612_736), ("0.1k", 102), ("1024", 1024), ("100b", 100), ("1e3", 1000)];
        for (text, bytes) in cases {
            assert_eq!(Bytes::parse(text), Ok(Bytes(bytes)), "{text}");
        }
    }
}
