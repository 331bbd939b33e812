//! The table of requests: each one's name, its progress, and the tasks that it runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Grade;
use super::classes::{ClassId, ClassKey};
use super::queue::{Entry, Place};
use super::spec::{Spec, Traits};
use crate::error::{Result, check_limit};
use crate::fairness::Fairness;
use crate::id::{FrameworkId, GangId, NodeId, RequestId, Slab, TaskId};
use crate::time::Time;
use crate::{Limits, Request};

/// A framework's task numbers go on for this many requests that are over.
const ENDED_REQUESTS: usize = 256;

/// A request, for as long as it wants tasks or has some running.
#[derive(Clone)]
pub struct RequestState {
    pub id: RequestId,
    pub name: Arc<str>,
    pub framework: FrameworkId,
    pub waiting: Option<Waiting>,
    /// What it last waited for, once it waits no more. An adopted request may never have.
    pub sent: Option<Sent>,
    /// The highest number that it has given to a task.
    pub numbered: u64,
    pub tasks: NumberedTasks,
    pub running: u64,
    /// The gang that further tasks of this request join, if there is one.
    pub open_gang: Option<GangId>,
}

/// What is kept of a request that has stopped waiting, so that it can want tasks again.
#[derive(Clone)]
pub struct Sent {
    pub spec: Arc<Spec>,
    pub age: u64,
    pub since: Time,
}

impl Sent {
    /// The request waiting for a `member` in its old place, if it has as many parts as are `wanted`.
    pub fn again(
        &self,
        member: NodeId,
        wanted: SmallVec<[u64; 1]>,
        fairness: &Fairness,
    ) -> Option<Waiting> {
        let (role, named) = (fairness.tree.role(member), self.spec.request.role.as_deref());
        let is_elsewhere = named.is_some_and(|named| named != role.as_str());
        let spec = if is_elsewhere { self.spec.in_role(role) } else { self.spec.clone() };
        let is_possible =
            wanted.len() == spec.parts.len() && fairness.members[member].is_subscribed;
        is_possible.then(|| Waiting { wanted, ..Waiting::new(spec, member, self.age, self.since) })
    }
}

/// The gang that has lost the tasks which a request wants.
#[derive(Clone, Copy)]
pub struct Repair {
    pub gang: GangId,
    /// A round has listed the gang as broken.
    pub is_listed: bool,
}

/// The progress of a request that still wants tasks.
#[derive(Clone)]
pub struct Waiting {
    pub spec: Arc<Spec>,
    pub traits: Traits,
    pub member: NodeId,
    /// How many tasks of each part are still wanted. Some are.
    pub wanted: SmallVec<[u64; 1]>,
    pub place: Place,
    /// When it began to wait, or last had a task placed. `hold_after` and `share_after` run from this.
    pub since: Time,
    /// It has no class, and is in no queue, while its framework is inactive or the rest of its gang stops.
    pub class: Option<ClassId>,
    /// These are the tasks of an elastic gang that did not start with it.
    pub is_remainder: bool,
    pub repair: Option<Repair>,
    /// It gets no booking for waiting before this, since its last one has lapsed.
    pub cooldown_until: Time,
}

impl Waiting {
    /// A request of which nothing has been placed yet.
    pub fn new(spec: Arc<Spec>, member: NodeId, age: u64, since: Time) -> Self {
        let wanted = spec.counts();
        let place = Place { grade: Reverse(Grade::of(spec.request.priority)), since, age };
        Self {
            traits: spec.traits(),
            spec,
            member,
            wanted,
            place,
            since,
            class: None,
            is_remainder: false,
            repair: None,
            cooldown_until: Time::default(),
        }
    }

    #[inline]
    pub fn wanted(&self) -> u64 {
        self.wanted.iter().sum()
    }

    #[inline]
    pub fn grade(&self) -> Grade {
        self.place.grade.0
    }

    /// How many of its batches, which are of the class `key`, can be booked at once.
    pub fn bookable_batches(&self, key: &ClassKey) -> u64 {
        // After a gang's minimum, or a task of one of several parts, the next batch has another class.
        let is_last_of_class =
            self.wanted.len() > 1 || key.is_repair || (self.spec.request.gang && !key.joins_gang);
        if is_last_of_class { 1 } else { self.wanted() }
    }

    /// The request with the count that is still wanted.
    pub fn remainder(&self) -> Request {
        let mut request = self.spec.request.clone();
        request.parts.iter_mut().zip(&self.wanted).for_each(|(part, &wanted)| part.count = wanted);
        request.repair = self.repair.is_some();
        let count = if request.parts.is_empty() { self.wanted() } else { 1 };
        request.count(count)
    }
}

impl RequestState {
    /// The progress of a request that is known to be waiting.
    #[inline]
    pub fn progress(&self) -> &Waiting {
        self.waiting.as_ref().expect("the request is waiting")
    }

    /// The request with the count that is still wanted. Of one that was only adopted, that is its name.
    pub fn as_it_stands(&self) -> Request {
        match (&self.waiting, &self.sent) {
            (Some(waiting), _) => waiting.remainder(),
            (None, Some(sent)) => sent.spec.request.clone().count(0),
            (None, None) => Request::new(&*self.name, Default::default()).count(0),
        }
    }

    /// The running gang that its next batch joins, if it joins one.
    #[inline]
    pub fn gang_to_join(&self) -> Option<GangId> {
        let waiting = self.progress();
        waiting
            .repair
            .map(|repair| repair.gang)
            .or(self.open_gang.filter(|_| waiting.traits.is_elastic))
    }

    /// What it waits for, or last did.
    pub fn spec(&self) -> Option<&Arc<Spec>> {
        self.waiting
            .as_ref()
            .map(|waiting| &waiting.spec)
            .or(self.sent.as_ref().map(|sent| &sent.spec))
    }

