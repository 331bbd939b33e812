//! The role tree, usage, shares and orderings.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::{Ordering, RoleOrdering};

use super::super::bag::{Amounts, Bag, Kind, Name, ONE, Piece, Role, amount, lineage, parent};
use super::super::call::{AgentNo, Member};
use super::Reference;
use crate::choices::mix;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Role(Role),
    /// Where a role that has child roles keeps its members.
    Dot(Role),
    Member(Member),
}

pub const ROOT: Node = Node::Role("");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Offers,
    Placement,
}

/// What counts toward shares: the cluster's totals, and what is held beneath each node.
pub struct Usage {
    purpose: Purpose,
    pub totals: Amounts,
    held: BTreeMap<Node, Amounts>,
    shared: BTreeSet<(Node, AgentNo, Kind)>,
}

impl Usage {
    fn counts(&self, kind: &Kind) -> bool {
        kind.is_scalar()
            || (self.purpose == Purpose::Placement && matches!(kind.piece, Piece::Member(_)))
    }

    pub fn add(&mut self, path: Vec<Node>, agent: AgentNo, bag: &Bag) {
        for node in path {
            for (kind, amount) in bag.iter() {
                if self.counts(kind)
                    && (!kind.shared || self.shared.insert((node, agent, kind.clone())))
                {
                    let amount = if kind.shared { kind.grain() } else { amount };
                    *self.held.entry(node).or_default().entry(kind.name).or_default() += amount;
                }
            }
        }
    }

    pub fn of(&self, node: Node, name: Name) -> u64 {
        self.held.get(&node).map_or(0, |held| amount(held, name))
    }

    pub fn of_role(&self, role: Role, name: Name) -> u64 {
        self.of(Node::Role(role), name)
    }
}

impl Reference {
    pub(super) fn path(&self, member: Member) -> Vec<Node> {
        let dot = Some(Node::Dot(member.1)).filter(|dot| self.tree.contains_key(dot));
        lineage(member.1).map(Node::Role).chain(dot).chain([Node::Member(member)]).collect()
    }

    pub(super) fn count_grant(&mut self, member: Member) {
        self.path(member).iter().for_each(|node| *self.tree.get_mut(node).unwrap() += 1);
    }

    fn subscribers(&self) -> impl Iterator<Item = Member> {
        self.frameworks
            .iter()
            .flat_map(|(number, f)| f.profile.roles.iter().map(|role| (*number, *role)))
    }

    fn has_members(&self, role: Role) -> bool {
        self.tree.keys().any(|node| matches!(node, Node::Member(member) if member.1 == role))
    }

    fn has_child_roles(&self, role: Role) -> bool {
        self.tree.keys().any(|node| matches!(node, Node::Role(child) if parent(child) == role))
    }

    pub(super) fn join(&mut self, member: Member) {
        if self.tree.contains_key(&Node::Member(member)) {
            return;
        }
        for role in lineage(member.1) {
            let above = parent(role);
            if self.has_members(above) && !self.has_child_roles(above) {
                self.tree.insert(Node::Dot(above), self.tree[&Node::Role(above)]);
            }
            self.tree.entry(Node::Role(role)).or_default();
        }
        if self.has_child_roles(member.1) {
            self.tree.entry(Node::Dot(member.1)).or_default();
        }
        self.tree.insert(Node::Member(member), 0);
    }

    pub(super) fn grow_tree(&mut self) {
        Vec::from_iter(self.subscribers()).into_iter().for_each(|member| self.join(member));
    }

    pub(super) fn prune_tree(&mut self) {
        let holders =
            self.agents.values().flat_map(|agent| agent.holdings()).map(|(member, _)| member);
        let members: BTreeSet<Member> = self.subscribers().chain(holders).collect();
        // An answer in a role that the framework has left filters only while it is still a member.
        for agent in self.agents.values_mut() {
            agent.filters.retain(|filter| members.contains(&filter.member));
        }
        let joined: BTreeSet<Role> = members.iter().map(|member| member.1).collect();
        let roles: BTreeSet<Role> = joined.iter().flat_map(|role| lineage(role)).collect();
        self.tree.retain(|node, _| match node {
            Node::Role(role) => roles.contains(role),
            Node::Dot(role) => {
                joined.contains(role) && roles.iter().any(|child| parent(child) == *role)
            }
            Node::Member(member) => members.contains(member),
        });
    }

    pub fn usage(&self, purpose: Purpose) -> Usage {
        let mut usage = Usage {
            purpose,
            totals: Amounts::new(),
            held: BTreeMap::new(),
            shared: BTreeSet::new(),
        };
        for (number, agent) in &self.agents {
            for (kind, amount) in agent.machine.total.iter() {
                if usage.counts(kind) && !self.settings.fairness_exclude.contains(&kind.name) {
                    *usage.totals.entry(kind.name).or_default() += amount;
                }
            }
            agent.holdings().for_each(|(member, bag)| usage.add(self.path(member), *number, bag));
        }
        usage
    }

