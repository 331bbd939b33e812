//! Workloads that repeat one cycle for as many rounds as are asked for.

use std::time::{Duration, Instant};

use fairshard::{
    AgentId, AgentSpec, Allocator, Answer, Capability, Config, Constraint, Constraints, Field,
    FrameworkId, FrameworkSpec, Quota, Refuse, Request, Reservation, Resource, Resources, Result,
    Strategy,
};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// Every offer is declined for good, so each round adds a filter to each agent
    DeclineOffers,
    /// The same, with labelled reservations that differ from agent to agent
    ResourceLabels,
    /// A role with a quota for each framework; together they claim the cluster
    QuotaRoles,
    /// Nested weighted roles, constraints, unlike agents that come and go, filters that expire
    MixedFleet,
    /// Services spread ten tasks an agent over an empty cluster
    SwarmFill,
    /// More requests than room, while a hundredth of the frameworks come and go each round
    TaskChurn,
}

/// How offers are declined.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Answers {
    /// One call to `decline_all`
    All,
    /// One call to `answer_all`, with a list
    List,
    /// One call to `decline` for each
    Single,
}

/// What one round, and all that it leads to, took.
#[derive(Debug, Clone, Copy)]
pub struct Cycle {
    pub round: Duration,
    /// Answering the offers, and moving the clock.
    pub answers: Duration,
    pub grants: u64,
}

/// A cluster in the middle of a workload.
pub struct Cluster {
    pub allocator: Allocator,
    workload: Workload,
    /// The agents and frameworks in the order of adding, removed ones included.
    agents: Vec<AgentId>,
    frameworks: Vec<(FrameworkId, String)>,
    size: (usize, usize),
    dice: fastrand::Rng,
}

const PORTS: &str = "ports:[31000-32000]";

fn ports(numbers: impl Iterator<Item = u64>) -> Result<Resources> {
    Ok(Resource::ranges("ports", numbers.map(|port| port..=port))?.into())
}

fn parse(text: impl AsRef<str>) -> Result<Resources> {
    Ok(text.as_ref().parse()?)
}

impl Cluster {
    /// `size` is the number of agents and of frameworks, neither of which may be zero.
    pub fn new(
        workload: Workload,
        size: (usize, usize),
        config: Config,
        seed: u64,
    ) -> Result<Self> {
        let (allocator, dice) = (Allocator::new(config), fastrand::Rng::with_seed(seed));
        let mut cluster =
            Self { allocator, workload, agents: vec![], frameworks: vec![], size, dice };
        if workload == Workload::MixedFleet {
            (0..10).try_for_each(|org| {
                cluster.allocator.set_weight(format!("org{org}"), f64::from(1 + org % 3))
            })?;
        }
        (0..size.1).try_for_each(|_| cluster.add_framework())?;
        (0..size.0).try_for_each(|_| cluster.add_agent())?;
        Ok(cluster)
    }

