//! The memo of failures that outlasts a round: the classes that have no room behind the whole line, quota aside.
//!
//! Only more room on some agent can end such a failure, and [`Failures::retire`] alone ends one.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::families::{Amounts, FEW_AGENTS, Family, Likeness, Relief, Useful, needs_of};
use super::gains::Gains;
use crate::cluster::{Bits, Intersection, Position};
use crate::placement::bookings::{Budget, Moment, Precedence, Spent, Window};
use crate::placement::model::{ClassId, ClassKey, Classes, RequestState};
use crate::placement::plan::{Caches, Context, Finder, Job, count_room, may_be_large_enough};
use crate::resources::{Name, UNIT};
use crate::{Strategy, prefetch};

/// So many of the latest gangs to fail are compared with each further one.
const COMPARED_GANGS: usize = 8;

/// What is known of one class.
#[derive(Default)]
struct Known {
    /// If the batch is one task that has failed: the only agents where it may fit now.
    only_on: Option<SmallVec<[Position; 2]>>,
    /// That of its family, once it has failed.
    likeness: Option<Arc<Likeness>>,
    /// Whether the batch would fit on empty agents, as of a version of the cluster.
    could_fit: Option<(u64, bool)>,
}

#[derive(Default)]
pub struct Failures {
    known: Vec<Known>,
    /// By class, what a task needs of its family's names. It is kept apart so that a pass over a family reads
    /// little memory.
    needs: Vec<Amounts>,
    /// The classes that have a family, and those of them that have only one part.
    in_a_family: Bits,
    of_one_part: Bits,
    /// The classes that may have room. The others are *blocked*: they are known to have none.
    open: Bits,
    /// The classes that are blocked, or known to have room only on a few agents.
    failed: Bits,
    /// The families of the classes that have ever failed.
    families: FxHashMap<Arc<Likeness>, Family>,
    gangs: Vec<ClassId>,
    /// The version of the classes that all of this is for.
    version: u64,
}

/// The window of a batch that starts now, behind all bookings but those that take it as a guest.
#[inline]
pub fn last_in_line<'a>(context: Context<'a>, key: &ClassKey) -> Window<'a> {
    context.window(key, Moment::Now, Precedence::BEHIND_ALL.as_guest(key.preemptible))
}

/// Whether a batch of the `larger` class can have room only where one of the `smaller` has.
fn speaks_for(smaller: &ClassKey, larger: &ClassKey) -> bool {
    let ([ours], [theirs]) = (&smaller.demands[..], &larger.demands[..]) else { return false };
    let rules = |key: &ClassKey| (key.topology, key.max_per_agent, key.preemptible, key.owner);
    // A set meets only some uneven amounts.
    let is_no_more = |(name, need): &(Name, _)| {
        theirs
            .shape
            .need(name)
            .is_some_and(|more| more == *need || (more > *need && need % UNIT == 0))
    };
    ours.tasks <= theirs.tasks
        && smaller.duration.fits_wherever(larger.duration)
        && rules(smaller) == rules(larger)
        && (&ours.admission, ours.max_per_agent) == (&theirs.admission, theirs.max_per_agent)
        && smaller.reserved_to == larger.reserved_to
        && ours.shape.scalars().and(theirs.shape.scalars()).is_some()
        && ours.shape.needs.iter().all(is_no_more)
}

impl Failures {
    /// Takes on the classes that are new. This must follow whatever may have made one.
    #[inline(always)]
    pub fn follow(&mut self, classes: &Classes) {
        if self.version != classes.version() {
            std::hint::cold_path();
            for class in classes.made_since(std::mem::replace(&mut self.version, classes.version()))
            {
                self.known.resize_with(self.known.len().max(class.index() + 1), Known::default);
                let old = std::mem::take(&mut self.known[class.index()]).likeness;
                if let Some(family) = old.and_then(|old| self.families.get_mut(&old)) {
                    family.classes.remove(class.index());
                }
                self.open.insert(class.index());
                for set in [&mut self.failed, &mut self.in_a_family, &mut self.of_one_part] {
                    set.remove(class.index());
                }
            }
        }
    }

    #[inline]
    pub fn is_blocked(&self, class: ClassId) -> bool {
        !self.open.get(class.index())
    }

