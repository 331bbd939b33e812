//! What snapshots store of placement, and reading back that and recorded rounds.
//!
//! Stored snapshots must keep opening, so a field here is never renamed or removed, and a new one has
//! a default. Members, requests and gangs are named by their index in a list.

#[cfg(feature = "log")]
mod replay;
mod restore;
mod steps;
mod upgrade;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[cfg(feature = "log")]
pub(crate) use self::replay::repeat;
pub(crate) use self::restore::{Surroundings, restore};
use self::upgrade::{OldBooking, OldClaim};
use super::bookings::Scene;
use super::model::{Assignment, Count, Mix, Plan, Standing, Stop, WayName};
use crate::api::{Ground, Rank, RequestEvent, Start, Topology, is_default};
use crate::cluster::{Allotment, Cluster};
use crate::error::{Error, Result, expect};
use crate::id::{AgentId, NodeId, RequestId, TaskId};
use crate::resources::{Name, Pieces, Resources, Type, UNIT};
use crate::time::Time;
use crate::{Fraction, Quantity, Role};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedRequest {
    request: RequestEvent,
    /// Its member, age and start of waiting, if it waits.
    waiting: Option<(usize, u64, Time)>,
    numbered: u64,
    /// Version 1 has here an agent for each claimed task, and the victims that they wait for.
    #[serde(default, skip_serializing)]
    claim: Option<(Vec<AgentId>, Vec<TaskId>)>,
    /// What it waits for is the rest of an elastic gang.
    #[serde(default, skip_serializing_if = "is_default")]
    remainder: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    cooldown_until: Time,
    /// When it first began to wait, if it waits. Before version 4 that was not kept.
    #[serde(default, skip_serializing_if = "is_default")]
    first_since: Option<Time>,
    /// If it waits no more and `request` is what it was sent as: its age, and when it began to wait.
    #[serde(default, skip_serializing_if = "is_default")]
    sent: Option<(u64, Time)>,
    /// The gang that it repairs, and whether that has been listed as broken.
    #[serde(default, skip_serializing_if = "is_default")]
    repair: Option<(usize, bool)>,
}

/// Each fraction's device and amount.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedFractions(pub Vec<(Resources, Quantity)>);

impl SavedFractions {
    pub fn of(allotment: &Allotment) -> Self {
        Self(allotment.fractions.by_device())
    }

    /// The allotment that has these fractions and `whole`.
    pub fn with(&self, whole: &Pieces) -> Result<Allotment> {
        let (resources, mut fractions) = (whole.sum(), Vec::<Fraction>::new());
        for (device, amount) in &self.0 {
            let amount = amount.as_written();
            let [device] = device.items() else {
                return Err(Error::invalid("a fraction has no device"));
            };
            let is_one = device.value.type_of() == Type::Set && device.amount() == UNIT;
            let is_alone = resources.amount(&device.kind.name) == 0
                && fractions.iter().all(|other| other.name() != device.name());
            expect(is_one && is_alone && (1..UNIT).contains(&amount.amount()), "a fraction")?;
            fractions.push(Fraction { device: device.clone(), amount });
        }
        Ok(Allotment::new(resources, fractions))
    }
}

/// A booked task: its agent, its part, and what it will get.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedPlace(AgentId, usize, Pieces, SavedFractions);

impl SavedPlace {
    fn of(Assignment { position, part, allotment }: &Assignment, cluster: &Cluster) -> Self {
        Self(
            cluster.id_at(*position),
            *part,
            Pieces::of(&allotment.resources),
            SavedFractions::of(allotment),
        )
    }

