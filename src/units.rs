//! Numbers with a unit, such as `16Gi`, as traces and compose files write them.

/// The letters of the multiples, from a thousand up.
const PREFIXES: &[u8] = b"kmgtp";

/// Splits `1.5 GB` into the number and the unit, which may be empty.
pub(crate) fn split(text: &str) -> Option<(f64, &str)> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[digits.len()..];
    let digits = if unit.is_empty() { digits } else { digits.strip_suffix(' ').unwrap_or(digits) };
    Some((digits.parse().ok().filter(|number: &f64| !number.is_nan())?, unit))
}

/// The bytes in a unit of any letter case. As in Slurm, Mesos and Docker, `G` and `GB` are `Gi`.
pub(crate) fn binary(unit: &str) -> Option<f64> {
    let power = match unit.to_ascii_lowercase().as_bytes() {
        b"" | b"b" | b"bytes" => 0,
        [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => power(*prefix)?,
        _ => return None,
    };
    Some(1024_u64.pow(power) as f64)
}

/// The factor of a unit that is a power of ten in Kubernetes, such as `G`.
#[cfg(feature = "simulate")]
pub(crate) fn decimal(unit: &str) -> Option<f64> {
    match unit.as_bytes() {
        [prefix @ (b'k' | b'M' | b'G' | b'T' | b'P')] => {
            Some(1000_u64.pow(power(prefix.to_ascii_lowercase())?) as f64)
        }
        _ => None,
    }
}

fn power(prefix: u8) -> Option<u32> {
    PREFIXES.iter().zip(1..).find_map(|(&known, power)| (known == prefix).then_some(power))
}
