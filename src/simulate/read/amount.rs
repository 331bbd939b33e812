//! Headings that name a resource, and cells that hold an amount of one.

use std::sync::LazyLock;

use regex::Regex;

use super::sheet::key;
use crate::simulate::wording::quoted;
use crate::{Quantity, units};

pub const BYTES_PER_MB: f64 = 1024.0 * 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cpus,
    Memory,
    Gpus,
    Disk,
    Other,
}

impl Kind {
    /// The name of the resource. `Other` has none of its own.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpus => "cpus",
            Self::Memory => "mem",
            Self::Gpus => "gpus",
            Self::Disk => "disk",
            Self::Other => "",
        }
    }
}

/// What an amount is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// One task where the file counts tasks, and otherwise the whole job.
    Unstated,
    Job,
    Task,
    Cpu,
}

/// What a unit such as `G` means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Multiples {
    /// It is `Gi`, as in Slurm.
    Binary,
    /// It is a power of ten, as in Kubernetes.
    Decimal,
}

/// What a column of amounts holds.
#[derive(Debug, Clone)]
pub struct Measure {
    pub resource: String,
    pub kind: Kind,
    pub scope: Scope,
    pub multiples: Multiples,
    /// What a bare 1 in a cell stands for, in cpus, GPUs or MB.
    unit: f64,
    /// What 1 of the resource stands for, in the same.
    resource_unit: f64,
}

/// An amount that a job asks for.
#[derive(Debug, Clone, Copy)]
pub struct Amount<'a> {
    pub measure: &'a Measure,
    pub quantity: Quantity,
    pub scope: Scope,
}

