//! The lab's twenty teams: what each is guaranteed, and what work it sends.

use fairshard::{Allocator, FrameworkId, FrameworkSpec, Quota, Result};

use super::jobs::Kind::{self, Notebook, Sweep, Training};

/// The part of a team's GPU-hours that goes to each kind of job.
type Mix = &'static [(Kind, f64)];

#[rustfmt::skip]
const LARGE: Mix = &[
    (Training(256), 0.42), (Training(128), 0.25), (Training(64), 0.18), (Training(32), 0.08),
    (Training(8), 0.04), (Sweep, 0.03),
];
#[rustfmt::skip]
const MEDIUM: Mix = &[
    (Training(128), 0.12), (Training(64), 0.2), (Training(32), 0.2), (Training(16), 0.15),
    (Training(8), 0.1), (Training(4), 0.05), (Training(2), 0.03), (Training(1), 0.03),
    (Sweep, 0.11), (Notebook, 0.01),
];
#[rustfmt::skip]
const SMALL: Mix = &[
    (Training(32), 0.07), (Training(16), 0.13), (Training(8), 0.16), (Training(4), 0.14),
    (Training(2), 0.12), (Training(1), 0.13), (Sweep, 0.235), (Notebook, 0.015),
];

pub struct Team {
    pub role: &'static str,
    pub guaranteed_gpus: u32,
    /// What it asks for, as a multiple of its guarantee.
    pub demand: f64,
    pub mix: Mix,
}

pub const SERVING: &str = "product/serving";
pub const DATA: &str = "applied/data";

pub const TEAMS: [Team; 20] = [
    Team::new("foundation/pretrain", 4200, 1.0, LARGE),
    Team::new("foundation/posttrain", 1200, 1.2, MEDIUM),
    Team::new("foundation/multimodal", 1200, 1.1, MEDIUM),
    Team::new("foundation/longctx", 500, 1.4, SMALL),
    Team::new("foundation/evals", 400, 1.0, SMALL),
    Team::new("research/rl", 500, 2.6, SMALL),
    Team::new("research/vision", 500, 1.6, SMALL),
    Team::new("research/interp", 500, 0.7, SMALL),
    Team::new("research/theory", 500, 0.3, SMALL),
    Team::new("research/robotics", 500, 1.2, SMALL),
    Team::new(SERVING, 1100, 0.05, SMALL),
    Team::new("product/search", 400, 1.0, SMALL),
    Team::new("product/code", 400, 2.2, SMALL),
    Team::new("product/speech", 400, 0.6, SMALL),
    Team::new("product/agents", 400, 1.6, SMALL),
    Team::new("applied/bio", 300, 2.0, SMALL),
    Team::new("applied/weather", 300, 1.0, SMALL),
    Team::new("applied/chem", 300, 0.5, SMALL),
    Team::new(DATA, 300, 0.6, SMALL),
    Team::new("applied/safety", 300, 1.2, SMALL),
];

impl Team {
    const fn new(role: &'static str, guaranteed_gpus: u32, demand: f64, mix: Mix) -> Self {
        Self { role, guaranteed_gpus, demand, mix }
    }

    pub fn join(&self, allocator: &mut Allocator, scale: f64) -> Result<FrameworkId> {
        let guarantee = format!("gpu:{}", (f64::from(self.guaranteed_gpus) * scale).floor());
        allocator.set_quota(self.role, Quota::default().guarantees(guarantee.parse()?))?;
        allocator.add_framework(FrameworkSpec::new(self.role).role(self.role).requests_only())
    }
}