    fn plan(tasks: &[Self], cluster: &Cluster) -> Result<Plan> {
        let assignment = |Self(agent, part, whole, fractions): &Self| {
            Ok(Assignment {
                position: cluster.agent(*agent)?.position,
                part: *part,
                allotment: fractions.with(whole)?,
            })
        };
        tasks.iter().map(assignment).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTask {
    id: TaskId,
    request: usize,
    number: u64,
    member: usize,
    agent: AgentId,
    resources: Pieces,
    /// Version 1 has here the first task of its gang, or itself.
    #[serde(default, skip_serializing)]
    leader: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    preemptible: bool,
    /// It is stopping.
    #[serde(default, skip_serializing_if = "is_default")]
    doomed: bool,
    /// Version 1 has no times, and no setting that reads them.
    #[serde(default, skip_serializing_if = "is_default")]
    started: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    gang: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    extra: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    fractions: SavedFractions,
    #[serde(default, skip_serializing_if = "is_default")]
    part: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    ends: Option<Time>,
    /// It has been listed as overdue.
    #[serde(default, skip_serializing_if = "is_default")]
    overdue: bool,
    /// Why it is stopping. Before version 4, only victims were.
    #[serde(default, skip_serializing_if = "is_default")]
    stop: Option<Stop>,
    #[serde(default, skip_serializing_if = "is_default")]
    spared_until: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    permanent: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SavedGang {
    /// Before version 4 there was only this sum of the parts' minimums.
    #[serde(skip_serializing)]
    minimum: u64,
    /// Further tasks of its request join it.
    open: bool,
    /// Each part's name and minimum.
    parts: Vec<(Option<String>, u64)>,
    started: Time,
    #[serde(skip_serializing_if = "is_default")]
    spared_until: Time,
    #[serde(skip_serializing_if = "is_default")]
    withdrawn: Option<Vec<u64>>,
    #[serde(skip_serializing_if = "is_default")]
    topology: Topology,
}

#[derive(Serialize, Deserialize)]
struct SavedBooking {
    id: u64,
    request: usize,
    rank: Rank,
    ground: Ground,
    start: Start,
    tasks: Vec<SavedPlace>,
    victims: Vec<TaskId>,
    guests: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    models: WayName,
}

/// What the versions after the first have added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedExtras {
    gangs: Vec<SavedGang>,
    mix: Mix,
    line: Vec<SavedBooking>,
    /// The highest number that a booking has had, as its id or its place.
    last_number: u64,
    cut_short: bool,
    min_runtimes: BTreeMap<Role, Time>,
    /// What each agent has counted toward its brake, and how often one has been applied.
    brakes: Vec<(AgentId, Count)>,
    brakes_applied: u64,
    /// Version 2 has these two in place of the line.
    #[serde(skip_serializing)]
    claims: Vec<OldClaim>,
    #[serde(skip_serializing)]
    bookings: Vec<(usize, OldBooking)>,
}

/// All that is stored of placement, apart from its counters.
pub(crate) struct Saved<Requests = Vec<SavedRequest>, Tasks = Vec<SavedTask>> {
    pub requests: Requests,
    pub tasks: Tasks,
    /// Only version 1 has this.
    pub hold: Option<(usize, Vec<AgentId>)>,
    pub extras: SavedExtras,
}

/// Requests and tasks are made one at a time, since all at once would double the memory in use.
pub(crate) fn save(
    scene: Scene<'_>,
    cut_short: bool,
    members: &FxHashMap<NodeId, usize>,
) -> Saved<impl Iterator<Item = SavedRequest>, impl Iterator<Item = SavedTask>> {
    let Scene { model, bookings, cluster, fairness } = scene;
    let mut ids: Vec<RequestId> = model.requests().table.iter().map(|(id, _)| id).collect();
    ids.sort_unstable();
    let request_index: FxHashMap<_, _> = ids.iter().copied().zip(0..).collect();
    let mut tasks: Vec<_> = model.tasks().table().iter().collect();
    tasks.sort_unstable_by_key(|entry| entry.0);
    let (mut gangs, mut gang_index) = (Vec::new(), FxHashMap::default());
    for id in tasks.iter().filter_map(|(_, task)| task.gang()) {
        gang_index.entry(id).or_insert_with(|| {
            let gang = model.tasks().gang(id);
            let open = scene.request(gang.request).open_gang == Some(id);
            let parts =
                gang.parts.iter().map(|p| (p.name.as_ref().map(Name::to_string), p.minimum));
            gangs.push(SavedGang {
                minimum: 0,
                open,
                parts: parts.collect(),
                started: gang.started,
                topology: gang.topology.clone(),
                spared_until: gang.spared_until,
                withdrawn: gang.withdrawn.as_deref().map(Vec::from),
            });
            gangs.len() - 1
        });
    }
    let repaired = gang_index.clone();
    let request = move |id: RequestId| {
        let request = scene.request(id);
        SavedRequest {
            request: RequestEvent::new(
                &fairness.frameworks[request.framework].name,
                request.as_it_stands(),
            ),
            waiting: request.waiting.as_ref().map(|w| (members[&w.member], w.place.age, w.since)),
            numbered: request.numbered,
            claim: None,
            remainder: request.waiting.as_ref().is_some_and(|waiting| waiting.is_remainder),
            cooldown_until: request.waiting.as_ref().map(|w| w.cooldown_until).unwrap_or_default(),
            first_since: request.waiting.as_ref().map(|waiting| waiting.place.since),
            repair: request
                .waiting
                .as_ref()
                .and_then(|w| w.repair)
                .map(|r| (repaired[&r.gang], r.is_listed)),
            sent: request.sent.as_ref().map(|sent| (sent.age, sent.since)),
        }
    };
    let line = bookings.iter().map(|booking| SavedBooking {
        id: booking.id.0,
        request: request_index[&booking.request],
        rank: booking.rank,
        ground: booking.kept.ground,
        start: booking.kept.start,
        tasks: booking.kept.tasks.iter().map(|task| SavedPlace::of(task, cluster)).collect(),
        victims: booking.kept.victims.clone(),
        guests: booking.guests.clone(),
        models: booking.key.models.clone(),
    });
    let (line, last_number) = (line.collect(), bookings.next_number() - 1);
    let tasks = tasks.into_iter().map(move |(id, task)| SavedTask {
        id,
        request: request_index[&task.request],
        number: task.number,
        member: members[&task.member],
        agent: task.agent,
        resources: Pieces::of(&task.allotment.resources),
        leader: None,
        preemptible: task.is_preemptible,
        doomed: task.standing == Standing::Leaving,
        started: task.started,
        priority: task.priority,
        gang: task.gang().map(|id| gang_index[&id]),
        extra: task.is_extra,
        ends: Some(task.ends).filter(|&ends| ends != Time::NEVER),
        overdue: model.tasks().was_listed_as_overdue(id),
        permanent: task.is_permanent,
        stop: model.tasks().stops().get(&id).cloned(),
        spared_until: if task.gang().is_none() { model.tasks().spared_until(id) } else { Time(0) },
        fractions: SavedFractions::of(&task.allotment),
        part: task.part.as_ref().map(Name::to_string),
    });
    let min_runtimes = model.min_runtimes().iter();
    let min_runtimes = min_runtimes.map(|(role, time)| (role.clone(), Time(0).after(*time)));
    Saved {
        requests: ids.into_iter().map(request),
        tasks,
        hold: None,
        extras: SavedExtras {
            gangs,
            mix: model.mix().clone(),
            line,
            last_number,
            cut_short,
            min_runtimes: min_runtimes.collect(),
            brakes: model.brakes().counts(),
            brakes_applied: model.brakes().times_applied(),
            ..SavedExtras::default()
        },
    }
}
