//! Kubernetes's resource names and quantities, and what the allocator calls them.
//!
//! The allocator counts in thousandths. One of those stands for a millicore, a byte, or a thousandth of
//! a device, so a pod that fits a node to the byte in Kubernetes does so here too.

use fairshard::{Quantity, Resource};

/// The allocator would take these for devices, and keep tasks that need none off such nodes.
const RENAMED: [(&str, &str); 3] =
    [("cpu", "cpus"), ("memory", "mem"), ("ephemeral-storage", "disk")];

const BILLION: u128 = 1_000_000_000;

/// A quantity in billionths, which is the finest that Kubernetes keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

impl Amount {
    pub const ONE: Self = Self(BILLION);

    /// Reads `250m`, `1.5Gi`, `12e6` and the like. One that is too large to hold saturates.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).ok_or_else(|| format!("{text:?} is not a quantity"))
    }

    fn read(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
        let (factor, exponent) =
            if let Some(at) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
                (1, 3 * at as i64 - 9)
            } else if let Some(at) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
                (1 << (10 * (at + 1)), 0)
            } else {
                (1, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())
            };
        let exponent = exponent + 9 - fraction.len() as i64;
        let scale = 10_u128.saturating_pow(exponent.unsigned_abs().min(64) as u32);
        let value = digits.saturating_mul(factor);
        Some(Self(if exponent < 0 { value.div_ceil(scale) } else { value.saturating_mul(scale) }))
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// As what a pod asks for, which is rounded up.
    pub fn asked(self, name: &str) -> fairshard::Result<Resource> {
        Resource::scalar(allocator_name(name), self.quantity(name))
    }

    /// As what a node has, which is rounded down. It stays below an ask that has saturated.
    pub fn offered(self, name: &str) -> fairshard::Result<Resource> {
        let unit = Unit::of(name);
        let quantity = unit.quantity(self.0 / unit.billionths());
        let most = Quantity::from_thousandths(Quantity::MAX_SCALAR.thousandths() - 1000);
        Resource::scalar(allocator_name(name), quantity.min(most))
    }

    /// In the allocator's units for the resource `name`, rounded up.
    pub fn quantity(self, name: &str) -> Quantity {
        let unit = Unit::of(name);
        unit.quantity(self.0.div_ceil(unit.billionths()))
    }
}

/// The least that Kubernetes schedules of a resource.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Millicore,
    Byte,
    Piece,
}

impl Unit {
    fn of(name: &str) -> Self {
        match name {
            "cpu" => Self::Millicore,
            "memory" | "ephemeral-storage" => Self::Byte,
            _ if name.starts_with("hugepages-") => Self::Byte,
            _ => Self::Piece,
        }
    }

    fn billionths(self) -> u128 {
        if self == Self::Millicore { BILLION / 1000 } else { BILLION }
    }

    fn quantity(self, units: u128) -> Quantity {
        let thousandths = if self == Self::Piece { units.saturating_mul(1000) } else { units };
        Quantity::from_thousandths(thousandths.try_into().unwrap_or(u64::MAX))
            .min(Quantity::MAX_SCALAR)
    }
}

pub fn allocator_name(name: &str) -> &str {
    RENAMED.iter().find(|names| names.0 == name).map_or(name, |names| names.1)
}

pub fn kubernetes_name(name: &str) -> &str {
    RENAMED.iter().find(|names| names.1 == name).map_or(name, |names| names.0)
}

/// A quantity of the allocator's, in the cores, bytes or pieces of the Kubernetes resource `name`.
pub fn value(name: &str, quantity: Quantity) -> f64 {
    if Unit::of(name) == Unit::Byte { quantity.thousandths() as f64 } else { quantity.to_f64() }
}

/// The same for people to read, such as `1.5Gi`.
pub fn text(name: &str, quantity: Quantity) -> String {
    let value = value(name, quantity);
    let multiples = [("Ti", 1_u64 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    let fits = |(_, size): &(_, u64)| Unit::of(name) == Unit::Byte && value >= *size as f64;
    match multiples.into_iter().find(fits) {
        Some((suffix, size)) => {
            format!("{}{suffix}", (value / size as f64 * 100.0).round() / 100.0)
        }
        None => value.to_string(),
    }
}
