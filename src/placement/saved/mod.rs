//! What snapshots store of placement.
//!
//! Stored snapshots must keep opening, so a field here is never renamed or removed, and a new one has
//! a default. Members, requests and gangs are named by their index in a list.

mod restore;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::booking::saved::SavedKept;
use super::claims::PlannedTask;
use super::gangs::Gang;
use super::requests::Waiting;
use super::tasks::Standing;
use super::waste::Mix;
use super::{Placer, State};
use crate::api::{RequestEvent, is_default};
use crate::cluster::Allotment;
use crate::error::{Error, Result, expect};
use crate::id::{AgentId, FrameworkId, NodeId, RequestId, Slab, TaskId};
use crate::resources::{Name, Pieces, Resources, Type, UNIT};
use crate::time::Time;
use crate::{Fraction, Quantity, Request};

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
    newcomer: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    cooldown_until: Time,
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
            let [device] = device.items() else {
                return Err(Error::invalid("a fraction has no device"));
            };
            let is_one = device.value.type_of() == Type::Set && device.amount() == UNIT;
            let is_alone = resources.amount(&device.kind.name) == 0
                && fractions.iter().all(|other| other.name() != device.name());
            expect(is_one && is_alone && (1..UNIT).contains(&amount.amount()), "a fraction")?;
            fractions.push(Fraction { device: device.clone(), amount: *amount });
        }
        Ok(Allotment { resources, fractions: fractions.into() })
    }
}

/// A task of a claim or a booking: its agent, its part, and what it will get.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedPlace(AgentId, usize, Pieces, SavedFractions);

impl SavedPlace {
    pub fn of(task: &PlannedTask) -> Self {
        let PlannedTask { agent, part, allotment } = task;
        Self(*agent, *part, Pieces::of(&allotment.resources), SavedFractions::of(allotment))
    }

    pub fn task(&self) -> Result<PlannedTask> {
        Ok(PlannedTask { agent: self.0, part: self.1, allotment: self.3.with(&self.2)? })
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
    /// It is a victim.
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
}

#[derive(Serialize, Deserialize)]
struct SavedGang {
    minimum: u64,
    /// Further tasks of its request join it.
    open: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedClaim {
    request: usize,
    tasks: Vec<SavedPlace>,
    victims: Vec<TaskId>,
}

/// What version 2 has added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedExtras {
    gangs: Vec<SavedGang>,
    claims: Vec<SavedClaim>,
    mix: Mix,
    /// The line, each booking with its request.
    bookings: Vec<(usize, SavedKept)>,
    has_seen_durations: bool,
}

/// All that is stored of placement, apart from its counters.
pub(crate) struct Saved<Requests = Vec<SavedRequest>, Tasks = Vec<SavedTask>> {
    pub requests: Requests,
    pub tasks: Tasks,
    pub hold: Option<(usize, Vec<AgentId>)>,
    pub extras: SavedExtras,
}

impl State<'_> {
    /// Requests and tasks are made one at a time, since all at once would double the memory in use.
    pub fn save(
        self,
        members: &FxHashMap<NodeId, usize>,
    ) -> Saved<impl Iterator<Item = SavedRequest>, impl Iterator<Item = SavedTask>> {
        let State { placer, fairness, .. } = self;
        let mut ids: Vec<RequestId> = placer.requests.table.iter().map(|(id, _)| id).collect();
        ids.sort_unstable();
        let request_index: FxHashMap<_, _> = ids.iter().copied().zip(0..).collect();
        let request = move |id: RequestId| {
            let request = &placer.requests[id];
            let over = || Request::new(&*request.name, Default::default()).count(0);
            let remainder = request.waiting.as_ref().map_or_else(over, Waiting::remainder);
            SavedRequest {
                request: RequestEvent::new(&fairness.frameworks[request.framework].name, remainder),
                waiting: request
                    .waiting
                    .as_ref()
                    .map(|w| (members[&w.member], w.place.age, w.since)),
                numbered: request.numbered,
                claim: None,
                remainder: request.waiting.as_ref().is_some_and(|waiting| waiting.is_remainder),
                newcomer: request.waiting.as_ref().is_some_and(|waiting| waiting.is_newcomer),
                cooldown_until: request
                    .waiting
                    .as_ref()
                    .map(|w| w.cooldown_until)
                    .unwrap_or_default(),
            }
        };
        let mut tasks: Vec<_> = placer.tasks.table.iter().collect();
        tasks.sort_unstable_by_key(|entry| entry.0);
        let (mut gangs, mut gang_index) = (Vec::new(), FxHashMap::default());
        for id in tasks.iter().filter_map(|(_, task)| task.gang()) {
            gang_index.entry(id).or_insert_with(|| {
                let Gang { minimum, request, .. } = placer.gangs[id];
                gangs.push(SavedGang {
                    minimum,
                    open: placer.requests[request].open_gang == Some(id),
                });
                gangs.len() - 1
            });
        }
        let claims = placer.claims.all.values().map(|claim| SavedClaim {
            request: request_index[&claim.request],
            tasks: claim.tasks.iter().map(SavedPlace::of).collect(),
            victims: claim.victims.clone(),
        });
        let bookings =
            placer.bookings.iter().map(|b| (request_index[&b.request], SavedKept::of(b)));
        let (claims, bookings) = (claims.collect(), bookings.collect());
        let tasks = tasks.into_iter().map(move |(id, task)| SavedTask {
            id,
            request: request_index[&task.request],
            number: task.number,
            member: members[&task.member],
            agent: task.agent,
            resources: Pieces::of(&task.allotment.resources),
            leader: None,
            preemptible: matches!(task.standing, Standing::Young | Standing::Evictable),
            doomed: task.standing == Standing::Leaving,
            started: task.started,
            priority: task.priority,
            gang: task.gang().map(|id| gang_index[&id]),
            extra: task.is_extra,
            ends: Some(task.ends).filter(|&ends| ends != Time::NEVER),
            overdue: task.ends != Time::NEVER && !placer.ends.contains(&(task.ends, id)),
            fractions: SavedFractions::of(&task.allotment),
            part: task.part.as_ref().map(Name::to_string),
        });
        Saved {
            requests: ids.into_iter().map(request),
            tasks,
            hold: None,
            extras: SavedExtras {
                gangs,
                claims,
                mix: placer.mix.clone(),
                bookings,
                has_seen_durations: placer.bookings.has_seen_durations,
            },
        }
    }
}

impl Placer {
    pub fn task_table(&self) -> &Slab<TaskId, impl Sized> {
        &self.tasks.table
    }

    /// A framework's recent requests that are over, each with its last task's number.
    pub fn ended_requests(&self, id: FrameworkId) -> Vec<(Arc<str>, u64)> {
        self.requests.names.get(&id).map(|names| names.ended.clone().into()).unwrap_or_default()
    }
}
