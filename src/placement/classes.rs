//! Classes: requests whose next batches need the same room share one mask and one remembered failure.
//!
//! A class that has found no room is tried again only where the cluster reports a gain.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::queue::Entry;
use super::requests::RequestState;
use super::shape::{Needs, TaskShape};
use super::topology::Levels;
use crate::cluster::{Admission, Asked, Bits, Cluster, Position, saturate};
use crate::id::RequestId;
use crate::resources::{Amount, Name, Resource, Role};
use crate::shared_table::{SharedTable, Slot};
use crate::time::RunTime;
use crate::{Config, Strategy};

/// With more agents than this to look at, a search of the index is quicker.
const FEW_AGENTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ClassId(Slot);

impl ClassId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The tasks of one part that a batch must place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    /// The index of the part in its request.
    pub part: usize,
    pub tasks: u64,
    pub shape: TaskShape,
    pub admission: Arc<Admission>,
    pub preference: Option<Arc<Admission>>,
    pub max_per_agent: Option<u64>,
}

/// All that decides whether there is room for a request's next batch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClassKey {
    pub demands: SmallVec<[Demand; 1]>,
    tasks: u64,
    /// What the whole batch needs.
    pub totals: Box<[(Name, Amount)]>,
    pub reserved_to: Option<Role>,
    pub preemptible: bool,
    pub topology: Option<Levels>,
    /// The cap on the tasks of all parts together.
    pub max_per_agent: Option<u64>,
    /// The batch is one more task for a gang that runs.
    pub joins_gang: bool,
    /// The shapes of an elastic gang's other parts. The index covers them too, since the request may
    /// go on to them within a round.
    later: Box<[TaskShape]>,
    /// Whether several parts fit together may depend on this.
    strategy: Option<Strategy>,
    /// A request has a class to itself if its running tasks limit where the next ones may go.
    pub owner: Option<RequestId>,
}

impl ClassKey {
    pub fn of(request: &RequestState, reserved_to: Option<Role>, config: &Config) -> Self {
        let waiting = request.progress();
        let spec = &waiting.spec;
        let joins_gang = spec.is_elastic() && request.open_gang.is_some();
        let parts = spec.parts.iter().zip(&waiting.wanted).enumerate();
        let demands = parts.map(|(index, (part, &wanted))| Demand {
            part: index,
            tasks: match spec.request.gang && !joins_gang {
                true => part.min_count.unwrap_or(wanted).min(wanted),
                false => wanted.min(1),
            },
            shape: part.shape.clone(),
            admission: part.admission.clone(),
            preference: part.preference.clone(),
            max_per_agent: part.max_per_agent,
        });
        let mut demands: SmallVec<[_; 1]> = demands.filter(|demand| demand.tasks > 0).collect();
        demands.truncate(if joins_gang { 1 } else { usize::MAX });
        demands.sort_by_key(|demand| &spec.parts[demand.part].name);
        let mut totals = Needs::new();
        for demand in &demands {
            for (name, need) in &demand.shape.needs {
                let need = need * Amount::from(demand.tasks);
                match totals.iter_mut().find(|total| total.0 == *name) {
                    Some(total) => total.1 += need,
                    None => totals.push((name.clone(), need)),
                }
            }
        }
        let is_tied = (waiting.traits.is_capped && request.running > 0)
            || (joins_gang && spec.topology.is_some());
        let is_later = |(index, _): &(usize, _)| {
            waiting.wanted[*index] > 0 && demands.iter().all(|demand| demand.part != *index)
        };
        Self {
            later: spec
                .parts
                .iter()
                .enumerate()
                .filter(is_later)
                .map(|(_, part)| part.shape.clone())
                .collect(),
            strategy: (demands.len() > 1).then_some(waiting.traits.strategy),
            tasks: demands.iter().map(|demand| demand.tasks).sum(),
            demands,
            totals: totals.into_vec().into(),
            reserved_to,
            preemptible: config.preemption && spec.request.preemptible,
            topology: spec.topology,
            max_per_agent: spec.request.max_per_agent,
            joins_gang,
            owner: is_tied.then_some(request.id),
        }
    }

    /// The agents that each demand admits, and then those that some of them prefer.
    pub fn admissions(&self) -> impl Iterator<Item = &Admission> {
        let preferences = self.demands.iter().filter_map(|demand| demand.preference.as_deref());
        self.demands.iter().map(|demand| &*demand.admission).chain(preferences)
    }

    /// The depth of the level in one domain of which the batch must lie, if there is one.
    pub fn required_depth(&self) -> Option<usize> {
        self.topology.map(|levels| levels.required).filter(|&depth| depth > 0)
    }

