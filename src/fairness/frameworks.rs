//! Frameworks, and their members: a framework in one role, for as long as it subscribes to the role
//! or holds something there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Fairness, OrderInputs};
use crate::error::{Error, Quoted, Result, check_limit};
use crate::id::{FrameworkId, Id, NodeId};
use crate::time::Time;
use crate::{FrameworkSpec, Limits, Role};

#[derive(Clone)]
pub(crate) struct Framework {
    pub name: Arc<str>,
    /// The specification as it was last given. `offers` knows which roles are suppressed now.
    pub spec: FrameworkSpec,
    pub active: bool,
    pub added: Time,
    pub members: BTreeMap<Role, NodeId>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Member {
    pub framework: FrameworkId,
    pub is_subscribed: bool,
}

impl Fairness {
    pub fn framework(&self, id: FrameworkId) -> Result<&Framework> {
        let missing = || Error::not_found(format_args!("{id:?} is unknown or removed"));
        self.frameworks.get(id).ok_or_else(missing)
    }

    #[cfg(feature = "log")]
    pub fn require_named(&self, name: &str) -> Result<FrameworkId> {
        self.framework_named(name)
            .ok_or_else(|| Error::not_found(format_args!("there is no framework {}", Quoted(name))))
    }

    pub fn framework_named(&self, name: &str) -> Option<FrameworkId> {
        self.framework_names.get(name).copied()
    }

    #[inline]
    pub fn framework_of(&self, member: NodeId) -> &Framework {
        &self.frameworks[self.members[member].framework]
    }

    /// Adds an active framework whose name is new. It has no members yet.
    pub fn add_framework(&mut self, spec: FrameworkSpec, added: Time) -> FrameworkId {
        let (name, members): (Arc<str>, _) = (spec.name.as_str().into(), BTreeMap::new());
        let framework = Framework { name: name.clone(), spec, active: true, added, members };
        let id = self.frameworks.insert(framework);
        self.framework_names.insert(name, id);
        id
    }

    /// Removes a framework that has no members left.
    pub fn remove_framework(&mut self, id: FrameworkId) {
        let framework = self.frameworks.remove(id);
        debug_assert!(framework.members.is_empty());
        self.framework_names.remove(&framework.name);
    }

    pub fn set_spec(&mut self, id: FrameworkId, spec: FrameworkSpec) {
        for member in self.members_of(id) {
            let inputs = OrderInputs { priority: spec.priority, ..self.tree.order_inputs(member) };
            self.tree.set_order_inputs(member, inputs);
        }
        self.frameworks[id].spec = spec;
    }

    /// Fails unless the role tree has room for members in `roles`.
    pub fn check_room_for<'a>(&self, roles: impl Iterator<Item = &'a Role>) -> Result<()> {
        let nodes: usize = roles.map(|role| role.lineage().count() + 2).sum();
        check_limit("roles and members", self.tree.len() + nodes, Limits::MEMBERS)
    }

    /// Makes the framework a member of a role that it is not in yet.
    pub fn add_member(&mut self, id: FrameworkId, role: &Role) -> NodeId {
        let framework = &mut self.frameworks[id];
        let (priority, added) = (framework.spec.priority, framework.added);
        let inputs = OrderInputs { priority, added, serial: id.serial(), ..OrderInputs::default() };
        let member = self.tree.add_member(role, framework.name.clone(), inputs);
        framework.members.insert(role.clone(), member);
        *member.entry_in(&mut self.members) = Member { framework: id, is_subscribed: false };
        member
    }

    /// Whether the node is still a member. A call may meet one member twice and remove it the first
    /// time.
    pub fn is_member(&self, node: NodeId) -> bool {
        self.members[node].framework != FrameworkId::default()
    }

    /// Removes a member that holds nothing.
    pub fn remove_member(&mut self, member: NodeId) {
        let id = std::mem::take(&mut self.members[member]).framework;
        self.frameworks[id].members.remove(self.tree.role(member));
        self.tree.remove_member(member);
    }

    pub fn members_of(&self, id: FrameworkId) -> Vec<NodeId> {
        self.frameworks[id].members.values().copied().collect()
    }

    pub fn subscribed_members(&self, id: FrameworkId) -> impl Iterator<Item = NodeId> {
        let members = self.frameworks[id].members.values().copied();
        members.filter(|&member| self.members[member].is_subscribed)
    }

    /// The member in `role`, which may be left out if the framework subscribes to only one.
    pub fn subscribed_member(&self, id: FrameworkId, role: Option<&str>) -> Result<NodeId> {
        let framework = self.framework(id)?;
        let name = Quoted(&framework.name);
        let Some(role) = role else {
            let mut members = self.subscribed_members(id);
            return members.next().filter(|_| members.next().is_none()).ok_or_else(|| {
                let count = self.subscribed_members(id).count();
                Error::invalid(format_args!(
                    "framework {name} has {count} roles, so the role must be named"
                ))
            });
        };
        let member = framework.members.get(&role.parse::<Role>()?).copied();
        member.filter(|&member| self.members[member].is_subscribed).ok_or_else(|| {
            Error::invalid(format_args!("framework {name} does not subscribe to role {role}"))
        })
    }

    /// The role that is meant where none is named: the only one that the framework is in, or else
    /// its only subscription.
    pub fn only_role(&self, id: FrameworkId) -> Result<&Role> {
        let member = match self.members_of(id)[..] {
            [only] => only,
            _ => self.subscribed_member(id, None)?,
        };
        Ok(self.tree.role(member))
    }
}
