//! Shares and guarantees as they will be once all victims have stopped and all claims have started.
//!
//! An [`Outlook`] only borrows the real figures. A planner supposes further tasks gone in it, and
//! drops it afterwards.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::quota::Line;
use super::{Fairness, Sign, Usage};
use crate::cluster::ResourceVector;
use crate::id::NodeId;
use crate::resources::{Amount, Name, Resources, Role};

/// What placement knows of some resources, beyond that they are held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Note {
    /// They are held by a task that can be evicted.
    Preemptible,
    /// They are held by a victim that has not stopped yet.
    Leaving,
    /// They are not held yet, but a request has a claim to them.
    Claimed { preemptible: bool },
    /// They are not held yet, but a request has booked them. Only limits count this.
    Booked,
}

/// The notes on what is held beneath a node, added up.
#[derive(Clone, Default)]
pub(super) struct Noted {
    pub claimed: Usage,
    pub leaving: Usage,
    pub booked: Usage,
}

impl Fairness {
    /// Adds a note on resources of `member`, or takes it away.
    pub fn note(&mut self, member: NodeId, resources: &Resources, note: Note, sign: Sign) {
        self.quotas.note(self.tree.role(member), resources, note, sign);
        if note == Note::Preemptible {
            return;
        }
        let vector = self.dimensions.vector(resources);
        self.tree.has_notes = true;
        for node in self.tree.path(member).collect::<SmallVec<[_; 8]>>() {
            let noted = self.tree.labels[node].noted.get_or_insert_default();
            let sum = if note == Note::Leaving { &mut noted.leaving } else { &mut noted.claimed };
            sum.charge(&vector, sign);
            self.tree.touch(node);
        }
    }

    /// Counts a booking toward limits, and as `vector` in the order of placement.
    pub fn book(
        &mut self,
        member: NodeId,
        (resources, vector): (&Resources, &ResourceVector),
        sign: Sign,
    ) {
        self.quotas.note(self.tree.role(member), resources, Note::Booked, sign);
        self.tree.has_notes = true;
        for node in self.tree.path(member).collect::<SmallVec<[_; 8]>>() {
            self.tree.labels[node].noted.get_or_insert_default().booked.charge(vector, sign);
            self.tree.touch(node);
        }
    }

    /// The weighted share of `node`, if it held `usage` with `amounts` more, or less.
    #[inline]
    pub fn share_with<'n>(
        &self,
        node: NodeId,
        mut usage: Usage,
        amounts: impl Iterator<Item = (&'n Name, Amount)>,
        sign: Sign,
    ) -> f64 {
        for (name, amount) in amounts {
            if let Some(dimension) = self.dimensions.get(name) {
                usage.suppose(dimension, amount * sign as Amount);
            }
        }
        self.tree.weighted_share(node, &usage)
    }

    pub fn outlook(&self) -> Outlook<'_> {
        Outlook { fairness: self, usage: FxHashMap::default(), consumed: FxHashMap::default() }
    }
}

pub(crate) struct Outlook<'a> {
    fairness: &'a Fairness,
    /// The supposed change in each node's usage.
    usage: FxHashMap<NodeId, Usage>,
    /// The supposed change in what each role consumes, by metered name.
    consumed: FxHashMap<&'a Role, SmallVec<[Amount; 3]>>,
}

/// One role's guarantee of one name, and what the role will consume of it.
#[derive(Clone, Copy)]
pub(crate) struct Guarantee<'a> {
    pub name: &'a Name,
    pub amount: Amount,
    pub consumed: Amount,
}

impl<'a> Outlook<'a> {
    /// Supposes that `member` holds `resources` more, or less.
    pub fn suppose(&mut self, member: NodeId, resources: &Resources, sign: Sign) {
        let Fairness { tree, quotas, dimensions, .. } = self.fairness;
        let vector = dimensions.vector(resources);
        tree.path(member)
            .for_each(|node| self.usage.entry(node).or_default().charge(&vector, sign));
        for role in tree.role(member).lineage().filter(|_| quotas.are_set()) {
            let changes = self.consumed.entry(role).or_default();
            changes.resize(quotas.names().count(), 0);
            for resource in resources {
                if let Some(index) = quotas.meters(resource) {
                    changes[index] += resource.amount() * sign as Amount;
                }
            }
        }
    }

    pub fn usage(&self, node: NodeId) -> Usage {
        let tree = &self.fairness.tree;
        let mut usage = tree.usage(node).clone();
        if let Some(noted) = &tree.labels[node].noted {
            usage.add(&noted.claimed);
            usage.subtract(&noted.leaving);
        }
        if let Some(change) = self.usage.get(&node) {
            usage.add(change);
        }
        usage
    }

    /// The weighted share of `node`, if it held `amounts` more, or less.
    pub fn share<'n>(
        &self,
        node: NodeId,
        amounts: impl Iterator<Item = (&'n Name, Amount)>,
        sign: Sign,
    ) -> f64 {
        self.fairness.share_with(node, self.usage(node), amounts, sign)
    }

    /// The supposed change in what `role` consumes of the metered name at `index`.
    pub fn change(&self, role: &Role, index: usize) -> Amount {
        self.consumed.get(role).map_or(0, |changes| changes[index])
    }

    fn consumed(&self, role: &Role, index: usize, line: &Line) -> Amount {
        line.consumed + line.claimed - line.leaving + self.change(role, index)
    }

    /// A role's guarantees, with those that it has as the sum of its children's.
    pub fn guarantees(&self, role: &Role) -> impl Iterator<Item = Guarantee<'a>> {
        let quotas = &self.fairness.quotas;
        let lines = quotas.names().zip(quotas.lines(role)).enumerate();
        lines.filter(|(_, (_, line))| line.promised() > 0).map(move |(index, (name, line))| {
            Guarantee { name, amount: line.promised(), consumed: self.consumed(role, index, line) }
        })
    }

    /// Whether `role` covers a task: it is guaranteed some name that the task holds, and is within
    /// its guarantee of every such name. `held` gives `None` for a name that the task does not
    /// hold, and otherwise how much must be added to what the role consumes.
    pub fn covers(&self, role: &Role, held: impl Fn(&Name) -> Option<Amount>) -> bool {
        let mut within = self
            .guarantees(role)
            .filter_map(|g| Some(g.consumed + held(g.name)? <= g.amount))
            .peekable();
        within.peek().is_some() && within.all(|is_within| is_within)
    }

    /// Each limit on the path of `role`: whose it is, the index of its name, and what it will leave.
    pub fn limits<'r>(&self, role: &'r Role) -> impl Iterator<Item = (&'r Role, usize, Amount)> {
        role.lineage().flat_map(move |role| {
            let lines = self.fairness.quotas.lines(role).iter().enumerate();
            lines.filter_map(move |(index, line)| {
                Some((role, index, line.limit? - self.consumed(role, index, line)))
            })
        })
    }
}