    /// How many tasks the batch has.
    #[inline]
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// Whether some task is larger than every agent, which is the cheapest ground for refusing it.
    pub fn is_too_large(&self, cluster: &Cluster) -> bool {
        let mut needs = self.demands.iter().flat_map(|demand| &demand.shape.needs);
        needs.any(|(name, need)| *need > cluster.largest(name))
    }
}

#[derive(Clone)]
pub(super) struct Class {
    /// The mask of each of the key's [admissions](ClassKey::admissions).
    pub masks: SmallVec<[Slot; 1]>,
    /// If the batch is one task that has failed: the only agents where it may fit now.
    pub only_on: Option<SmallVec<[Position; 2]>>,
    /// Whether the batch would fit on empty agents, as of a version of the cluster.
    pub could_fit: Option<((u64, bool), bool)>,
    /// What a task of the first demand needs. It is copied here so that a pass over all classes
    /// reads little memory, and is empty if there are several demands.
    needs: SmallVec<[(Name, u64); 3]>,
}

#[derive(Clone, Copy)]
pub(super) struct Brief {
    /// Unlike its id, this is never used again. It is 0 once the class is gone.
    pub serial: u64,
    /// The shortest duration of its queued requests.
    pub shortest: RunTime,
}

#[derive(Clone, Default)]
pub(super) struct Classes {
    table: SharedTable<Arc<ClassKey>, Class>,
    /// The classes that may have room. The others are *blocked*: they are known to have none.
    unblocked: Bits,
    /// By name, how many demands ask for each amount.
    amounts: FxHashMap<Name, BTreeMap<Amount, usize>>,
    exact: FxHashMap<Resource, usize>,
    /// Moves on whenever a class comes or goes.
    pub version: u64,
    /// How many classes have been made.
    made: u64,
    /// By class. These are apart from the table, so that a pass over all classes reads little memory.
    briefs: Vec<Brief>,
    /// How many queued requests of each class have each duration.
    durations: BTreeMap<(ClassId, RunTime), usize>,
    /// The [version of the reservations](crate::fairness::Quotas::reservations_version) that the
    /// keys were made for.
    pub reservations_version: u64,
    /// How many queued requests have a priority other than 0.
    prioritised: usize,
}

impl Classes {
    pub fn is_empty(&self) -> bool {
        self.table.len() == 0
    }

    #[inline]
    pub fn key(&self, id: ClassId) -> &ClassKey {
        self.table.get(id.0).0
    }

    #[inline]
    pub fn get(&self, id: ClassId) -> &Class {
        self.table.get(id.0).1
    }

    #[inline(always)]
    pub fn prefetch(&self, id: ClassId) {
        self.table.prefetch(id.0);
    }

    pub fn get_mut(&mut self, id: ClassId) -> &mut Class {
        self.table.value_mut(id.0)
    }

    pub fn acquire(&mut self, key: Arc<ClassKey>, cluster: &mut Cluster) -> ClassId {
        let mut is_new = false;
        let slot = self.table.acquire(key.clone(), |key| {
            is_new = true;
            let mask = |admission: &Admission| cluster.acquire_request_mask(admission.clone());
            let needs = match &key.demands[..] {
                [only] => only.shape.needs.iter().map(|n| (n.0.clone(), saturate(n.1))).collect(),
                _ => SmallVec::new(),
            };
            Class {
                masks: key.admissions().map(mask).collect(),
                only_on: None,
                could_fit: None,
                needs,
            }
        });
        if is_new {
            self.made += 1;
            let brief = Brief { serial: self.made, shortest: RunTime::UNKNOWN };
            self.briefs.resize(self.briefs.len().max(slot as usize + 1), brief);
            self.briefs[slot as usize] = brief;
            self.unblocked.insert(slot as usize);
            self.count_asks(&key, true);
        }
        ClassId(slot)
    }

    pub fn release(&mut self, id: ClassId, cluster: &mut Cluster) {
        if let Some((key, class)) = self.table.release(id.0) {
            class.masks.into_iter().for_each(|mask| _ = cluster.masks.for_requests.release(mask));
            self.unblocked.remove(id.0 as usize);
            self.count_asks(&key, false);
            self.briefs[id.index()].serial = 0;
        }
    }

