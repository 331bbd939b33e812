//! What a search reads, and the batch that it is for.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use smallvec::SmallVec;

use super::ceilings::Ceilings;
use super::domains::DomainCache;
use super::sums::SumCache;
use super::waste::WasteCache;
use super::{Heed, Lull, SearchCache, Trial, count_room, plan};
use crate::cluster::{Bits, Position};
use crate::id::RequestId;
use crate::placement::bookings::{
    Booking, Budget, Budgets, Corrections, KnownRooms, Leftovers, Moment, Openings, Outlines,
    Precedence, Scene, Window, is_owed,
};
use crate::placement::model::{ClassId, ClassKey, Plan, RequestState};
use crate::resources::{Amount, Name};
use crate::short_list::ShortList;
use crate::time::RunTime;

/// From so many booked agents on, an index rules them out. Until then each gets a look.
const MANY_BOOKED: usize = 16;

/// What searches keep from round to round. Each follows from the cluster, and catches up with its
/// log of changes.
#[derive(Default)]
pub struct Caches {
    pub(super) domains: RefCell<DomainCache>,
    pub(super) waste: RefCell<WasteCache>,
    pub(super) sums: RefCell<SumCache>,
    pub(super) ceilings: RefCell<Ceilings>,
    outlines: RefCell<Outlines>,
    openings: RefCell<Openings>,
    leftovers: RefCell<Leftovers>,
    rooms: RefCell<KnownRooms>,
    pub lull: Lull,
}

impl Caches {
    pub fn rooms(&self) -> RefMut<'_, KnownRooms> {
        self.rooms.borrow_mut()
    }

    pub fn openings(&self) -> RefMut<'_, Openings> {
        self.openings.borrow_mut()
    }

    pub fn outlines(&self) -> RefMut<'_, Outlines> {
        self.outlines.borrow_mut()
    }
}

/// The agents to use first, after those that the request prefers.
#[derive(Clone, Copy)]
pub enum First<'a> {
    Among(&'a Bits),
    Outside(&'a Bits),
}

/// One batch to plan.
#[derive(Clone)]
pub struct Job<'a> {
    pub key: &'a ClassKey,
    /// The agents that pass each of the key's [admissions](ClassKey::admissions).
    pub masks: ShortList<&'a Bits, 2>,
    /// Without a request, the job stands for its whole class, and any agent that fits will do.
    pub request: Option<&'a RequestState>,
    pub budget: &'a Budget,
    /// The agents that the batch may use.
    pub agents: &'a Bits,
    /// If it is known that no others have room, the agents that are worth looking at.
    pub only_on: Option<&'a Bits>,
    pub first: Option<First<'a>>,
    /// Whichever agents fit will do, whatever the request's strategy and preferences.
    pub any_agent: bool,
}

/// All that a search reads.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub scene: Scene<'a>,
    pub corrections: &'a Corrections,
    /// These are at hand during a round, when the cluster's index is up to date.
    pub caches: Option<&'a Caches>,
    /// The way in which one request's batch is being planned. Any other is planned in its own class.
    pub way: Option<&'a Way<'a>>,
}

/// The next batch of a request: on one model or on any, or as it would be after some change.
pub struct Way<'a> {
    pub request: RequestId,
    /// A batch that is only supposed has none.
    pub class: Option<ClassId>,
    pub key: &'a Arc<ClassKey>,
    pub masks: ShortList<&'a Bits, 2>,
}

/// Most batches have only one way.
pub type Ways<'a> = SmallVec<[Way<'a>; 1]>;

impl<'a> Context<'a> {
    #[inline]
    pub fn in_way(self, way: &'a Way<'a>) -> Self {
        Self { way: Some(way), ..self }
    }

    #[inline]
    fn way_of(self, request: &RequestState) -> Option<&'a Way<'a>> {
        self.way.filter(|way| way.request == request.id)
    }

