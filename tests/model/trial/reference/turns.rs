//! Whose turn it is in a placement round: those who are owed first, and then by H-DRF.

use std::collections::{BTreeMap, BTreeSet};

use super::super::bag::Name;
use super::super::call::{Ask, FrameworkNo};
use super::order::{Node, ROOT, Usage};
use super::placement::serves_tasks;
use super::{Purpose, Reference};
use crate::choices::mix;

struct Standing<'a> {
    state: &'a Reference,
    usage: Usage,
    saturated: BTreeSet<Name>,
    /// The nodes with a request beneath them that can be placed now.
    live: BTreeSet<Node>,
}

impl Reference {
    /// The requests that fit. If some of them are owed, it is only those.
    pub(super) fn ready(&self) -> Vec<(FrameworkNo, &Ask)> {
        let ledger = self.task_ledger();
        let mut ready: Vec<_> =
            self.waiting().filter(|(of, ask)| self.seats(*of, ask, &ledger).is_some()).collect();
        let is_owed = |ask: &Ask| ask.needs().keys().any(|name| ledger.claim(ask.role, name) > 0);
        if ready.iter().any(|(_, ask)| is_owed(ask)) {
            ready.retain(|(_, ask)| is_owed(ask));
        }
        ready
    }

    /// Checks that `chosen` is next of the `ready`, when this round has `placed` so many tasks.
    pub(super) fn check_turn(
        &self,
        chosen: (FrameworkNo, &Ask),
        ready: &[(FrameworkNo, &Ask)],
        placed: usize,
    ) -> Result<(), String> {
        let member = (chosen.0, chosen.1.role);
        let oldest =
            ready.iter().find(|(of, ask)| (*of, ask.role) == member).map(|(_, ask)| ask.name);
        if oldest != Some(chosen.1.name) {
            return Err(format!("its framework's next request is {oldest:?}"));
        }

        let live: BTreeSet<_> =
            ready.iter().flat_map(|(of, ask)| self.path((*of, ask.role))).collect();
        // The engine learns that a role is stuck only at its turn, and scales it until then. So the
        // shares of the roles above one that waits in vain are not pinned down.
        let mut unsettled = BTreeSet::new();
        for (of, ask) in self.waiting() {
            let path = self.path((of, ask.role));
            if let [above @ .., branch, _] = &path[..] {
                unsettled.extend(above.iter().copied().filter(|_| !live.contains(branch)));
            }
        }
        let standing = Standing {
            state: self,
            usage: self.usage(Purpose::Placement),
            saturated: self.saturated(),
            live,
        };
        let (mut node, dice) = (ROOT, mix(self.dice(), placed as u64));
        for step in self.path(member) {
            let mut order = self.ranked(node, &standing.usage, dice, |child| standing.key(child));
            order.retain(|child| {
                standing.live.contains(child) && (*child == step || !unsettled.contains(child))
            });
            if order[0] != step && !unsettled.contains(&step) {
                return Err(format!("the turn went to {step:?} of {order:?}"));
            }
            node = step;
        }
        Ok(())
    }

    fn saturated(&self) -> BTreeSet<Name> {
        let needs: Vec<_> = self.waiting().flat_map(|(_, ask)| ask.needs()).collect();
        let usable = self.agents.values().filter(|agent| self.is_usable(agent));
        let free: Vec<_> = usable.map(|agent| agent.free().only(serves_tasks)).collect();
        let is_met = |name| {
            needs
                .iter()
                .any(|need| need.0 == name && free.iter().any(|bag| bag.named(name) >= need.1))
        };
        needs.iter().map(|need| need.0).filter(|name| !is_met(*name)).collect()
    }
}

impl Standing<'_> {
    /// Roles whose shares differ only by rounding tie.
    fn key(&self, node: Node) -> f64 {
        match node {
            Node::Member(_) => self.state.share(&self.usage, node),
            _ => (self.share(node) * 1e9).round(),
        }
    }

    fn share(&self, node: Node) -> f64 {
        self.fractions(node).into_values().fold(0.0, f64::max) / self.state.weight(node)
    }

    /// The fraction of each name that a branch counts as using.
    fn fractions(&self, node: Node) -> BTreeMap<Name, f64> {
        let totals = self.usage.totals.iter().filter(|(name, _)| !self.saturated.contains(*name));
        let plain = |node| {
            totals
                .clone()
                .map(move |(name, total)| (*name, self.usage.of(node, name) as f64 / *total as f64))
        };
        let mut fractions: BTreeMap<_, _> = plain(node).collect();
        let mut scaled = self.state.children(node);
        scaled.retain(|child| self.live.contains(child) && !matches!(child, Node::Member(_)));
        let least = scaled.iter().map(|child| self.share(*child)).fold(f64::INFINITY, f64::min);
        for child in scaled {
            let (share, own) = (self.share(child), self.fractions(child));
            let scale = if share > 0.0 { least / share } else { 1.0 };
            plain(child).for_each(|(name, used)| {
                *fractions.get_mut(name).unwrap() += own[name] * scale - used
            });
        }
        fractions
    }
}
