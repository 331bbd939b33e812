//! Classes: requests whose next batches need the same room for the same time. They fit, or do
//! not fit, alike. So what a search needs to know of them is worked out once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::requests::RequestState;
use super::shape::{Needs, TaskShape};
use super::spec::Depths;
use crate::cluster::{Admission, Asked, Cluster, Models};
use crate::id::RequestId;
use crate::resources::{Amount, Name, Quantity, Resource, Resources, Role, Value};
use crate::shared_table::{SharedTable, Slot};
use crate::time::RunTime;
use crate::{Config, Strategy};

/// A search for victims looks for agents that have a half of an ask free, a quarter, and so on this often.
pub const HALVINGS_INDEXED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClassId(Slot);

impl ClassId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The tasks of one part that a batch must place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Demand {
    /// The index of the part in its request.
    pub part: usize,
    pub tasks: u64,
    pub shape: TaskShape,
    pub admission: Arc<Admission>,
    pub preference: Option<Arc<Admission>>,
    pub max_per_agent: Option<u64>,
}

impl Demand {
    /// The greater this is, the likelier the demand is to lack room.
    #[inline]
    pub fn bulk(&self) -> impl Ord + use<> {
        (self.tasks, self.shape.needs.len())
    }
}

/// All that decides whether there is room for a request's next batch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClassKey {
    pub demands: SmallVec<[Demand; 1]>,
    tasks: u64,
    main_demand: u32,
    /// What the whole batch needs.
    pub totals: Needs,
    pub reserved_to: Option<Role>,
    pub preemptible: bool,
    /// It may name victims.
    pub evicts: bool,
    pub topology: Option<Depths>,
    pub duration: RunTime,
    /// The cap on the tasks of all parts together.
    pub max_per_agent: Option<u64>,
    /// The batch joins a gang that runs: as one more task, or as all that it lacks if it `is_repair`.
    pub joins_gang: bool,
    pub is_repair: bool,
    /// The shapes of an elastic gang's other parts. The index covers them too, since the request may
    /// go on to them within a round.
    later: Box<[TaskShape]>,
    /// Whether several parts fit together may depend on this.
    strategy: Option<Strategy>,
    /// A request has a class to itself if its running tasks limit where the next ones may go.
    pub owner: Option<RequestId>,
    /// Where quota counts by model and the batch can get only one, the name of that.
    pub models: WayName,
    /// Where it could get several, its *ways*: the class that it has on each.
    pub ways: Box<[Arc<ClassKey>]>,
}

/// What tells one [way](ClassKey::ways) of a batch from the others, such as `gpu/h100`.
pub type WayName = Option<Arc<str>>;

