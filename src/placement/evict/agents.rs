//! Finding the agent where making room for one more task does the least harm.
//!
//! It looks at some agents with much free, and where the first rival's tasks run: first one of just the
//! size that is needed, and then from the least harmful on. It takes in more rivals until the victims that
//! it has are [good enough](Search::is_good_enough). Among those rivals, every agent is looked at that could
//! be cleared with a lower grade than the best so far. Of those that could only do with less size, a sample is.
//! Once the [prospects](super::prospects) are known, it looks at the agents that those show instead.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::harm::{Harm, Victims, needs_by_size};
use super::prospects::{LOOKS_IN_A_TRIAL, Prospects};
use super::rivals::{COMPARED_RIVALS, LISTED_RIVALS};
use super::victims::Search;
use super::walk::Walk;
use crate::cluster::{Bits, Intersection, Position, saturate, step};
use crate::placement::model::HALVINGS_INDEXED;
use crate::resources::Amount;

/// The size of each sample. On a cluster of no more agents than this, the search misses none.
pub(super) const SAMPLE: usize = 12;

/// Agents are sampled that have all that a task needs of its largest name free, a half, and so on.
const HALVINGS: usize = 1 + HALVINGS_INDEXED;

/// The agents that have been looked at for one demand, each under a harm that clearing it does at least.
pub(super) struct AgentQueue<'a> {
    /// The index of the demand.
    index: usize,
    /// How many of its tasks had no room at first.
    wanted: u64,
    agents: BinaryHeap<Reverse<(Harm, Position)>>,
    seen: Bits,
    /// How many rivals it has taken in. Outside a domain, it walks their units until the prospects are known.
    rivals: usize,
    /// For how many of them it has looked at the agents that the prospects show.
    rivals_by_prospects: usize,
    walk: Option<Walk<'a>>,
    /// For each halving, the agent from which its sample goes on, unless there are no more.
    roomy_from: [Option<Position>; HALVINGS],
}

/// One choice of an agent.
#[derive(Default)]
struct Choice {
    best: Option<(Harm, Position, Victims)>,
    /// The agents that have been cleared on trial, with the harm that this did.
    tried: Vec<Reverse<(Harm, Position)>>,
}

impl Choice {
    fn harm(&self) -> Option<Harm> {
        self.best.as_ref().map(|best| best.0)
    }

    fn is_beaten_by(&self, harm: Harm, position: Position) -> bool {
        self.best.as_ref().is_none_or(|best| (harm, position) < (best.0, best.1))
    }
}

impl<'a> AgentQueue<'a> {
    /// A queue for the demand at `index`. There is none if a domain plainly cannot take the tasks that
    /// are `left`.
    pub fn new(search: &Search<'a>, index: usize, left: u64) -> Option<Self> {
        let walk = || Walk::over(search.judge.scene, &[], &[]).only_on(search.job.masks[index]);
        let walk = search.job.only_on.is_none().then(walk);
        let (agents, seen) = Default::default();
        let mut queue = Self {
            index,
            wanted: left,
            agents,
            seen,
            rivals: 0,
            rivals_by_prospects: 0,
            walk,
            roomy_from: [Some(0); HALVINGS],
        };
        if queue.is_hopeless(search) {
            return None;
        }
        // A gang that took all its victims from the first rival would have that one evict the others in turn.
        let rivals = if queue.walk.is_some() { left.saturating_mul(left) as usize } else { 1 };
        queue.take_in(if search.is_exhaustive() { usize::MAX } else { rivals }, search);
        Some(queue)
    }