    /// The class in which the next batch of a queued request is being planned.
    #[inline]
    pub fn key_of(self, request: &RequestState) -> &'a Arc<ClassKey> {
        let own = || self.scene.model.classes().key(request.class());
        self.way_of(request).map_or_else(own, |way| way.key)
    }

    /// The id of that, unless the batch is only supposed.
    pub fn class_of(self, request: &RequestState) -> Option<ClassId> {
        self.way_of(request).map_or_else(|| Some(request.class()), |way| way.class)
    }

    fn way_in(self, request: &RequestState, class: ClassId) -> Way<'a> {
        let (key, masks) = (self.scene.model.classes().key(class), self.masks_of(class));
        Way { request: request.id, class: Some(class), key, masks }
    }

    /// The ways of a queued request's next batch: first on the models where it is owed, then on the
    /// others, and last on any, if it is a gang that could lie on several.
    pub fn ways(self, request: &RequestState) -> Ways<'a> {
        let (scene, class) = (self.scene, request.class());
        let mut ways = Ways::new();
        if scene.is_by_model(scene.key_of(request)) {
            ways.extend(
                scene.model.classes().ways(class).iter().map(|&way| self.way_in(request, way)),
            );
        }
        let (outlook, role) = (scene.fairness.quotas.outlook_of_owed(), scene.role_of(request));
        ways.sort_by_key(|way| !is_owed(&outlook, role, way.key));
        if ways.is_empty() || scene.key_of(request).tasks() > 1 {
            ways.push(self.way_in(request, class));
        }
        ways
    }

    /// The way that a booking is for.
    pub fn booked_way(self, booking: &Booking) -> Way<'a> {
        let (request, classes) = (self.scene.request(booking.request), self.scene.model.classes());
        let mut ways = classes.ways(request.class()).iter().copied();
        let booked = ways.find(|&way| classes.key(way).models == booking.key.models);
        self.way_in(request, booked.unwrap_or(request.class()))
    }

    #[inline]
    fn masks_of(self, class: ClassId) -> ShortList<&'a Bits, 2> {
        let mask = |slot| &**self.scene.cluster.masks.for_requests.get(slot).1;
        match *self.scene.model.classes().masks(class) {
            [only] => ShortList::Inline(1, [mask(only); 2]),
            ref slots => slots.iter().map(|&slot| mask(slot)).collect(),
        }
    }

    #[inline]
    pub fn budgets(self) -> Budgets<'a> {
        Budgets { scene: self.scene, corrections: self.corrections }
    }

    #[inline]
    pub fn window(self, key: &ClassKey, start: Moment, precedence: Precedence<'a>) -> Window<'a> {
        Window::new(start, key.duration, precedence, self.scene.now())
    }

    #[inline]
    pub fn trial(self, window: Window<'a>) -> Trial<'a> {
        Trial::new(self.scene, window, self.caches)
    }

    /// A trial for one class alone, in a `window` that starts now.
    #[inline]
    pub fn trial_for(self, key: &ClassKey, window: Window<'a>) -> Trial<'a> {
        let mut trial = self.trial(window);
        if !self.scene.bookings.is_empty() {
            trial.booked_out =
                self.booked_out(key.demands[key.main_demand()].shape.amounts(), &window);
        }
        trial
    }

    /// Some of the booked agents that have no room now for a task with these `needs`.
    pub fn booked_out<'n>(
        self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        window: &Window<'_>,
    ) -> Bits {
        let caches = self.caches.filter(|_| self.scene.bookings.count_agents() >= MANY_BOOKED);
        caches
            .map(|caches| {
                caches.leftovers.borrow_mut().booked_out(
                    needs,
                    window,
                    &mut caches.rooms(),
                    self.scene,
                )
            })
            .unwrap_or_default()
    }

    /// By demand, the agents where stopping tasks may leave room for a batch.
    pub fn coming_room(self, key: &ClassKey, window: &Window<'_>) -> SmallVec<[Bits; 2]> {
        let mut coming = SmallVec::new();
        self.with_leftovers(|leftovers, rooms| {
            for demand in &key.demands {
                coming.push(leftovers.coming(demand.shape.amounts(), window, rooms, self.scene));
            }
        });
        coming
    }

    /// Those where they leave so much of one name behind the whole line, however briefly. It is `None` if they are
    /// more than the `most` that are wanted.
    pub fn coming_for_a_moment(self, need: (&Name, Amount), most: usize) -> Option<Vec<Position>> {
        self.with_leftovers(|leftovers, rooms| {
            leftovers.coming_for_a_moment(need, most, rooms, self.scene)
        })
    }

    fn with_leftovers<T>(self, read: impl FnOnce(&mut Leftovers, &mut KnownRooms) -> T) -> T {
        match self.caches {
            Some(caches) => read(&mut caches.leftovers.borrow_mut(), &mut caches.rooms()),
            None => read(&mut Leftovers::default(), &mut KnownRooms::default()),
        }
    }

    /// A trial on agents with only their permanent tasks, no bookings and no maintenance.
    pub fn empty_trial(self) -> Trial<'a> {
        let (start, now) = (Moment::Eventually, self.scene.now());
        let mut trial =
            self.trial(Window::new(start, RunTime::UNKNOWN, Precedence::AHEAD_OF_ALL, now));
        trial.maintenance = Heed::Never;
        trial
    }

    /// A job on the usable agents for a class, or for one of its requests.
    #[inline]
    pub fn job(
        self,
        class: ClassId,
        request: Option<&'a RequestState>,
        budget: &'a Budget,
    ) -> Job<'a> {
        let key = self.scene.model.classes().key(class);
        let request = request.or_else(|| key.owner.map(|owner| self.scene.request(owner)));
        let (masks, agents) = (self.masks_of(class), &self.scene.cluster.masks.usable);
        Job { key, masks, request, budget, agents, only_on: None, first: None, any_agent: false }
    }

    /// A job for the next batch of a request, quota aside.
    pub fn unbounded_job(self, request: &'a RequestState) -> Job<'a> {
        let (budget, agents) = (Budget::UNBOUNDED, &self.scene.cluster.masks.usable);
        let Some(Way { key, masks, .. }) = self.way_of(request) else {
            return self.job(request.class(), Some(request), budget);
        };
        let (masks, request) = (masks.clone(), Some(request));
        Job { key, masks, request, budget, agents, only_on: None, first: None, any_agent: false }
    }

    /// A guest takes booked room last, since it may be evicted there. A task with a duration takes it
    /// first, which leaves the rest to longer ones.
    #[inline]
    pub fn first_for(self, key: &ClassKey) -> Option<First<'a>> {
        let bookings = self.scene.bookings;
        if bookings.is_empty() {
            None
        } else if key.preemptible && !bookings.lending_agents().is_empty() {
            Some(First::Outside(bookings.lending_agents()))
        } else {
            (key.duration != RunTime::UNKNOWN).then_some(First::Among(bookings.agents()))
        }
    }

    /// Where the next batch of a queued request would start now, if it can.
    pub fn plan_now(self, request: &'a RequestState, precedence: Precedence<'a>) -> Option<Plan> {
        let key = self.key_of(request);
        let window = self.window(key, Moment::Now, precedence);
        let mut trial = self.trial_for(key, window);
        let (role, budgets) = (self.scene.role_of(request), self.budgets());
        // Room is the cheaper ground for refusing. But a plan in a domain begins with the same count.
        if key.required_depth().is_none() || !budgets.is_no_hindrance(role, key, &window) {
            count_room(&trial, &self.unbounded_job(request)).ok()?;
        }
        let budget = budgets.of(role, key, &window);
        let job =
            Job { first: self.first_for(key), budget: &budget, ..self.unbounded_job(request) };
        let found = plan(&mut trial, &job, &mut SearchCache::default()).ok()?;
        Some(self.elsewhere(&job, window, &found).unwrap_or(found))
    }
}