    fn add_framework(&mut self) -> Result<()> {
        let (number, (agents, frameworks), dice) =
            (self.frameworks.len(), self.size, &mut self.dice);
        let role = match self.workload {
            Workload::DeclineOffers => "*".into(),
            Workload::ResourceLabels => "role1".into(),
            Workload::QuotaRoles => format!("r{number}"),
            Workload::SwarmFill => format!("team{}", number % 50),
            _ => format!("org{}/team{}", dice.usize(..10), dice.usize(..(frameworks / 50).max(1))),
        };
        let mut spec = FrameworkSpec::new(format!("f{number}")).role(&role);
        if self.workload == Workload::MixedFleet && number % 4 == 0 {
            spec = spec.capability(Capability::Gpu);
        }
        if self.workload == Workload::MixedFleet && number % 3 == 0 {
            let rack = Constraint::matches(
                Field::Attribute("rack"),
                &format!("r[0-9]*{}", dice.u8(..10)),
            )?;
            let shape = format!("cpus:{};mem:1024", [1, 4, 16][dice.usize(..3)]).parse()?;
            spec = spec.constraints(&role, Constraints::all([rack])?).min_allocatable(&role, shape);
        }
        let id = self.allocator.add_framework(spec)?;
        match self.workload {
            Workload::QuotaRoles => {
                let cpus = 2.0 * agents as f64 / frameworks as f64
                    * if number % 5 == 0 { 4.2 } else { 0.2 };
                let amounts =
                    format!("cpus:{cpus:.1};mem:{:.0};disk:{:.0}", cpus * 1024.0, cpus * 2048.0);
                self.allocator.set_quota(
                    &role,
                    Quota::default().guarantees(amounts.parse()?).limits(amounts.parse()?),
                )?;
            }
            Workload::SwarmFill => {
                let (cpus, mem) =
                    ([0.5, 1.0, 2.0, 4.0, 8.0][dice.usize(..5)], dice.u32(1..=32) * 1024);
                let shape =
                    parse(format!("cpus:{cpus};mem:{mem};gpu:{}", u8::from(number % 10 == 0)))?;
                let mut request = Request::new("web", shape).strategy(Strategy::Spread);
                if number % 3 == 0 {
                    let zone = Constraint::equals(
                        Field::Attribute("zone"),
                        &format!("z{}", dice.u8(..3)),
                    )?;
                    request = request.constraints(Constraints::all([zone])?);
                }
                self.allocator
                    .request(id, request.count((10 * agents).div_ceil(frameworks) as u64))?;
            }
            Workload::TaskChurn => {
                let shape =
                    parse(format!("cpus:{};mem:{}", dice.u32(1..=12), dice.u32(1..=48) * 1024))?;
                self.allocator.request(
                    id,
                    Request::new("job", shape).count((20 * agents).div_ceil(frameworks) as u64),
                )?;
            }
            _ => {}
        }
        self.frameworks.push((id, role));
        Ok(())
    }

    fn add_agent(&mut self) -> Result<()> {
        let (number, dice) = (self.agents.len(), &mut self.dice);
        let agent = |resources| AgentSpec::new(format!("a{number}"), resources);
        let (owner, role) = &self.frameworks[number % self.size.1];
        let sixteen_ports = || ports((31000..31032).step_by(2));
        let spec = match self.workload {
            Workload::DeclineOffers => {
                let used = parse("cpus:16;mem:2014;disk:1024")?.checked_add(&sixteen_ports()?)?;
                agent(parse(format!("cpus:24;mem:4096;disk:4096;{PORTS}"))?)
                    .used(*owner, role, used)
            }
            Workload::ResourceLabels => {
                let reserved = |unique: &str| {
                    let common =
                        (0..11).map(|index| (format!("key{index}"), format!("value{index}")));
                    let labels: Vec<_> =
                        common.chain([(unique.into(), format!("value{number}"))]).collect();
                    let reservation =
                        Reservation::dynamic(role.parse()?).with_principal("principal1");
                    Resource::scalar("cpus", 8)?
                        .reserved(reservation.with_labels(labels.iter().map(|l| (&*l.0, &*l.1))))
                };
                let reserved = Resources::new([reserved("unique1")?, reserved("unique2")?])?;
                let used = parse("mem:2014;disk:1024")?
                    .checked_add(&sixteen_ports()?)?
                    .checked_add(&reserved)?;
                let total =
                    parse(format!("cpus:8;mem:4096;disk:4096;{PORTS}"))?.checked_add(&reserved)?;
                agent(total).used(*owner, role, used)
            }
            Workload::QuotaRoles => agent(parse("cpus:2;mem:2048;disk:4096")?),
            Workload::MixedFleet => {
                let (cpus, disk) = ([16, 32, 64, 96][dice.usize(..4)], dice.u32(100..=900) * 1024);
                let [gpus, reserved] = [8, 4].map(|amount| amount * u8::from(dice.u8(..10) == 0));
                let extras = format!("gpus:{gpus};cpus(org{}):{reserved}", dice.u8(..10));
                let total =
                    parse(format!("cpus:{cpus};mem:{};disk:{disk};{PORTS};{extras}", cpus * 4096))?;
                let used = format!(
                    "cpus:{};mem:{}",
                    f64::from(dice.u32(1..cpus * 4)) / 4.0,
                    dice.u32(1..=cpus * 4000)
                );
                let used_ports = ports((0..dice.u8(1..=16)).map(|_| 31000 + 2 * dice.u64(..500)))?;
                let (owner, role) = &self.frameworks[dice.usize(..self.size.1)];
                let rack = format!("rack:r{}", number / 40).parse()?;
                agent(total).attributes(rack).used(
                    *owner,
                    role,
                    parse(used)?.checked_add(&used_ports)?,
                )
            }
            Workload::SwarmFill => {
                let gpus =
                    (0..8).filter(|_| number % 4 == 0).map(|index| format!("u{number}-{index}"));
                let total = parse("cpus:64;mem:262144")?
                    .checked_add(&Resource::set("gpu", gpus)?.into())?;
                agent(total).attributes(format!("zone:z{}", number % 3).parse()?)
            }
            Workload::TaskChurn => {
                let cpus = [32, 64, 96][dice.usize(..3)];
                agent(parse(format!("cpus:{cpus};mem:{}", cpus * 4096))?)
            }
        };
        self.agents.push(self.allocator.add_agent(spec)?);
        Ok(())
    }