    /// Whether the class is blocked, and not only for want of room for a lesser part.
    #[inline]
    pub fn lacks_room_for_main_demand(&self, class: ClassId) -> bool {
        let is_out = |likeness| self.families.get(likeness).is_some_and(Family::is_out_of_room);
        self.is_blocked(class)
            && (self.of_one_part.get(class.index())
                || self.known[class.index()].likeness.as_ref().is_some_and(is_out))
    }

    #[inline]
    pub fn has_ever_failed(&self, class: ClassId) -> bool {
        self.in_a_family.get(class.index())
    }

    /// Whether any class has failed, and its family is still known.
    #[inline]
    pub fn has_any(&self) -> bool {
        !self.families.is_empty()
    }

    /// Forgets the families that have no class left.
    pub fn weed(&mut self) {
        self.families.retain(|_, family| !family.classes.is_empty());
    }

    /// Whether any class has room. High slots tend to be the newest and still unserved, so they are asked first.
    pub fn has_any_room(&mut self, context: Context<'_>) -> bool {
        let (classes, mut end) = (context.scene.model.classes(), usize::MAX);
        self.follow(classes);
        while let Some(index) = self.open.last_below(end) {
            match classes.at(index) {
                Some(class) if self.has_room(class, context) => return true,
                Some(_) => {}
                None => self.open.remove(index),
            }
            end = index;
        }
        false
    }

    #[inline]
    pub fn are_all_blocked(&self) -> bool {
        self.open.is_empty()
    }

    /// The only agents where the class may have room, if that is known.
    #[inline]
    pub fn only_on(&self, class: ClassId) -> Option<Bits> {
        let known = self.failed.get(class.index()).then(|| &self.known[class.index()])?;
        known.only_on.as_ref().map(|agents| agents.iter().copied().collect())
    }

    /// The class's `likeness` is given if that is at hand.
    fn block(&mut self, class: ClassId, key: &ClassKey, likeness: Option<Likeness>) {
        let known = &mut self.known[class.index()];
        known.only_on = (key.tasks() == 1 && !key.is_anchored()).then(SmallVec::new);
        if known.likeness.is_none() {
            self.needs.resize_with(self.needs.len().max(class.index() + 1), Amounts::new);
            self.needs[class.index()] = needs_of(key).iter().map(|need| need.1).collect();
            self.in_a_family.insert(class.index());
            self.of_one_part.set(class.index(), key.demands.len() == 1);
            let likeness = likeness.unwrap_or_else(|| Likeness::of(key));
            let shared = self.families.get_key_value(&likeness).map(|found| found.0.clone());
            let family = self.families.entry(shared.unwrap_or_else(|| Arc::new(likeness)));
            known.likeness = Some(family.key().clone());
            family.or_insert_with(|| Family::like(key)).add(class.index(), key);
        }
        if let Some(family) = known.likeness.as_ref().and_then(|known| self.families.get_mut(known))
        {
            family.has_failures = true;
        }
        self.open.remove(class.index());
        self.failed.insert(class.index());
    }

    /// Whether a gang that is no larger has just failed.
    fn has_smaller_failed(&self, key: &ClassKey, classes: &Classes) -> bool {
        let mut gangs = self.gangs.iter().filter_map(|gang| classes.at(gang.index()));
        gangs.any(|gang| self.is_blocked(gang) && speaks_for(classes.key(gang), key))
    }

    /// Whether what has failed already shows that the class has no room. It is then blocked.
    pub fn rules_out(&mut self, class: ClassId, context: Context<'_>) -> bool {
        let classes = context.scene.model.classes();
        self.follow(classes);
        if self.is_blocked(class) {
            return true;
        }
        let likeness = self.known[class.index()].likeness.as_ref();
        if let Some(family) = likeness.and_then(|likeness| self.families.get_mut(likeness))
            && !family.may_have_room(context)
        {
            self.open.remove_all(&family.classes);
            self.failed.insert_all(&family.classes);
            family.has_failures = true;
            return true;
        }
        let key = classes.key(class);
        let likeness = (self.has_any() && !self.has_ever_failed(class)).then(|| Likeness::of(key));
        let family = likeness.as_ref().and_then(|likeness| self.families.get_mut(likeness));
        let is_ruled_out = family.is_some_and(|family| family.rules_out(key, context))
            || (key.tasks() > 1 && self.has_smaller_failed(key, classes));
        if is_ruled_out {
            self.block(class, key, likeness);
        }
        is_ruled_out
    }