impl Measure {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::other(kind.name()) }
    }

    pub fn other(resource: &str) -> Self {
        let (kind, scope, multiples) = (Kind::Other, Scope::Unstated, Multiples::Binary);
        Self { resource: resource.into(), kind, scope, multiples, unit: 1.0, resource_unit: 1.0 }
    }

    /// The resource that a heading plainly names, such as `num_gpus`, `ReqMem` or `Memory (GiB)`.
    /// One with any other word in it, such as `gpu_time`, names none.
    pub fn of_heading(heading: &str) -> Option<Self> {
        static HEADING: LazyLock<Regex> = LazyLock::new(|| {
            let filler = "(?:n|nr|no|num|number|of|count|req|requests?|requested|required|alloc\
                          |allocated|allocatable|real|total|size|in)*";
            let unit = "milli|millis|millicores|bytes|[kmgt]i?b|[kmgt]i";
            let pattern = format!(
                "^{filler}(?<before>milli)?(?:(?<cpus>v?cpus?|(?:cpu)?cores?|procs?|processors?)\
                 |(?<gpus>(?:nvidiacom|amdcom|gres)?gpus?)|(?<mem>mem|memory|ram)\
                 |disk|ephemeralstorage){filler}(?<unit>{unit})?\
                 (?:per(?<per>node|pod|task|worker|cpu|core))?(?<after>{unit})?$"
            );
            Regex::new(&pattern).expect("the pattern is valid")
        });
        let key = key(heading);
        let parts = HEADING.captures(&key)?;
        let part = |name| parts.name(name).map(|part| part.as_str());
        let kinds = [("cpus", Kind::Cpus), ("gpus", Kind::Gpus), ("mem", Kind::Memory)];
        let kind = kinds.into_iter().find(|(name, _)| part(name).is_some());
        let kind = kind.map_or(Kind::Disk, |(_, kind)| kind);
        let unit = match (part("before").or(part("unit")).or(part("after")), kind) {
            (None, _) => 1.0,
            (Some(unit), Kind::Cpus | Kind::Gpus) => unit.starts_with("milli").then_some(0.001)?,
            (Some(unit), _) => megabytes_in(unit)?,
        };
        let scope = match part("per") {
            Some("cpu" | "core") if kind == Kind::Cpus => return None,
            Some("cpu" | "core") => Scope::Cpu,
            Some(_) => Scope::Task,
            None if key.contains("total") => Scope::Job,
            None => Scope::Unstated,
        };
        Some(Self { scope, unit, ..Self::of_kind(kind) })
    }

    /// As [`Self::of_heading`], in a table of nodes, where it may also be `gpu_capacity`.
    pub fn of_node_heading(heading: &str) -> Option<Self> {
        Self::of_heading(&key(heading).replace("capacity", ""))
    }

    /// The same column, as a resource that has the heading's own name and unit.
    pub fn under_name(self, heading: &str) -> Self {
        Self { resource: heading.into(), scope: Scope::Unstated, resource_unit: self.unit, ..self }
    }

    /// Whether 1 of the resource is one GPU.
    pub fn counts_gpus(&self) -> bool {
        self.kind == Kind::Gpus && self.resource_unit == 1.0
    }

    /// So many cpus, GPUs or MB, as an amount of the resource.
    pub fn quantity(&self, amount: f64) -> Option<Quantity> {
        let thousandths = amount / self.resource_unit * 1000.0;
        let most = Quantity::MAX_SCALAR.thousandths() as f64;
        let least = u64::from(thousandths > 0.0);
        let rounded = Quantity::from_thousandths((thousandths.round() as u64).max(least));
        (0.0..=most).contains(&thousandths).then_some(rounded)
    }

    /// Reads a number, with or without a unit. An empty cell is 0.
    pub fn parse(&self, text: &str) -> Result<Quantity, String> {
        if text.is_empty() {
            return Ok(Quantity::ZERO);
        }
        let parts = units::split(text);
        let (number, suffix) = parts.ok_or_else(|| format!("{} is not a number", quoted(text)))?;
        if suffix.is_empty() && self.unit == self.resource_unit {
            return text.parse().map_err(|error: crate::ParseError| error.to_string());
        }
        let range = || format!("{} is not from 0 to {}", quoted(text), Quantity::MAX_SCALAR);
        if self.has_decimal_bytes()
            && let Some(bytes) = units::decimal(suffix)
        {
            // Rounding down keeps 32 asks of 2G within a node's 64G.
            let megabytes = (number * bytes / BYTES_PER_MB * 1000.0).floor() / 1000.0;
            return self.quantity(megabytes).ok_or_else(range);
        }
        let unit = match (suffix, self.kind) {
            ("", _) => Some(self.unit),
            ("m", Kind::Memory | Kind::Disk) => {
                let text = quoted(text);
                return Err(format!("{text} is ambiguous; write M or Mi if megabytes are meant"));
            }
            ("m", _) => Some(0.001),
            (_, Kind::Cpus | Kind::Gpus) => None,
            _ => megabytes_in(suffix),
        };
        let unit = unit.ok_or_else(|| format!("{} has a unit that does not fit", quoted(text)))?;
        self.quantity(number * unit).ok_or_else(range)
    }

    fn has_decimal_bytes(&self) -> bool {
        self.multiples == Multiples::Decimal && matches!(self.kind, Kind::Memory | Kind::Disk)
    }

    /// The resource, and the unit of a bare number where that is not plain.
    pub fn describe(&self) -> String {
        let units = ["bytes", "KB", "MB", "GB", "TB"];
        let is_ours = |name: &&str| megabytes_in(name) == Some(self.unit);
        let unit = match self.kind {
            Kind::Memory | Kind::Disk => units.into_iter().find(is_ours),
            _ => (self.unit != 1.0).then_some("thousandths"),
        };
        let decimal = if self.has_decimal_bytes() { ", and 1G is 10^9 bytes" } else { "" };
        match unit {
            Some(unit) => format!("{} (a bare number is in {unit}{decimal})", self.resource),
            None => self.resource.clone(),
        }
    }
}

fn megabytes_in(unit: &str) -> Option<f64> {
    Some(units::binary(unit)? / BYTES_PER_MB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heading_gives_the_resource_and_the_unit() {
        for (heading, cell, read) in [
            ("cpu_milli", "1500", "cpus:1.5"),
            ("NCPUS", "500m", "cpus:0.5"),
            ("number of GPUs", "8", "gpus:8"),
            ("nvidia.com/gpu", "1", "gpus:1"),
            ("Memory (GiB)", "2", "mem:2048"),
            ("mem_per_pod_GB", "512Mi", "mem:512"),
            ("memory_bytes", "1048576", "mem:1"),
            ("requested_memory", "8 GB", "mem:8192"),
        ] {
            let measure = Measure::of_heading(heading).unwrap();
            assert_eq!(format!("{}:{}", measure.resource, measure.parse(cell).unwrap()), read);
        }
    }

    #[test]
    fn a_heading_with_another_word_names_no_resource() {
        for heading in ["gpu_time", "CPUTime", "single GPU mem", "shared_mem_per_pod", "gpu_gb"] {
            assert!(Measure::of_heading(heading).is_none(), "{heading}");
        }
    }
}
