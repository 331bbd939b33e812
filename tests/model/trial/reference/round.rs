//! A placement round, which checks the engine's task by task.
//!
//! Without preemption, each task must be the very one that the rules give: its request, its agent
//! and its resources. A round does not report who takes the hold, and the order does not always pin
//! that down, so every hold that the rules allow is followed until a result contradicts it.
//!
//! With preemption, each task need only have room and be within its limits. The rules of preemption
//! are checked in `contest`, on simpler resources.

use std::collections::BTreeSet;

use fairshard::Resources;

use super::super::bag::Bag;
use super::super::call::*;
use super::placement::{Seats, Task};
use super::{Hold, Reference};

/// A task that the engine has placed.
pub struct Placed<'a> {
    pub framework: FrameworkNo,
    pub request: &'a str,
    pub agent: AgentNo,
    pub resources: &'a Resources,
}

impl Reference {
    /// Checks a round's placements, and books them.
    pub fn follow(&mut self, placements: &[Placed<'_>]) {
        self.rounds += 1;
        if !self.settings.preemption {
            let holds = self.holds.iter().flat_map(|hold| self.after_giving_way(hold));
            self.holds = holds.collect();
        }
        let mut done = 0;
        while let Some(first) = placements.get(done) {
            let framework = first.framework;
            let found =
                self.waiting().find(|(of, ask)| *of == framework && ask.name == first.request);
            let ask =
                found.unwrap_or_else(|| panic!("placement {done} was not asked for")).1.clone();
            let batch = placements.get(done..done + ask.batch()).expect("a gang is placed whole");
            let is_whole =
                batch.iter().all(|task| (task.framework, task.request) == (framework, ask.name));
            assert!(is_whole, "placement {done} starts a partial gang");
            let seats = match self.settings.preemption {
                true => self.allowed_seats(&ask, batch),
                false => self.exact_seats(&ask, batch, done),
            };
            self.start(framework, ask, seats);
            done += batch.len();
        }
        if !self.settings.preemption {
            self.end_round(done);
        }
    }

    fn start(&mut self, framework: FrameworkNo, ask: Ask, seats: Seats) {
        let (leader, member) = (TaskNo(self.tasks_made), (framework, ask.role));
        for (agent, bag) in seats {
            let task = Task { member, ask: ask.clone(), bag, is_victim: false, leader };
            self.count_grant(member);
            self.agents.get_mut(&agent).unwrap().tasks.insert(TaskNo(self.tasks_made), task);
            self.tasks_made += 1;
        }
        self.waiting_since.insert((framework, ask.name), self.now);
        self.request(framework, Ask { count: ask.count - ask.batch() as u64, ..ask }).unwrap();
    }

    /// The holder and its seats, if it fits. It is tried before all others.
    fn ready_holder(&self, hold: &Hold) -> Option<(FrameworkNo, &Ask, Seats)> {
        let (framework, ask) = self.holder(hold)?;
        Some((framework, ask, self.seats(framework, ask, &self.task_ledger(), hold)?))
    }

    /// The hold as it stands for the next turn, and those that could be taken before that turn.
    fn holds_before_turn(&self, hold: &Hold, done: usize) -> Vec<Hold> {
        let hold = if done == 0 { self.renewed(hold) } else { hold.clone() };
        let mut holds = vec![hold.clone()];
        if hold.holder.is_none() && self.settings.hold_after.is_some() {
            let (ledger, ready) = (self.task_ledger(), self.ready(&hold));
            for &(of, ask) in &ready {
                if self.seats(of, ask, &ledger, &hold).is_none()
                    && self.check_turn((of, ask), &ready, &hold, done).is_ok()
                {
                    holds.push(self.hold_for(of, ask, &ledger));
                }
            }
        }
        holds
    }

    /// The batch's seats. Only the holds under which it is next, on those very seats, are kept.
    fn exact_seats(&mut self, ask: &Ask, batch: &[Placed<'_>], done: usize) -> Seats {
        let (framework, mut outcomes) = (batch[0].framework, Vec::new());
        for hold in &self.holds {
            if let Some((of, holder, seats)) = self.ready_holder(hold).filter(|_| done == 0) {
                outcomes.push(match (of, holder.name) == (framework, ask.name) {
                    true => Ok((Hold::default(), seats)),
                    false => Err(format!("{hold:?} fits, and goes first")),
                });
                continue;
            }
            for hold in self.holds_before_turn(hold, done) {
                let turn = self.check_turn((framework, ask), &self.ready(&hold), &hold, done);
                let seats = turn.and_then(|()| {
                    let seats = self.seats(framework, ask, &self.task_ledger(), &hold);
                    seats.ok_or("it does not fit".into())
                });
                let context = |error| format!("under {hold:?}, {error}");
                outcomes.push(seats.map(|seats| (hold.clone(), seats)).map_err(context));
            }
        }
        let is_same = |seats: &Seats| {
            let expected = seats.iter().map(|(agent, bag)| (*agent, bag.to_resources()));
            expected.eq(batch.iter().map(|task| (task.agent, task.resources.clone())))
        };
        let kept: Vec<_> = outcomes.iter().flatten().filter(|(_, seats)| is_same(seats)).collect();
        assert!(!kept.is_empty(), "placement {done}, of {}, is none of {outcomes:?}", ask.name);
        self.holds = kept.iter().map(|(hold, _)| hold.clone()).collect();
        kept[0].1.clone()
    }

    /// A round ends only when nobody can be placed or take the hold.
    fn end_round(&mut self, done: usize) {
        let served = self.holds.iter().filter(|hold| done > 0 || self.ready_holder(hold).is_none());
        let holds: Vec<_> = served.flat_map(|hold| self.holds_before_turn(hold, done)).collect();
        let ready: Vec<_> = holds.iter().map(|hold| (hold, self.ready(hold))).collect();
        let kept: BTreeSet<_> =
            ready.iter().filter(|(_, ready)| ready.is_empty()).map(|r| r.0.clone()).collect();
        assert!(!kept.is_empty(), "left waiting after {:?}: {ready:?}", self.holds);
        self.holds = kept;
    }

    /// The engine's own choice of agents, if they have the room and no limit is passed.
    fn allowed_seats(&self, ask: &Ask, batch: &[Placed<'_>]) -> Seats {
        let (mut ledger, mut seats) = (self.task_ledger(), Seats::new());
        for placed in batch {
            let fits = self.fit(placed.framework, ask, placed.agent, &seats).is_some();
            assert!(fits, "{} does not fit on {:?}", ask.name, placed.agent);
            // A claim has picked its devices and ports before, from what was free then.
            let bag = self.bag_of(placed, &seats).expect("a task gets what is free");
            for name in &ledger.names {
                let room = ledger.room_if_lent(ask.role, name);
                assert!(ledger.plain(&bag).named(name) <= room, "{} passes a limit", ask.name);
            }
            for (name, need) in ask.needs() {
                let is_all = ask.all_of == Some(name) && bag.named(name) > need;
                assert!(bag.named(name) == need || is_all, "{} gets the wrong {name}", ask.name);
            }
            ledger.charge(ask.role, &bag);
            seats.push((placed.agent, bag));
        }
        seats
    }

    /// The part of its agent's free resources that a task has been given, if there is such a part.
    fn bag_of(&self, placed: &Placed<'_>, seats: &Seats) -> Option<Bag> {
        let mut bag = Bag::default();
        for (kind, free) in self.free_after(placed.agent, seats).iter() {
            let whole = Bag::from_iter([(kind.clone(), free)]).to_resources();
            let unit = Bag::from_iter([(kind.clone(), kind.grain())]).to_resources();
            let alike = placed.resources.filter(|item| {
                Resources::new([item.clone()]).is_ok_and(|item| item.contains(&unit))
            });
            let amount = match kind.is_scalar() && whole.contains(&alike) {
                true => alike.quantity(kind.name).thousandths(),
                false if alike.is_empty() => 0,
                false => kind.grain(),
            };
            bag.put(kind.clone(), amount);
        }
        (bag.to_resources() == *placed.resources).then_some(bag)
    }

    /// Marks a round's victims, which must be preemptible, new, and whole gangs.
    pub fn mark_victims(&mut self, victims: &[TaskNo], placed: usize) {
        assert!(victims.is_empty() || self.settings.preemption);
        for victim in victims {
            assert!(victim.0 < self.tasks_made - placed, "{victim:?} has only just been placed");
            let task =
                self.agents.values_mut().find_map(|agent| agent.tasks.get_mut(victim)).unwrap();
            assert!(task.ask.preemptible, "{victim:?} is not preemptible");
            assert!(!std::mem::replace(&mut task.is_victim, true), "{victim:?} is named twice");
        }
        let gangs: BTreeSet<_> =
            self.tasks().filter(|(_, t)| t.is_victim).map(|(_, t)| t.leader).collect();
        assert!(
            self.tasks().all(|(_, t)| t.is_victim || !gangs.contains(&t.leader)),
            "half a gang is preempted"
        );
        self.had_victims = !gangs.is_empty();
    }

    /// Whether preemption may be keeping room for a request, in a place that no round has reported.
    pub fn may_have_claims(&self) -> bool {
        self.settings.preemption
            && (self.had_victims || self.settings.hold_after.is_some())
            && self.waiting().next().is_some()
    }
}