    /// The prospects, if they are known and count this demand.
    fn prospects(&self, search: &Search<'a>) -> Option<&'a Prospects> {
        search.known_prospects().filter(|_| self.index == search.job.key.main_demand())
    }

    /// Whether the prospects show too little room for the tasks.
    fn is_hopeless(&self, search: &Search<'a>) -> bool {
        self.prospects(search)
            .is_some_and(|known| known.most_by_victims(search.job.only_on) < self.wanted)
    }

    /// Goes on to so many rivals in all.
    fn take_in(&mut self, count: usize, search: &Search<'a>) {
        let before = std::mem::replace(&mut self.rivals, count);
        let new = || search.rivals.first(count).get(before..).unwrap_or_default();
        let is_known = self.prospects(search).is_some();
        match &mut self.walk {
            Some(_) if is_known => return,
            Some(walk) => return walk.add(new(), &search.names_by_size(self.index)),
            None => {}
        }
        let (new, tasks) = ((count <= COMPARED_RIVALS).then(new), search.judge.scene.model.tasks());
        let has_a_new_rival = |at| {
            new.is_none_or(|new| tasks.on(at).iter().any(|id| new.contains(&tasks[id].member)))
        };
        for position in search.job.only_on.into_iter().flat_map(|domain| domain.iter()) {
            if !self.seen.get(position)
                && search.may_help(position, self.index)
                && has_a_new_rival(position)
            {
                self.look_at(position, search);
            }
        }
    }

    /// Returns whether the agent might be cleared.
    fn look_at(&mut self, position: Position, search: &Search<'_>) -> bool {
        self.seen.insert(position);
        let harm = search.least_harm_on(position, self.index);
        self.agents.extend(harm.map(|harm| Reverse((harm, position))));
        harm.is_some()
    }

    /// Follows a change of an agent's room or tasks, or of the harm that using it does.
    pub fn look_again(&mut self, position: Position, search: &Search<'_>) {
        if self.seen.get(position) || search.trial.touched().get(position) {
            self.look_at(position, search);
        }
    }

    /// The best agent for one more of the tasks that are `left`, with its victims.
    pub fn pop(&mut self, search: &mut Search<'a>, left: u64) -> Option<(Position, Victims)> {
        let mut choice = Choice::default();
        self.look_at_roomy(search);
        if !(left == 1 && self.try_one_as_large(&mut choice, search)) {
            self.try_rivals(&mut choice, search, left);
        }
        let (_, position, victims) = choice.best?;
        self.agents.extend(choice.tried.into_iter().filter(|other| other.0.1 != position));
        Some((position, victims))
    }

    /// Tries the newest units that hold just what the task needs. Smaller ones could do less harm only on an
    /// agent with room, and those have been sampled. Returns whether the choice is then good enough.
    fn try_one_as_large(&mut self, choice: &mut Choice, search: &mut Search<'a>) -> bool {
        let (scene, shape) = (search.judge.scene, &search.job.key.demands[self.index].shape);
        let largest = needs_by_size(scene, shape).first().copied();
        let Some((walk, largest)) =
            self.walk.as_ref().zip(largest).filter(|_| !search.is_exhaustive())
        else {
            return false;
        };
        for position in
            Vec::from_iter(walk.newest_with(largest).map(|task| scene.position_of(task)))
        {
            if !self.seen.get(position) {
                self.look_at(position, search);
            }
        }
        self.try_likely(choice, search);
        let needs = shape.amounts();
        choice.harm().is_some_and(|harm| harm.tasks == 1 && search.is_good_enough(harm, needs))
    }

    /// Takes in rivals until the choice is good enough.
    fn try_rivals(&mut self, choice: &mut Choice, search: &mut Search<'a>, left: u64) {
        loop {
            self.try_likely(choice, search);
            if let Some(mut walk) = self.walk.take() {
                self.look_along(&mut walk, choice, search);
                self.walk = Some(walk);
                if let Some(prospects) = self.prospects(search)
                    && self.rivals_by_prospects < self.rivals
                {
                    if self.is_hopeless(search) {
                        choice.best = None;
                        return;
                    }
                    self.look_at_promising(prospects, search);
                }
                self.try_likely(choice, search);
            }
            let is_done = |harm: Harm| match self.rivals < COMPARED_RIVALS {
                true => {
                    let needs = search.job.key.demands[self.index].shape.needs.iter();
                    search.is_good_enough(
                        harm,
                        needs.map(|(name, need)| (name, need * Amount::from(left))),
                    )
                }
                false => {
                    !search.rivals.may_have_lower_priority(harm.grade)
                        && (harm.protected_until.is_none()
                            || !search.judge.scene.model.tasks().is_any_unprotected())
                }
            };
            let has_all =
                self.rivals > if self.walk.is_some() { LISTED_RIVALS } else { COMPARED_RIVALS };
            if has_all || choice.harm().is_some_and(is_done) {
                break;
            }
            if choice.best.is_none() && self.walk.is_some() {
                search.rivals.tried_in_vain.set(self.rivals);
            }
            // The prospects cost less than a walk through all rivals.
            if self.rivals >= COMPARED_RIVALS
                && self.walk.is_some()
                && self.index == search.job.key.main_demand()
                && choice.harm().is_none_or(|harm| harm.protected_until.is_some())
            {
                search.prospects.into_iter().for_each(|prospects| _ = prospects.force());
            }
            self.take_in(4 * self.rivals, search);
        }
    }

    /// Looks at the agents that the prospects show for the rivals so far.
    fn look_at_promising(&mut self, prospects: &Prospects, search: &Search<'_>) {
        self.rivals_by_prospects = self.rivals;
        let rivals = if self.rivals > LISTED_RIVALS { usize::MAX } else { self.rivals };
        for position in prospects.promising(rivals) {
            if !self.seen.get(position) {
                self.look_at(position, search);
            }
        }
    }

    /// Clears on trial each agent in the queue that may do better than the best so far.
    fn try_likely(&mut self, choice: &mut Choice, search: &mut Search<'_>) {
        while let Some(&Reverse((least, position))) = self.agents.peek()
            && choice.is_beaten_by(least, position)
        {
            self.agents.pop();
            if !search.may_help(position, self.index) {
                continue;
            }
            // It was entered before the prospects were known. A new look gives it a protected harm, or drops it.
            if least.protected_until.is_none() && !search.may_help_at_once(position, self.index) {
                self.look_at(position, search);
                continue;
            }
            let cleared = search.clear(position, self.index);
            if cleared.as_ref().is_none_or(|found| found.0.protected_until != least.protected_until)
            {
                search.note_failure(LOOKS_IN_A_TRIAL);
            }
            if let Some((harm, victims)) = cleared {
                choice.tried.push(Reverse((harm, position)));
                if choice.is_beaten_by(harm, position) {
                    choice.best = Some((harm, position, victims));
                }
            }
        }
    }

    fn look_along(&mut self, walk: &mut Walk<'a>, choice: &mut Choice, search: &mut Search<'a>) {
        let (scene, mut passed) = (search.judge.scene, None);
        while self.prospects(search).is_none()
            && let Some(band) = walk.next_band(passed)
        {
            let beside = |best: Harm| {
                (best.protected_until, best.grade).cmp(&(band.protected_until, band.grade))
            };
            if choice.harm().is_some_and(|best| beside(best).is_lt()) {
                return;
            }
            let mut sampled = 0;
            while let Some(least) = walk.least_harm_in(band)
                && choice.is_beaten_by(least, Position::MAX)
                && sampled < SAMPLE
                && self.prospects(search).is_none()
            {
                let Some(task) = walk.take(band, search) else { continue };
                let is_sample = choice.harm().is_some_and(|best| beside(best).is_eq());
                let gang = scene.task(task).whole_gang().map(|gang| scene.model.tasks().gang(gang));
                let tasks = gang.into_iter().flat_map(|gang| gang.core()).chain([task]);
                for position in tasks.map(|task| scene.position_of(task)) {
                    if !self.seen.get(position) && search.may_help(position, self.index) {
                        match self.look_at(position, search) {
                            true => sampled += usize::from(is_sample),
                            false => search.note_failure(1),
                        }
                    }
                }
                self.try_likely(choice, search);
            }
            passed = Some(band);
        }
    }

    /// Looks at some more of the agents that have so much free that small victims may do.
    fn look_at_roomy(&mut self, search: &Search<'_>) {
        let job = search.job;
        if self.roomy_from == [None; HALVINGS] {
            return;
        }
        let Some(&name) = search.names_by_size(self.index).first() else { return };
        let need = saturate(job.key.demands[self.index].shape.need(name).unwrap_or(0));
        let amounts = search.index().and_then(|index| index.amounts(name));
        for halving in 0..HALVINGS {
            let Some(from) = self.roomy_from[halving] else { continue };
            let (least, mut sample) = ((need >> halving).max(1), Vec::new());
            let mut agents =
                Intersection::new(job.agents).with(job.masks[self.index]).without(&self.seen);
            job.only_on.into_iter().for_each(|domain| agents.require(domain));
            search
                .known_prospects()
                .into_iter()
                .for_each(|prospects| agents.require(&prospects.hosts));
            match amounts.map(|amounts| amounts.row(step(least))) {
                Some(Some(row)) => agents.require(row),
                Some(None) => continue,
                None => {}
            }
            let next = agents.find_map(from, |position| {
                let is_roomy =
                    search.free(position, name) >= least && search.may_help(position, self.index);
                sample.extend(is_roomy.then_some(position));
                (sample.len() == SAMPLE).then_some(position + 1)
            });
            drop(agents);
            self.roomy_from[halving] = next;
            sample.into_iter().for_each(|position| _ = self.look_at(position, search));
        }
    }
}