impl ClassKey {
    /// For a repair, `lacking` says how many tasks of each part it has.
    pub fn of(
        request: &RequestState,
        lacking: Option<&[u64]>,
        reserved_to: Option<Role>,
        config: &Config,
    ) -> Self {
        let waiting = request.progress();
        let spec = &waiting.spec;
        let joins_gang = request.gang_to_join().is_some();
        let parts = spec.parts.iter().zip(&waiting.wanted).enumerate();
        let demands = parts.map(|(index, (part, &wanted))| Demand {
            part: index,
            tasks: match lacking {
                Some(lacking) => lacking[index],
                None if spec.request.gang && !joins_gang => {
                    part.min_count.unwrap_or(wanted).min(wanted)
                }
                None => wanted.min(1),
            },
            shape: part.shape.clone(),
            admission: part.admission.clone(),
            preference: part.preference.clone(),
            max_per_agent: part.max_per_agent,
        });
        let mut demands: SmallVec<[_; 1]> = demands.filter(|demand| demand.tasks > 0).collect();
        demands.truncate(if joins_gang && lacking.is_none() { 1 } else { usize::MAX });
        demands.sort_by_key(|demand| &spec.parts[demand.part].name);
        let mut totals = Needs::new();
        for demand in &demands {
            for (name, need) in &demand.shape.needs {
                add_need(&mut totals, name, need * Amount::from(demand.tasks));
            }
        }
        let is_tied = (waiting.traits.is_capped && request.running > 0)
            || (joins_gang && spec.topology.is_some())
            || lacking.is_some();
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
            main_demand: (0..).zip(&demands).max_by_key(|one| one.1.bulk()).map_or(0, |one| one.0),
            demands,
            totals,
            reserved_to,
            preemptible: config.preemption && spec.request.preemptible,
            evicts: config.preemption && spec.request.evicts.0,
            topology: spec.topology,
            duration: RunTime::of(spec.request.duration),
            max_per_agent: spec.request.max_per_agent,
            joins_gang,
            is_repair: lacking.is_some(),
            owner: is_tied.then_some(request.id),
            models: None,
            ways: Box::default(),
        }
    }

    /// The class with the models that its batch could get, if quota counts by model.
    pub(super) fn with_models(self, cluster: &Cluster) -> Self {
        if !cluster.has_quota_by_model() {
            return self;
        }
        let of_demand = |demand: &Demand| {
            let names = Vec::from_iter(demand.shape.needs.iter().map(|need| &need.0));
            cluster.models_for(&demand.admission, &names)
        };
        let choices = Vec::from_iter(self.demands.iter().map(of_demand));
        let mut open = Vec::from_iter(choices.iter().filter(|some| some.len() > 1).flatten());
        open.sort_by(|a, b| a.names().cmp(b.names()));
        open.dedup();
        let way = |wanted: Option<&Models>| {
            let chosen = choices
                .iter()
                .map(|some| some.iter().find(|m| Some(*m) == wanted).or(some.first()));
            self.on_models(chosen)
        };
        match open.is_empty() {
            true => way(None),
            false => {
                Self { ways: open.into_iter().map(|m| Arc::new(way(Some(m)))).collect(), ..self }
            }
        }
    }

    /// The class in which each demand keeps to the models that are `chosen` for it, and needs those.
    fn on_models<'a>(&self, chosen: impl Iterator<Item = Option<&'a Models>>) -> Self {
        let (mut way, mut totals, mut names) = (self.clone(), self.totals.clone(), Vec::new());
        for (demand, models) in way.demands.iter_mut().zip(chosen) {
            let Some(models) = models else { continue };
            Arc::make_mut(&mut demand.admission).models = Some(models.clone());
            for (name, further) in models.names() {
                names.push(further.as_str());
                if let Some(need) = demand.shape.need(name) {
                    add_need(&mut totals, further, need * Amount::from(demand.tasks));
                }
            }
        }
        let is_pinned = way.demands.iter().any(|demand| demand.admission.models.is_some());
        Self { totals, models: is_pinned.then(|| names.join(",").into()), ..way }
    }

    /// The way of this name, or else the class itself.
    pub fn way<'a>(self: &'a Arc<Self>, name: &WayName) -> &'a Arc<Self> {
        self.ways.iter().find(|way| way.models == *name).unwrap_or(self)
    }

    /// The names of the models that the batch may get or not, each with the most that it could take.
    pub fn open_totals(&self) -> impl Iterator<Item = &(Name, Amount)> {
        let of_ways = self.ways.iter().flat_map(|way| &way.totals);
        of_ways.filter(|(name, _)| self.total(name).is_none())
    }

    /// What so many `batches` need, as plain scalars.
    pub fn as_resources(&self, batches: u64) -> Resources {
        let scalar = |(name, amount): &(Name, Amount)| {
            let exact = Value::Scalar(
                Quantity::saturating(amount.saturating_mul(batches.into()))
                    .min(Quantity::MAX_SCALAR),
            );
            Resource::scalar(name.as_str(), 1).ok().map(|unit| unit.with_value(exact))
        };
        Resources::sum(self.totals.iter().filter_map(scalar).collect())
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

    /// Whether the batch's domain follows from a gang that runs.
    pub fn is_anchored(&self) -> bool {
        self.joins_gang && self.topology.is_some()
    }

    /// The index of the demand that is the likeliest to lack room.
    #[inline]
    pub fn main_demand(&self) -> usize {
        self.main_demand as usize
    }

    /// How many tasks the batch has.
    #[inline]
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// What the whole batch needs of `name`, if it asks for any.
    #[inline]
    pub fn total(&self, name: &Name) -> Option<Amount> {
        super::amount_of(&self.totals, name)
    }

    /// The index of the demand for a part of the request.
    #[cfg(feature = "snapshot")]
    pub fn demand_of(&self, part: usize) -> Option<usize> {
        self.demands.iter().position(|demand| demand.part == part)
    }

    /// Whether a plan for a batch of one class has the tasks of a batch of the other.
    pub fn has_tasks_of(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|key| key.demands.iter().map(|d| (d.part, d.tasks, &d.shape)));
        ours.eq(theirs)
    }

    /// Whether some task is larger than every agent, which is the cheapest ground for refusing it.
    pub fn is_too_large(&self, cluster: &Cluster) -> bool {
        let mut needs = self.demands.iter().flat_map(|demand| &demand.shape.needs);
        needs.any(|(name, need)| *need > cluster.largest(name))
    }
}

