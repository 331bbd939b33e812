//! One successful turn: finding agents for a task or a gang, and entering it in the books.

use super::search::{Finder, Search};
use super::{Budget, Run};
use crate::fairness::Sign;
use crate::id::RequestId;
use crate::{Allocator, Limits, Strategy};

/// From this many placements on, it pays to count how many more are wanted.
const LARGE_ROUND: usize = 2048;

/// FreeIndex for so many is only a few megabytes, which stay untouched if fewer fit.
const FIRST_ROOM: usize = 1 << 17;

impl Allocator {
    /// Places one task of the request on the run's usable agents, or its whole gang, or nothing.
    pub(super) fn place_batch(&mut self, id: RequestId, lend: bool, run: &mut Run) -> bool {
        if self.placer.requests[id].batch() > 1 {
            // FreeIndex for a gang is counted from the ledgers.
            self.settle_room();
        }
        let demand = &self.placer.requests[id];
        let (batch, member, first) = (demand.batch(), demand.member, run.placements.len());
        let has_room = || {
            Finder::new(self, demand, &run.usable, &Budget::default())
                .is_some_and(|f| f.has_room_for(batch))
        };
        if self.is_at_capacity(run, batch) || (batch > 1 && !has_room()) {
            return false;
        }
        // The count visits every request, so the round must have paid for that.
        if first == run.placements.capacity()
            && first >= LARGE_ROUND.max(self.placer.requests.len() / 8)
        {
            self.make_room_for_tasks(run);
        }
        let mut search = self.resume_search(id, run);
        let serial = self.placer.tasks.serial();
        for _ in 0..batch {
            let demand = &self.placer.requests[id];
            let budget = self.budget(demand, lend, &run.excess);
            let found = Finder::new(self, demand, &run.usable, &budget)
                .as_ref()
                .and_then(|finder| finder.find(&mut search));
            let Some((position, resources)) = found else {
                // Only quota stops a gang halfway.
                for placement in run.placements.drain(first..).rev() {
                    self.fairness.add_items(
                        member,
                        placement.agent,
                        &placement.resources,
                        Sign::Minus,
                    );
                    self.unseat(placement.task);
                }
                self.placer.tasks.rewind(serial);
                return false;
            };
            search.groups.iter_mut().for_each(|groups| groups.count(position));
            run.latest = Some(position).filter(|_| batch == 1);
            if demand.strategy() == Strategy::Spread {
                self.prefetch_agents(position);
            }
            let placement = self.seat(id, position, resources);
            if self.fairness.quotas.are_set() {
                self.fairness.quotas.charge(&placement.role, &placement.resources, Sign::Plus);
            }
            run.placements.push(placement);
        }
        let demand = &mut self.placer.requests[id];
        let is_preemptible = self.config.preemption && demand.spec.preemptible;
        for placement in &run.placements[first..] {
            self.placer.tasks[placement.task].leader = run.placements[first].task;
            let vector = match placement.resources.is_same(&demand.spec.resources) {
                true => &search.vector,
                false => &self.fairness.dimensions.vector(&placement.resources),
            };
            self.fairness.tree.count_grant(member, vector);
            if is_preemptible {
                self.members.details[member].preemptible.insert(placement.task);
            }
        }
        demand.search = Some(search);
        self.counters.tasks_placed += batch;
        self.count_placed(id, batch);
        true
    }

    /// Doubling would copy a large round's lists once over, into pages that must be zeroed first.
    #[cold]
    fn make_room_for_tasks(&mut self, run: &mut Run) {
        let placed = run.placements.len();
        let wanted = self.placer.requests.iter().map(|(_, demand)| demand.wanted());
        let more =
            wanted.fold(0, u64::saturating_add).min((8 * placed).max(FIRST_ROOM) as u64) as usize;
        let more = more.min(Limits::PLACEMENTS - placed);
        run.placements.reserve(more);
        self.placer.tasks.reserve(more);
    }

    /// Takes the request's search, and builds the parts of the index that it needs.
    fn resume_search(&mut self, id: RequestId, run: &mut Run) -> Box<Search> {
        self.placer.requests[id].search.take().unwrap_or_else(|| {
            run.searched.push(id);
            let demand = &self.placer.requests[id];
            if demand.strategy() == Strategy::Spread {
                self.placer
                    .room
                    .index_loads(self.agents.iter().map(|(_, a)| (a.position, a.tasks.len())));
            }
            let mut known = std::mem::take(&mut self.placer.partitions);
            let is_grouped = !demand.spec.spread_over.is_empty();
            let groups = is_grouped.then(|| Box::new(self.groups_of(demand, &mut known)));
            self.placer.partitions = known;
            Box::new(Search {
                vector: self.fairness.dimensions.vector(&demand.spec.resources),
                groups,
                ..Search::default()
            })
        })
    }
}
