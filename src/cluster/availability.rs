//! Which agents are in service: deactivation, the allow list, and maintenance as the clock moves.

use std::collections::HashSet;
use std::ops::Range;

use super::{Agent, Cluster, Position};
use crate::Maintenance;
use crate::id::AgentId;
use crate::time::Time;

impl Cluster {
    /// The time on the allocator's clock.
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock on. Returns whether some maintenance has begun or ended.
    pub fn advance_to(&mut self, now: Time) -> bool {
        self.now = now;
        let mut is_changed = false;
        while let Some(&(_, id)) = self.window_edges.first().filter(|edge| edge.0 <= now) {
            self.window_edges.pop_first();
            self.update_availability(id);
            is_changed = true;
        }
        is_changed
    }

    pub fn set_active(&mut self, id: AgentId, active: bool) {
        self.agents[id].active = active;
        self.update_availability(id);
    }

    pub fn set_allowlist(&mut self, hostnames: Option<HashSet<Box<str>>>) {
        self.allowlist = hostnames;
        for id in self.agents().map(|(id, _)| id).collect::<Vec<_>>() {
            self.update_availability(id);
        }
    }

    /// The allowed hostnames in order, or `None` if all are allowed.
    pub fn allowlist(&self) -> Option<Vec<String>> {
        let mut hostnames: Vec<_> =
            self.allowlist.as_ref()?.iter().map(ToString::to_string).collect();
        hostnames.sort_unstable();
        Some(hostnames)
    }

    pub fn set_maintenance(&mut self, id: AgentId, maintenance: Option<Maintenance>) {
        self.forget_maintenance(id);
        if let Some(maintenance) = maintenance {
            self.windows.insert(id, maintenance);
            let span = maintenance.span();
            let edges = [span.start, span.end].into_iter().filter(|&edge| edge > self.now);
            self.window_edges.extend(edges.map(|edge| (edge, id)));
        }
        self.update_availability(id);
    }

    pub(super) fn forget_maintenance(&mut self, id: AgentId) {
        if let Some(span) = self.windows.remove(&id).map(Maintenance::span) {
            self.closings.take();
            self.window_edges.remove(&(span.start, id));
            self.window_edges.remove(&(span.end, id));
        }
    }

    pub fn maintenance(&self, id: AgentId) -> Option<Maintenance> {
        self.windows.get(&id).copied()
    }

    /// When the agent's maintenance is, if it has any.
    #[inline]
    pub fn maintenance_at(&self, position: Position) -> Option<Range<Time>> {
        let may_have_some = self.masks.closing.get(position) || !self.masks.usable.get(position);
        may_have_some.then(|| self.maintenance(self.id_at(position)))?.map(Maintenance::span)
    }

    pub fn next_maintenance_edge(&self) -> Option<Time> {
        self.window_edges.first().map(|edge| edge.0)
    }

    /// The first moment after `time`, which is not in the past, at which maintenance begins or ends.
    pub fn maintenance_edge_after(&self, time: Time) -> Option<Time> {
        self.window_edges.range((Time(time.0 + 1), AgentId::default())..).next().map(|edge| edge.0)
    }

    /// The agents whose maintenance has yet to begin, and does before `time`.
    pub fn closing_before(&self, time: Time) -> impl Iterator<Item = Position> {
        let closings = self.closings.get_or_init(|| {
            let edges =
                self.window_edges.iter().map(|&(time, id)| (time, self.agents[id].position));
            edges
                .filter(|edge| {
                    self.maintenance_at(edge.1)
                        .is_some_and(|span| span.start == edge.0 && !span.is_empty())
                })
                .collect()
        });
        closings.iter().take_while(move |closing| closing.0 < time).map(|closing| closing.1)
    }

    /// The agents that have maintenance set, in the order of adding.
    pub fn windows(&self) -> impl Iterator<Item = (AgentId, Maintenance)> {
        self.windows.iter().map(|(&id, &maintenance)| (id, maintenance))
    }

    /// Whether an agent is open for offers, and whether it is usable for tasks.
    pub(super) fn availability(&self, id: AgentId) -> (bool, bool) {
        let Agent { active, facts, .. } = &self.agents[id];
        let is_open =
            *active && self.allowlist.as_ref().is_none_or(|list| list.contains(&*facts.hostname));
        let is_in_window = self.maintenance(id).is_some_and(|m| m.span().contains(&self.now));
        (is_open, is_open && !is_in_window)
    }

    pub(super) fn update_availability(&mut self, id: AgentId) {
        let (position, (is_open, is_usable)) = (self.agents[id].position, self.availability(id));
        self.closings.take();
        self.masks.open.set(position, is_open);
        self.masks.usable.set(position, is_usable);
        let span = self.maintenance(id).map(Maintenance::span);
        self.masks
            .closing
            .set(position, span.is_some_and(|span| span.start > self.now && !span.is_empty()));
        match is_usable {
            true => self.unusable.remove(&id),
            false => self.unusable.insert(id),
        };
        self.pages.edit(position, |_| ());
        self.version += 1;
    }

    /// The agents that take no task now.
    pub fn unusable(&self) -> impl Iterator<Item = AgentId> {
        self.unusable.iter().copied()
    }
}
