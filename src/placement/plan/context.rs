//! What a search reads, and the batch that it is for.

use std::cell::{RefCell, RefMut};

use super::domains::DomainCache;
use super::waste::WasteCache;
use super::{SearchCache, Trial, count_room, fits, plan};
use crate::cluster::Bits;
use crate::placement::bookings::{
    Budget, Budgets, Corrections, Moment, Outlines, Precedence, Scene, Window,
};
use crate::placement::model::{ClassId, ClassKey, Plan, RequestState};
use crate::short_list::ShortList;
use crate::time::RunTime;

/// What searches keep from round to round. Each follows from the cluster, and catches up with its
/// log of changes.
#[derive(Default)]
pub struct Caches {
    pub(super) domains: RefCell<DomainCache>,
    pub(super) waste: RefCell<WasteCache>,
    outlines: RefCell<Outlines>,
}

impl Caches {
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
}

impl<'a> Context<'a> {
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

    /// A trial on agents with only their permanent tasks, no bookings and no maintenance.
    pub fn empty_trial(self) -> Trial<'a> {
        let (start, now) = (Moment::Eventually, self.scene.now());
        let mut trial =
            self.trial(Window::new(start, RunTime::UNKNOWN, Precedence::AHEAD_OF_ALL, now));
        trial.heeds_maintenance = false;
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
        let Scene { model, cluster, .. } = self.scene;
        let key = model.classes().key(class);
        let mask = |slot| cluster.masks.for_requests.get(slot).1;
        let masks = match *model.classes().masks(class) {
            [only] => ShortList::Inline(1, [mask(only); 2]),
            ref slots => slots.iter().map(|&slot| mask(slot)).collect(),
        };
        let request = request.or_else(|| key.owner.map(|owner| self.scene.request(owner)));
        let agents = &cluster.masks.usable;
        Job { key, masks, request, budget, agents, only_on: None, first: None, any_agent: false }
    }

    /// A job for a queued request, quota aside.
    pub fn unbounded_job(self, request: &'a RequestState) -> Job<'a> {
        self.job(request.class(), Some(request), Budget::UNBOUNDED)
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
        let key = self.scene.key_of(request);
        let window = self.window(key, Moment::Now, precedence);
        let mut trial = self.trial(window);
        // Room is the cheaper ground for refusing.
        count_room(&trial, &self.unbounded_job(request)).ok()?;
        let budget = self.budgets().of(self.scene.role_of(request), key, &window);
        let job =
            Job { first: self.first_for(key), ..self.job(request.class(), Some(request), &budget) };
        plan(&mut trial, &job, &mut SearchCache::default()).ok()
    }

    /// Whether a batch would fit on its `agents` if nothing else were there.
    pub fn could_ever_fit(self, job: &Job<'_>) -> bool {
        let job = Job { budget: Budget::UNBOUNDED, any_agent: true, ..job.clone() };
        !job.key.is_too_large(self.scene.cluster)
            && (fits(&self.empty_trial(), &job).is_ok()
                || (job.key.demands.len() > 1
                    && fits(&self.empty_trial(), &Job { any_agent: false, ..job }).is_ok()))
    }
}