    /// Notes that a search has found no room for the class.
    pub fn note_failure(&mut self, class: ClassId, key: &ClassKey) {
        self.gangs.extend((key.tasks() > 1).then_some(class));
        self.gangs.drain(..self.gangs.len().saturating_sub(COMPARED_GANGS));
        self.block(class, key, None);
    }

    /// Whether the class has room, quota aside. A failure is remembered.
    pub fn has_room(&mut self, class: ClassId, context: Context<'_>) -> bool {
        if self.rules_out(class, context) {
            return false;
        }
        let only_on = self.only_on(class);
        let job = Job { only_on: only_on.as_ref(), ..context.job(class, None, Budget::UNBOUNDED) };
        // One part with no agent at all spares the counting of the others.
        let (trial, spent) =
            (context.trial_for(job.key, last_in_line(context, job.key)), Spent::new());
        let has_agents = |index| {
            Finder::new(&trial, &job, index, &spent).is_some_and(|f| !f.agents().is_empty())
        };
        let has_room = may_be_large_enough(&trial, &job)
            && (1..job.key.demands.len()).all(has_agents)
            && count_room(&trial, &job).is_ok();
        if !has_room {
            self.note_failure(class, job.key);
        }
        has_room
    }

    /// Whether the class [could ever fit](Self::could_ever_fit) when that was last asked.
    pub fn once_could_fit(&self, class: ClassId) -> bool {
        self.known
            .get(class.index())
            .is_some_and(|known| known.could_fit.is_some_and(|(_, fits)| fits))
    }

    /// Whether the next batch of a queued request would fit if nothing else were on the open agents.
    pub fn could_ever_fit(&mut self, request: &RequestState, context: Context<'_>) -> bool {
        self.follow(context.scene.model.classes());
        let (cluster, traits) = (context.scene.cluster, request.progress().traits);
        let known =
            &mut self.known[context.class_of(request).unwrap_or(request.class()).index()].could_fit;
        let job = Job { agents: &cluster.masks.open, ..context.unbounded_job(request) };
        if job.key.joins_gang {
            return context.could_ever_fit(&job);
        }
        // For these strategies, whether several parts fit depends on more than the agents.
        let is_by_load = traits.is_balanced
            || matches!(traits.strategy, Strategy::Spread | Strategy::LeastWaste);
        let is_by_load = is_by_load && job.key.demands.len() > 1;
        let by_agents = || {
            if is_by_load {
                context.fits_empty_agents(&job, true)
            } else {
                context.could_ever_fit(&job)
            }
        };
        known.take_if(|known| known.0 != cluster.version());
        known.get_or_insert_with(|| (cluster.version(), by_agents())).1
            || (is_by_load && context.fits_empty_agents(&job, false))
    }

    /// Lets the classes try again that the `gained` agents may help. The index must be up to date.
    pub fn retire(&mut self, gained: &[Position], context: Context<'_>) {
        let (scene, classes) = (context.scene, context.scene.model.classes());
        self.follow(classes);
        if gained.is_empty() {
            return;
        }
        let mut gains = Gains::new(gained);
        for family in self.families.values_mut().filter(|family| family.has_failures) {
            let useful = match family.relief_by(&mut gains, context) {
                Relief::None => continue,
                Relief::On(useful) => useful,
                Relief::Any => {
                    self.failed.remove_all(&family.classes);
                    self.open.insert_all(&family.classes);
                    family.has_failures = false;
                    continue;
                }
            };
            let mut failed = Vec::new();
            Intersection::new(&self.failed).with(&family.classes).for_each(|at| {
                prefetch::all(&self.needs[at]);
                failed.push(at);
            });
            for at in failed {
                let (known, needs) = (&mut self.known[at], &self.needs[at]);
                let has_room = |useful: &&Useful| {
                    let lasts = |(class, caches): (ClassId, &Caches)| {
                        let key = classes.key(class);
                        caches.outlines().may_fit(
                            &key.demands[0].shape,
                            useful.position,
                            &last_in_line(context, key),
                            scene,
                        )
                    };
                    needs.iter().zip(&useful.left).all(|(need, left)| need <= left)
                        && (useful.is_steady
                            || classes.at(at).zip(context.caches).is_none_or(lasts))
                };
                for useful in useful.iter().filter(has_room) {
                    self.open.insert(at);
                    let Some(agents) = known.only_on.as_mut().filter(|all| all.len() < FEW_AGENTS)
                    else {
                        self.failed.remove(at);
                        break;
                    };
                    agents.push(useful.position);
                }
            }
        }
    }
}
