//! The test's own account of one agent.

use std::ops::Range;

use fairshard::{AgentId, AgentSpec, Placement};

use crate::job::Shape;

pub const WHOLE: u64 = 1000;

/// What is free on a node, or what a task has of it: cpus, and thousandths of each GPU.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amounts {
    pub cpus: u64,
    pub gpus: [u64; 4],
}

impl Amounts {
    pub fn of(task: &Placement) -> Self {
        let index = |member: &str| member[1..].parse::<usize>().unwrap();
        let mut amounts =
            Self { cpus: task.resources.quantity("cpus").thousandths() / WHOLE, gpus: [0; 4] };
        task.resources
            .iter()
            .flat_map(|item| item.members())
            .for_each(|gpu| amounts.gpus[index(gpu)] += WHOLE);
        task.fractions()
            .iter()
            .for_each(|part| amounts.gpus[index(part.member())] += part.amount().thousandths());
        amounts
    }

    /// It is `None` if that is more than there is.
    pub fn minus(mut self, other: &Self) -> Option<Self> {
        self.cpus = self.cpus.checked_sub(other.cpus)?;
        for (ours, theirs) in self.gpus.iter_mut().zip(other.gpus) {
            *ours = ours.checked_sub(theirs)?;
        }
        Some(self)
    }

    /// How many tasks of the shape fit.
    pub fn capacity(&self, shape: &Shape) -> u64 {
        let by_gpus = match shape.gpu {
            0 => u64::MAX,
            1..WHOLE => self.gpus.iter().map(|free| free / shape.gpu).sum(),
            _ => self.gpus.iter().filter(|&&free| free == WHOLE).count() as u64 * WHOLE / shape.gpu,
        };
        by_gpus.min(self.cpus / shape.cpus)
    }
}

#[derive(Clone)]
pub struct Node {
    pub id: AgentId,
    pub total: Amounts,
    pub rack: Option<u64>,
    pub is_tainted: bool,
    pub is_active: bool,
    pub maintenance: Range<u64>,
}

impl Node {
    pub fn random(dice: &mut fastrand::Rng) -> Self {
        let gpus = [0, 2, 4, 4][dice.usize(..4)];
        Self {
            id: AgentId::default(),
            total: Amounts {
                cpus: dice.u64(4..=8),
                gpus: std::array::from_fn(|gpu| u64::from(gpu < gpus) * WHOLE),
            },
            rack: (dice.u8(..10) > 0).then(|| dice.u64(..3)),
            is_tainted: dice.u8(..8) == 0,
            is_active: true,
            maintenance: 0..0,
        }
    }

    pub fn spec(&self, name: String) -> AgentSpec {
        let gpus: Vec<_> =
            (0..4).filter(|&gpu| self.total.gpus[gpu] > 0).map(|gpu| format!("g{gpu}")).collect();
        let gpus =
            if gpus.is_empty() { String::new() } else { format!(";gpu:{{{}}}", gpus.join(",")) };
        let rack = self.rack.map_or(String::new(), |rack| format!("rack:r{rack}"));
        let resources = format!("cpus:{}{gpus}", self.total.cpus).parse().unwrap();
        let spec = AgentSpec::new(name, resources).attributes(rack.parse().unwrap());
        if self.is_tainted { spec.taint("pool") } else { spec }
    }

    /// Whether a task may start at `start`.
    pub fn is_open(&self, start: u64, duration: Option<u64>) -> bool {
        let is_clear = self.maintenance.end <= start
            || start + duration.unwrap_or(1) <= self.maintenance.start;
        self.is_active && is_clear
    }
}