    pub(super) fn children(&self, node: Node) -> Vec<Node> {
        let is_child = |child: &Node| match (node, *child) {
            (Node::Role(role), Node::Role(child)) => parent(child) == role,
            (Node::Role(role), Node::Dot(of)) | (Node::Dot(role), Node::Member((_, of))) => {
                of == role
            }
            (Node::Role(role), Node::Member((_, of))) => {
                of == role && !self.tree.contains_key(&Node::Dot(role))
            }
            _ => false,
        };
        self.tree.keys().copied().filter(is_child).collect()
    }

    pub(super) fn weight(&self, node: Node) -> f64 {
        match node {
            Node::Role(role) => self.weights.get(role).copied().unwrap_or(1.0),
            Node::Dot(_) | Node::Member(_) => 1.0,
        }
    }

    pub(super) fn share(&self, usage: &Usage, node: Node) -> f64 {
        let fractions =
            usage.totals.iter().map(|(name, total)| usage.of(node, name) as f64 / *total as f64);
        fractions.fold(0.0, f64::max) / self.weight(node)
    }

    fn name(&self, node: Node) -> String {
        match node {
            Node::Role(role) => role.to_string(),
            Node::Dot(role) => format!("{role}/."),
            Node::Member((framework, _)) => self.frameworks[&framework].profile.name.clone(),
        }
    }

    pub(super) fn dice(&self) -> u64 {
        mix(mix(0, self.settings.seed), self.rounds)
    }

    /// All members, in a depth-first walk of the ranked tree.
    pub(super) fn offer_order(&self, usage: &Usage, dice: u64) -> Vec<Member> {
        let (mut order, mut pending) = (Vec::new(), vec![ROOT]);
        while let Some(node) = pending.pop() {
            match node {
                Node::Member(member) => order.push(member),
                _ => pending.extend(
                    self.ranked(node, usage, dice, |n| self.share(usage, n)).into_iter().rev(),
                ),
            }
        }
        order
    }

    /// The children of `node`, first to last.
    pub(super) fn ranked(
        &self,
        node: Node,
        usage: &Usage,
        dice: u64,
        share: impl Fn(Node) -> f64,
    ) -> Vec<Node> {
        let mut children = self.children(node);
        children.sort_by_cached_key(|child| self.name(*child));
        let ordering = match children.first() {
            None => return children,
            Some(Node::Member((_, role))) => {
                *self.orderings.get(role).unwrap_or(&self.settings.ordering)
            }
            _ if self.settings.role_ordering == RoleOrdering::Random => Ordering::Random,
            _ => Ordering::Drf,
        };
        // Sorts are stable, and the bits of a float that is not negative sort as it does.
        match ordering {
            Ordering::Random => return self.drawn(node, children, dice),
            Ordering::Drf => {
                children.sort_by_cached_key(|child| (share(*child).to_bits(), self.tree[child]))
            }
            _ => children.sort_by_cached_key(|child| self.yarn_key(ordering, *child, usage)),
        }
        children
    }

    fn yarn_key(&self, ordering: Ordering, node: Node, usage: &Usage) -> impl Ord + use<> {
        let Node::Member((number, role)) = node else {
            unreachable!("only members have these orderings")
        };
        let framework = &self.frameworks[&number];
        if ordering == Ordering::Fifo {
            return (-framework.profile.priority, None, number);
        }
        let asks = framework.requests.iter().filter(|ask| ask.role == role);
        let is_idle = usage.of(node, "mem") == 0 && asks.clone().next().is_none();
        let pending: u64 = asks.map(|ask| ask.count * ask.shape.named("mem")).sum();
        let (used, pending) =
            (usage.of(node, "mem") as f64 / ONE as f64, pending as f64 / ONE as f64);
        let magnitude = match ordering {
            Ordering::SizeBasedFair if used > 0.0 => used / (1.0 + used + pending).log2(),
            _ => used,
        };
        (0, Some((magnitude.to_bits(), framework.added, is_idle)), number)
    }

    /// Draws children, which come sorted by name, one after another by weight.
    fn drawn(&self, node: Node, mut children: Vec<Node>, dice: u64) -> Vec<Node> {
        let (Node::Role(path) | Node::Dot(path) | Node::Member((_, path))) = node;
        let has_members = matches!(children[0], Node::Member(_));
        let salt = path.bytes().fold(u64::from(has_members), |salt, byte| mix(salt, byte.into()));
        let tickets = |child: &Node| (self.weight(*child) * f64::from(1 << 20)).round() as u128;
        let mut order = Vec::new();
        while !children.is_empty() {
            let roll = u128::from(mix(mix(dice, salt), order.len() as u64));
            let mut ticket = (roll * children.iter().map(tickets).sum::<u128>()) >> 64;
            let mut index = 0;
            while ticket >= tickets(&children[index]) {
                ticket -= tickets(&children[index]);
                index += 1;
            }
            order.push(children.remove(index));
        }
        order
    }
}