    fn count_asks(&mut self, key: &ClassKey, is_added: bool) {
        let is_left = |count: &mut usize| {
            *count = if is_added { *count + 1 } else { *count - 1 };
            *count > 0
        };
        for shape in key.demands.iter().map(|demand| &demand.shape).chain(&*key.later) {
            for (name, need) in &shape.needs {
                let amounts = self.amounts.entry(name.clone()).or_default();
                if !is_left(amounts.entry(*need).or_default()) {
                    amounts.remove(need);
                }
                if amounts.is_empty() {
                    self.amounts.remove(name);
                }
            }
            for wanted in shape.exact() {
                if !is_left(self.exact.entry(wanted.clone()).or_default()) {
                    self.exact.remove(wanted);
                }
            }
        }
        self.version += 1;
    }

    /// The smallest amount of `name` that a task asks for.
    pub fn smallest_ask(&self, name: &Name) -> Option<Amount> {
        self.amounts.get(name)?.keys().next().copied()
    }

    /// What the cluster's index must cover. Names that no agent has are left out, so asking for
    /// them costs nothing.
    pub fn asked<'a>(&'a self, cluster: &Cluster) -> Asked<'a> {
        let ask = |name| {
            let (name, amounts) = self.amounts.get_key_value(name)?;
            Some((name, *amounts.keys().next()?))
        };
        let is_contested = |wanted: &&Resource| cluster.largest(&wanted.kind.name) > 0;
        Asked {
            amounts: cluster.resource_names().filter_map(ask).collect(),
            exact: self.exact.keys().filter(is_contested).take(Asked::EXACT_VALUES).collect(),
        }
    }

    #[inline]
    pub fn brief(&self, id: ClassId) -> Brief {
        self.briefs[id.index()]
    }

    pub fn all(&self) -> impl Iterator<Item = ClassId> {
        self.table.slots().map(ClassId).filter(|&id| self.brief(id).serial > 0)
    }

    /// Follows a request's entering or leaving its queue.
    pub fn count_queued(&mut self, entry: Entry, is_added: bool) {
        if entry.duration != RunTime::UNKNOWN {
            let count = self.durations.entry(entry.kind()).or_default();
            *count = if is_added { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.durations.remove(&entry.kind());
            }
            let shortest = self
                .durations
                .range((entry.class, RunTime::ZERO)..=(entry.class, RunTime::UNKNOWN))
                .next();
            self.briefs[entry.class.index()].shortest =
                shortest.map_or(RunTime::UNKNOWN, |first| first.0.1);
        }
        if entry.place.priority.0 != 0 {
            self.prioritised = if is_added { self.prioritised + 1 } else { self.prioritised - 1 };
        }
    }

    /// Whether the queued requests may differ in priority.
    #[inline]
    pub fn have_priorities(&self) -> bool {
        self.prioritised > 0
    }

    #[inline]
    pub fn is_blocked(&self, id: ClassId) -> bool {
        !self.unblocked.get(id.0 as usize)
    }

    /// The classes that may have room.
    pub fn unblocked(&self) -> Vec<ClassId> {
        self.unblocked.iter().map(|slot| ClassId(slot as Slot)).collect()
    }

    #[inline]
    pub fn are_all_blocked(&self) -> bool {
        self.unblocked.is_empty()
    }

    /// Notes that the class has no room on the agents that are not kept.
    pub fn block(&mut self, id: ClassId) {
        self.unblocked.remove(id.0 as usize);
        self.get_mut(id).only_on = (self.key(id).tasks() == 1).then(SmallVec::new);
    }

    pub fn forget_failures(&mut self) {
        for (slot, _, class) in self.table.iter_mut() {
            class.only_on = None;
            self.unblocked.insert(slot as usize);
        }
    }

    /// Lets the classes try again that the `gained` agents may help. The index must be up to date.
    pub fn note_gains(&mut self, gained: &[Position], cluster: &Cluster) {
        if gained.is_empty() {
            return;
        }
        let index = cluster.index();
        for (slot, _, class) in self.table.iter_mut() {
            if class.only_on.is_none() && self.unblocked.get(slot as usize) {
                continue;
            }
            let has = |position, (name, need): &(Name, u64)| {
                index.amounts(name).is_some_and(|amounts| amounts.amount(position) >= *need)
            };
            if gained.len() > 4 * FEW_AGENTS
                && class.needs.iter().all(|n| index.amounts(&n.0).is_some())
            {
                class.only_on = None;
                self.unblocked.insert(slot as usize);
                continue;
            }
            for &position in gained.iter().take(4 * FEW_AGENTS) {
                if class.needs.iter().all(|need| has(position, need)) {
                    self.unblocked.insert(slot as usize);
                    class.only_on.take_if(|agents| agents.len() >= FEW_AGENTS);
                    let Some(agents) = &mut class.only_on else { break };
                    agents.push(position);
                }
            }
        }
    }
}