    /// Replaces that by one with the same parts and traits.
    pub(super) fn set_spec(&mut self, spec: Arc<Spec>) {
        self.waiting.iter_mut().for_each(|waiting| waiting.spec = spec.clone());
        self.sent.iter_mut().for_each(|sent| sent.spec = spec.clone());
    }

    /// Its entry in its member's queue, if it is in that.
    pub fn entry(&self) -> Option<Entry> {
        let Waiting { place, class, .. } = *self.waiting.as_ref()?;
        Some(Entry { place, request: self.id, class: class? })
    }

    /// The class of a request that is known to be in its queue.
    #[inline]
    pub fn class(&self) -> ClassId {
        self.progress().class.expect("the request is in its queue")
    }
}

/// A request's tasks by number, among finished ones that are weeded out in bulk.
#[derive(Clone, Default)]
pub struct NumberedTasks {
    pub in_order: Vec<(u64, TaskId)>,
    /// Adopted tasks may come in any order.
    others: BTreeMap<u64, TaskId>,
}

impl NumberedTasks {
    #[inline]
    pub(super) fn insert(&mut self, number: u64, task: TaskId) {
        match self.in_order.last().is_none_or(|last| last.0 < number) {
            true => self.in_order.push((number, task)),
            false => _ = self.others.insert(number, task),
        }
    }

    /// The tasks that have had this number.
    pub fn numbered(&self, number: u64) -> impl Iterator<Item = TaskId> {
        let found = self.in_order.binary_search_by_key(&number, |entry| entry.0).ok();
        found.map(|at| self.in_order[at].1).into_iter().chain(self.others.get(&number).copied())
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskId> {
        self.in_order.iter().map(|entry| entry.1).chain(self.others.values().copied())
    }

    /// Drops the finished tasks, if they far outnumber the `running` ones.
    pub(super) fn weed(&mut self, running: u64, is_running: impl Fn(TaskId) -> bool) {
        if (self.in_order.len() + self.others.len()) as u64 > 2 * running + 16 {
            self.in_order.retain(|entry| is_running(entry.1));
            self.others.retain(|_, task| is_running(*task));
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Names {
    pub live: HashMap<Arc<str>, RequestId>,
    /// Recent requests that are over, each with its last task's number, so that numbering goes on.
    pub ended: VecDeque<(Arc<str>, u64)>,
}

#[derive(Clone, Default)]
pub struct Requests {
    pub table: Slab<RequestId, RequestState>,
    pub(super) names: FxHashMap<FrameworkId, Names>,
    /// The age of the request that began to wait last.
    pub(super) latest_age: u64,
}

impl Requests {
    /// A framework's recent requests that are over, each with its last task's number.
    #[cfg(feature = "snapshot")]
    pub fn ended(&self, framework: FrameworkId) -> Vec<(Arc<str>, u64)> {
        self.names.get(&framework).map(|names| names.ended.clone().into()).unwrap_or_default()
    }

    /// Fails if the name is new and there are too many requests.
    pub fn check_room_for(&self, framework: FrameworkId, name: &str) -> Result<()> {
        let is_new = self.named(framework, name).is_none();
        check_limit("requests", self.table.len() + usize::from(is_new), Limits::REQUESTS)
    }

    /// The request, if it is in its member's queue.
    pub fn queued(&self, id: RequestId) -> Option<&RequestState> {
        self.table.get(id).filter(|request| request.entry().is_some())
    }

    pub fn named(&self, framework: FrameworkId, name: &str) -> Option<RequestId> {
        self.names.get(&framework)?.live.get(name).copied()
    }

    /// A framework's requests, in the order they were made.
    pub fn of(&self, framework: FrameworkId) -> Vec<RequestId> {
        let names = self.names.get(&framework).into_iter();
        let mut ids: Vec<_> = names.flat_map(|names| names.live.values().copied()).collect();
        ids.sort_unstable();
        ids
    }

    /// The request of this name, which is made if there is none.
    pub(super) fn open(&mut self, framework: FrameworkId, name: &str) -> RequestId {
        let Names { live, ended } = self.names.entry(framework).or_default();
        if let Some(&id) = live.get(name) {
            return id;
        }
        let earlier = ended.iter().position(|entry| *entry.0 == *name);
        let (name, numbered) = earlier.and_then(|at| ended.remove(at)).unwrap_or((name.into(), 0));
        let id = self.table.next_id();
        live.insert(name.clone(), id);
        self.table.insert(RequestState {
            id,
            name,
            framework,
            waiting: None,
            sent: None,
            numbered,
            tasks: NumberedTasks::default(),
            running: 0,
            open_gang: None,
        })
    }

    /// Removes a request if it neither waits nor runs.
    pub(super) fn close_if_over(&mut self, id: RequestId) {
        if self.table.get(id).is_some_and(|r| r.waiting.is_none() && r.running == 0) {
            let request = self.table.remove(id);
            let Names { live, ended } = self.names.entry(request.framework).or_default();
            live.remove(&request.name);
            ended.extend((request.numbered > 0).then_some((request.name, request.numbered)));
            ended.drain(..ended.len().saturating_sub(ENDED_REQUESTS));
        }
    }

    pub(super) fn forget_framework(&mut self, framework: FrameworkId) {
        self.names.remove(&framework);
    }
}

impl Index<RequestId> for Requests {
    type Output = RequestState;

    #[inline]
    fn index(&self, id: RequestId) -> &RequestState {
        &self.table[id]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline]
    fn index_mut(&mut self, id: RequestId) -> &mut RequestState {
        &mut self.table[id]
    }
}
