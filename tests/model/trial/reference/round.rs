//! A placement round, which checks the engine's task by task.
//!
//! Without preemption, each task must be the very one that the rules give: its request, its agent
//! and its resources.
//!
//! With preemption, each task need only have room and be within its limits. The rules of preemption
//! are checked in `promises`, on simpler resources.

use std::collections::BTreeSet;

use fairshard::Resources;

use super::super::bag::Bag;
use super::super::call::*;
use super::Reference;
use super::placement::{Seats, Task};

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
            let ready = self.ready();
            assert!(ready.is_empty(), "left waiting: {ready:?}");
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
        self.request(framework, Ask { count: ask.count - ask.batch() as u64, ..ask }).unwrap();
    }

    /// The batch's seats, which must be those that the rules give, at its turn.
    fn exact_seats(&self, ask: &Ask, batch: &[Placed<'_>], done: usize) -> Seats {
        let (framework, about) = (batch[0].framework, format!("placement {done}, of {}", ask.name));
        let seats = self.seats(framework, ask, &self.task_ledger());
        let seats = seats.unwrap_or_else(|| panic!("{about}, does not fit"));
        assert_eq!(self.check_turn((framework, ask), &self.ready(), done), Ok(()), "{about}");
        let expected = seats.iter().map(|(agent, bag)| (*agent, bag.to_resources()));
        let actual = batch.iter().map(|task| (task.agent, task.resources.clone()));
        assert_eq!(Vec::from_iter(actual), Vec::from_iter(expected), "{about}");
        seats
    }

    /// The engine's own choice of agents, if they have the room and no limit is passed.
    fn allowed_seats(&self, ask: &Ask, batch: &[Placed<'_>]) -> Seats {
        let (mut ledger, mut seats) = (self.task_ledger(), Seats::new());
        for placed in batch {
            let fits = self.fit(placed.framework, ask, placed.agent, &seats).is_some();
            assert!(fits, "{} does not fit on {:?}", ask.name, placed.agent);
            // A booking has picked its devices and ports before, from what was free then.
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
    pub fn may_have_bookings(&self) -> bool {
        self.had_victims && self.waiting().next().is_some()
    }
}
