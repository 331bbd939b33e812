//! Agents grouped by the values of some attributes, nested in order.
//!
//! A group is a path of values, so the rack `r1` in two blocks is two groups. The agents that lack
//! an attribute form a group of their own.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::{Agent, Position, SparseBits};
use crate::resources::Facts;

/// The number of a group. Numbers depend on the agents that have come and gone, so they must not
/// decide anything.
pub(crate) type GroupId = u32;

/// The group of all agents.
pub(crate) const EVERYTHING: GroupId = 0;

#[derive(Clone, Default)]
pub(crate) struct Group {
    pub parent: GroupId,
    pub agents: SparseBits,
    pub size: usize,
    /// How many attributes its path has.
    pub depth: usize,
    pub children: Vec<GroupId>,
}

impl Group {
    /// Its earliest agent, by which ties between groups are broken.
    #[inline]
    pub fn first(&self) -> Position {
        self.agents.first()
    }
}

#[derive(Clone)]
pub(crate) struct Groups {
    pub attributes: Vec<String>,
    /// The version of the cluster that it was built from, which decides the numbers of the groups.
    pub edition: u64,
    by_depth: Vec<Vec<GroupId>>,
    ids: HashMap<(GroupId, Option<String>), GroupId>,
    groups: Vec<Group>,
    /// Each agent's narrowest group.
    leaves: Vec<GroupId>,
}

/// An agent's attribute or, failing that, its field of the same name.
pub(super) fn value_of(facts: &Facts, name: &str) -> Option<String> {
    let field = match name {
        "hostname" => Some(&*facts.hostname),
        "region" => facts.region.as_deref(),
        "zone" => facts.zone.as_deref(),
        _ => None,
    };
    facts.attributes.get(name).map(ToString::to_string).or_else(|| field.map(Into::into))
}

impl Groups {
    pub(super) fn new<'a>(
        attributes: &[String],
        edition: u64,
        agents: impl Iterator<Item = &'a Agent>,
    ) -> Self {
        let (attributes, groups) = (attributes.to_vec(), vec![Group::default()]);
        let mut by_depth = vec![Vec::new(); attributes.len() + 1];
        by_depth[0].push(EVERYTHING);
        let mut this =
            Self { attributes, edition, by_depth, ids: HashMap::new(), groups, leaves: Vec::new() };
        agents.for_each(|agent| this.insert(agent));
        this
    }

    pub fn get(&self, id: GroupId) -> &Group {
        &self.groups[id as usize]
    }

    /// How many groups have been numbered.
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    /// The groups at a depth, of which some may be empty.
    pub fn at_depth(&self, depth: usize) -> &[GroupId] {
        &self.by_depth[depth]
    }

    /// An agent's group at a depth.
    #[inline]
    pub fn ancestor(&self, position: Position, depth: usize) -> GroupId {
        (depth..self.attributes.len()).fold(self.narrowest(position), |id, _| self.get(id).parent)
    }

    /// The groups of an agent, from the narrowest to the widest, without [`EVERYTHING`].
    pub fn path(&self, position: Position) -> impl Iterator<Item = GroupId> {
        self.up_from(self.narrowest(position))
    }

    /// An agent's narrowest group. It is [`EVERYTHING`] where there is no agent.
    #[inline]
    pub fn narrowest(&self, position: Position) -> GroupId {
        self.leaves.get(position).copied().unwrap_or(EVERYTHING)
    }

    /// A group and those around it, without [`EVERYTHING`].
    pub fn up_from(&self, group: GroupId) -> impl Iterator<Item = GroupId> {
        std::iter::successors(Some(group), |&id| Some(self.get(id).parent))
            .take_while(|&id| id != EVERYTHING)
    }

    /// Whether most groups are left over from agents that have gone or changed.
    pub(super) fn is_mostly_empty(&self) -> bool {
        self.groups.len() > 2 * self.leaves.len() * self.attributes.len() + 64
    }

    pub(super) fn insert(&mut self, agent: &Agent) {
        let mut id = EVERYTHING;
        self.groups[id as usize].agents.insert(agent.position);
        self.groups[id as usize].size += 1;
        for (depth, name) in (1..).zip(&self.attributes) {
            id = *self.ids.entry((id, value_of(&agent.facts, name))).or_insert_with(|| {
                let new = self.groups.len() as GroupId;
                self.groups.push(Group { parent: id, depth, ..Group::default() });
                self.groups[id as usize].children.push(new);
                self.by_depth[depth].push(new);
                new
            });
            let group = &mut self.groups[id as usize];
            group.agents.insert(agent.position);
            group.size += 1;
        }
        self.leaves.resize(self.leaves.len().max(agent.position + 1), EVERYTHING);
        self.leaves[agent.position] = id;
    }

    pub(super) fn remove(&mut self, position: Position) {
        for id in self.path(position).chain([EVERYTHING]).collect::<SmallVec<[_; 4]>>() {
            let group = &mut self.groups[id as usize];
            group.agents.remove(position);
            group.size -= 1;
        }
        self.leaves[position] = EVERYTHING;
    }
}
