//! Slurm's lists of resources: trackable ones such as `cpu=8,gres/gpu:a100=2`, and the older
//! generic ones such as `gpu:v100:2`.

use std::sync::LazyLock;

use regex::Regex;

use crate::Quantity;
use crate::simulate::cluster::Cluster;
use crate::simulate::read::amount::{Kind, Measure};
use crate::simulate::read::field::{Field, is_missing};
use crate::simulate::read::job_cells::JobCells;
use crate::simulate::wording::quoted;

/// MIG divides an A100, an H100 or a later GPU into so many slices.
const SLICES_PER_GPU: u64 = 7;

/// The count of `mps` that sites usually give each GPU, which makes it a percentage.
const MPS_PER_GPU: f64 = 100.0;

/// The lists of one row. One that has no column is empty.
pub struct Lists<'a> {
    pub alloc_tres: List<'a>,
    pub alloc_gres: List<'a>,
    pub req_tres: List<'a>,
    pub req_gres: List<'a>,
}

impl<'a> Lists<'a> {
    pub fn of(cells: JobCells<'a>) -> Result<Self, String> {
        Ok(Self {
            alloc_tres: List::of(cells, Field::AllocTres)?,
            alloc_gres: List::of(cells, Field::AllocGres)?,
            req_tres: List::of(cells, Field::ReqTres)?,
            req_gres: List::of(cells, Field::ReqGres)?,
        })
    }

    /// Whether any of them names the resource.
    pub fn name(&self, resource: &str) -> bool {
        let lists = [&self.alloc_tres, &self.alloc_gres, &self.req_tres, &self.req_gres];
        lists.iter().any(|list| list.named(resource).next().is_some())
    }
}

pub struct List<'a>(Vec<Item<'a>>);

struct Item<'a> {
    name: &'a str,
    model: Option<&'a str>,
    amount: &'a str,
}

impl<'a> List<'a> {
    pub fn of(cells: JobCells<'a>, field: Field) -> Result<Self, String> {
        let Some(found) = cells.layout.field(field) else { return Ok(Self(Vec::new())) };
        cells.row.parse(found.column, |text| {
            let items = text.split(',').map(str::trim).filter(|item| !is_missing(item));
            match field {
                Field::AllocGres | Field::ReqGres => {
                    Ok(Self(items.filter_map(Item::generic).collect()))
                }
                _ => items.map(Item::trackable).collect::<Result<_, _>>().map(Self),
            }
        })
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Item<'a>> {
        self.0.iter().filter(move |item| item.name.eq_ignore_ascii_case(name))
    }

    /// Where both are listed, the amount without a model includes those with one.
    fn counted(&self, name: &str) -> impl Iterator<Item = &Item<'a>> {
        let has_total = self.named(name).any(|item| item.model.is_none());
        self.named(name).filter(move |item| item.model.is_none() == has_total)
    }

    pub fn amount(&self, measure: &Measure) -> Result<Quantity, String> {
        let name = match measure.kind {
            Kind::Cpus => "cpu",
            Kind::Memory => "mem",
            Kind::Gpus => "gpu",
            Kind::Disk | Kind::Other => &measure.resource,
        };
        let mut sum = 0_u64;
        for item in self.counted(name) {
            let fault = |cause| format!("the amount of {}: {cause}", quoted(name));
            let (amount, _) = super::amount(measure, item.amount).map_err(fault)?;
            sum = sum.saturating_add(amount.thousandths());
        }
        Ok(Quantity::from_thousandths(sum))
    }

    pub fn nodes(&self) -> Option<&'a str> {
        self.named("node").next().map(|item| item.amount)
    }

    /// The GPU models that it names.
    pub fn models(&self) -> impl Iterator<Item = &'a str> {
        self.named("gpu").filter_map(|item| item.model)
    }

    /// Slurm counts a MIG slice as a whole one of its `gpus`. If there are slices, this is the
    /// count with each as its part of a GPU.
    pub fn with_slices_as_parts(&self, gpus: Quantity) -> Option<Quantity> {
        let excess = self.named("gpu").filter_map(|item| {
            let part = slice_size(item.model?)? * 1000 / SLICES_PER_GPU;
            Some((1000 - part).saturating_mul(item.amount.parse().ok()?))
        });
        let excess = excess.reduce(u64::saturating_add)?;
        Some(Quantity::from_thousandths(gpus.thousandths().saturating_sub(excess)))
    }

    pub fn mps_as_gpus(&self) -> Option<Quantity> {
        let shares: f64 = self.counted("mps").filter_map(|item| super::count(item.amount)).sum();
        Measure::of_kind(Kind::Gpus).quantity(shares / MPS_PER_GPU).filter(|_| shares > 0.0)
    }
}

impl<'a> Item<'a> {
    fn trackable(text: &'a str) -> Result<Self, String> {
        let fault = || format!("{} is not NAME=AMOUNT", quoted(text));
        let (name, amount) = text.split_once('=').ok_or_else(fault)?;
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{} has a number for a name; export with sacct", quoted(text)));
        }
        let name = match name.split_once('/') {
            Some((kind, name)) if kind.eq_ignore_ascii_case("gres") => name,
            _ => name,
        };
        let (name, model) = name.split_once(':').map_or((name, None), |(n, m)| (n, Some(m)));
        Ok(Self { name, model, amount })
    }

    /// Reads only GPUs and their parts.
    fn generic(text: &'a str) -> Option<Self> {
        let mut words = text.split('(').next()?.split([':', '=']);
        // Some versions print the plugin's number for `gpu`, or start with the amount's scope.
        let name = words.find_map(|word| match word.trim_start_matches("gres/") {
            "7696487" => Some("gpu"),
            name => ["gpu", "mps", "shard"].contains(&name).then_some(name),
        })?;
        let (model, amount) = match (words.next(), words.next()) {
            (Some(count), None) if count.parse::<u32>().is_ok() => (None, count),
            (model, count) => (model, count.unwrap_or("1")),
        };
        Some(Self { name, model, amount })
    }
}

/// How many slices a MIG profile such as `a100_3g.20gb` has.
fn slice_size(model: &str) -> Option<u64> {
    static PROFILE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[^0-9])([1-7])[gG][._][0-9]+[gG][bB]").expect("the pattern is valid")
    });
    PROFILE.captures(model)?[1].parse().ok()
}

pub fn is_slice(model: &str) -> bool {
    slice_size(model).is_some()
}

/// Whether the nodes count their MIG slices as GPUs, as Slurm's jobs do.
pub fn lists_slices(cluster: &Cluster) -> bool {
    cluster.open_groups().any(|group| group.model.as_deref().is_some_and(is_slice))
}
