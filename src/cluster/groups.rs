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
    /// By depth from 1 on, each agent's group.
    of_agents: Vec<Vec<GroupId>>,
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
        let of_agents = vec![Vec::new(); attributes.len()];
        let mut this =
            Self { attributes, edition, by_depth, ids: HashMap::new(), groups, of_agents };
        // The groups of one depth get numbers in a row, so a pass over them reads little memory.
        let agents = Vec::from_iter(agents);
        for depth in 0..this.by_depth.len() {
            agents.iter().for_each(|agent| this.insert_at(agent, depth));
        }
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

    /// All groups at a depth have lower numbers than this.
    pub fn end_of_depth(&self, depth: usize) -> usize {
        self.by_depth[depth].last().map_or(0, |&last| last as usize) + 1
    }

    /// An agent's group at a depth. It is [`EVERYTHING`] where there is no agent.
    #[inline]
    pub fn ancestor(&self, position: Position, depth: usize) -> GroupId {
        let of_agents = depth.checked_sub(1).map(|at| &self.of_agents[at]);
        of_agents.and_then(|all| all.get(position)).copied().unwrap_or(EVERYTHING)
    }

    /// The groups of an agent, from the narrowest to the widest, without [`EVERYTHING`].
    #[inline]
    pub fn path(&self, position: Position) -> impl Iterator<Item = GroupId> {
        let groups = self.of_agents.iter().rev().map_while(move |all| all.get(position).copied());
        groups.take_while(|&id| id != EVERYTHING)
    }

    #[inline]
    pub fn narrowest(&self, position: Position) -> GroupId {
        self.ancestor(position, self.attributes.len())
    }

    /// A group and those around it, without [`EVERYTHING`].
    pub fn up_from(&self, group: GroupId) -> impl Iterator<Item = GroupId> {
        std::iter::successors(Some(group), |&id| Some(self.get(id).parent))
            .take_while(|&id| id != EVERYTHING)
    }

    /// Whether most groups are left over from agents that have gone or changed.
    pub(super) fn is_mostly_empty(&self) -> bool {
        self.groups.len() > 2 * self.of_agents.iter().map(Vec::len).sum::<usize>() + 64
    }

    pub(super) fn insert(&mut self, agent: &Agent) {
        (0..self.by_depth.len()).for_each(|depth| self.insert_at(agent, depth));
    }

    /// Enters an agent at one depth, once it is in the wider groups.
    fn insert_at(&mut self, agent: &Agent, depth: usize) {
        let (position, mut id) = (agent.position, EVERYTHING);
        if let Some(above) = depth.checked_sub(1) {
            let (parent, value) =
                (self.ancestor(position, above), value_of(&agent.facts, &self.attributes[above]));
            id = *self.ids.entry((parent, value)).or_insert_with(|| {
                let new = self.groups.len() as GroupId;
                self.groups.push(Group { parent, depth, ..Group::default() });
                self.groups[parent as usize].children.push(new);
                self.by_depth[depth].push(new);
                new
            });
            let of_agents = &mut self.of_agents[above];
            of_agents.resize(of_agents.len().max(position + 1), EVERYTHING);
            of_agents[position] = id;
        }
        let group = &mut self.groups[id as usize];
        group.agents.insert(position);
        group.size += 1;
    }

    pub(super) fn remove(&mut self, position: Position) {
        for id in self.path(position).chain([EVERYTHING]).collect::<SmallVec<[_; 4]>>() {
            let group = &mut self.groups[id as usize];
            group.agents.remove(position);
            group.size -= 1;
        }
        self.of_agents.iter_mut().for_each(|all| all[position] = EVERYTHING);
    }
}