fn add_need(totals: &mut Needs, name: &Name, need: Amount) {
    match totals.iter_mut().find(|total| total.0 == *name) {
        Some(total) => total.1 += need,
        None => totals.push((name.clone(), need)),
    }
}

#[derive(Clone)]
struct Class {
    ways: Box<[ClassId]>,
    /// The mask of each of the key's [admissions](ClassKey::admissions).
    masks: SmallVec<[Slot; 1]>,
    /// Unlike its id, this is never used again.
    serial: u64,
}

#[derive(Clone, Default)]
pub struct Classes {
    table: SharedTable<Arc<ClassKey>, Class>,
    by_serial: BTreeMap<u64, ClassId>,
    /// By name, how many demands ask for each amount.
    amounts: FxHashMap<Name, BTreeMap<Amount, usize>>,
    exact: FxHashMap<Resource, usize>,
    version: u64,
}

impl Classes {
    pub fn is_empty(&self) -> bool {
        self.table.len() == 0
    }

    /// Moves on whenever a class comes or goes.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn key(&self, id: ClassId) -> &Arc<ClassKey> {
        self.table.get(id.0).0
    }

    /// The slots of the masks of the key's [admissions](ClassKey::admissions).
    #[inline]
    pub fn masks(&self, id: ClassId) -> &[Slot] {
        &self.table.get(id.0).1.masks
    }

    /// The classes of the key's [ways](ClassKey::ways).
    #[inline]
    pub fn ways(&self, id: ClassId) -> &[ClassId] {
        &self.table.get(id.0).1.ways
    }

    /// The class at an [index](ClassId::index), unless that is gone.
    pub fn at(&self, index: usize) -> Option<ClassId> {
        self.table.is_used(index as Slot).then_some(ClassId(index as Slot))
    }

    /// The classes that were made at `version` or later, and are not gone.
    pub fn made_since(&self, version: u64) -> impl Iterator<Item = ClassId> {
        self.by_serial.range(version..).map(|(_, &id)| id)
    }

    #[inline(always)]
    pub fn prefetch(&self, id: ClassId) {
        self.table.prefetch(id.0);
    }

    pub(super) fn acquire(&mut self, key: Arc<ClassKey>, cluster: &mut Cluster) -> ClassId {
        let (serial, mut is_new) = (self.version, false);
        let id = ClassId(self.table.acquire(key.clone(), |key| {
            is_new = true;
            let mask = |admission: &Admission| cluster.acquire_request_mask(admission.clone());
            Class { ways: Box::default(), masks: key.admissions().map(mask).collect(), serial }
        }));
        if is_new {
            self.by_serial.insert(serial, id);
            self.count_asks(&key, true);
            let ways = key.ways.iter().map(|way| self.acquire(way.clone(), cluster)).collect();
            self.table.value_mut(id.0).ways = ways;
        }
        id
    }

    pub(super) fn release(&mut self, id: ClassId, cluster: &mut Cluster) {
        if let Some((key, class)) = self.table.release(id.0) {
            class.masks.into_iter().for_each(|mask| _ = cluster.masks.for_requests.release(mask));
            self.by_serial.remove(&class.serial);
            self.count_asks(&key, false);
            class.ways.iter().for_each(|&way| self.release(way, cluster));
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
    pub fn asked<'a>(&'a self, cluster: &Cluster, config: &Config) -> Asked<'a> {
        let ask = |name| {
            let (name, amounts) = self.amounts.get_key_value(name)?;
            Some((
                name,
                amounts.keys().next()? >> if config.preemption { HALVINGS_INDEXED } else { 0 },
            ))
        };
        let is_contested = |wanted: &&Resource| cluster.largest(&wanted.kind.name) > 0;
        Asked {
            amounts: cluster.resource_names().filter_map(ask).collect(),
            exact: self.exact.keys().filter(is_contested).take(Asked::EXACT_VALUES).collect(),
        }
    }
}