    /// Runs a round, answers its offers, and moves the clock on a second.
    pub fn cycle(&mut self, how: Answers) -> Result<Cycle> {
        let refuse = match self.workload {
            Workload::DeclineOffers | Workload::ResourceLabels => Refuse::MAX,
            Workload::MixedFleet => Refuse::seconds([5, 5, 30][self.dice.usize(..3)]),
            _ => Refuse::NONE,
        };
        let (allocator, start) = (&mut self.allocator, Instant::now());
        if matches!(self.workload, Workload::SwarmFill | Workload::TaskChurn) {
            let placements = allocator.place().placements;
            let round = start.elapsed();
            allocator.advance(Duration::from_secs(1))?;
            return Ok(Cycle { round, answers: Duration::ZERO, grants: placements.len() as u64 });
        }
        let offers = allocator.allocate().offers;
        let round = start.elapsed();
        let listed = offers.iter().filter(|_| how == Answers::List);
        let list: Vec<_> = listed.map(|offer| Answer::decline(offer.id, refuse)).collect();
        let start = Instant::now();
        match how {
            Answers::All => allocator.decline_all(refuse),
            Answers::List => allocator.answer_all(&list)?,
            Answers::Single => {
                offers.iter().try_for_each(|offer| allocator.decline(offer.id, refuse))?
            }
        }
        allocator.advance(Duration::from_secs(1))?;
        Ok(Cycle { round, answers: start.elapsed(), grants: offers.len() as u64 })
    }

    /// The comings and goings between two cycles.
    pub fn churn(&mut self) -> Result<()> {
        let (agents, frameworks) = self.size;
        match self.workload {
            Workload::MixedFleet => {
                self.allocator.revive(self.frameworks[self.dice.usize(..frameworks)].0)?;
                (0..(agents / 1000).max(1)).try_for_each(|_| {
                    self.allocator.remove_agent(self.agents[self.agents.len() - agents])?;
                    self.add_agent()
                })
            }
            Workload::TaskChurn => {
                (0..(frameworks / 100).max(1)).try_for_each(|_| self.replace_framework())
            }
            Workload::SwarmFill => (0..frameworks).try_for_each(|_| self.replace_framework()),
            _ => Ok(()),
        }
    }

    fn replace_framework(&mut self) -> Result<()> {
        self.allocator.remove_framework(self.frameworks[self.frameworks.len() - self.size.1].0)?;
        self.add_framework()
    }
}
