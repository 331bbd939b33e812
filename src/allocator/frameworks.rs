//! Frameworks coming, changing and going.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::{Allocator, parse_role};
use crate::api::Event;
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::time::Time;
use crate::{FrameworkSpec, Limits, Lost, Role};

pub(super) struct Framework {
    pub name: Arc<str>,
    /// As last given. Which roles are suppressed now is kept by the members.
    pub spec: FrameworkSpec,
    pub active: bool,
    pub added: Time,
    pub members: BTreeMap<Role, NodeId>,
    pub requests: HashMap<Arc<str>, RequestId>,
    /// Recent requests that are over, with their last task's number, so that numbering goes on.
    pub spent: VecDeque<(Arc<str>, u64)>,
    /// The figures of the members that it no longer has.
    pub closed_offers: u64,
    pub held_micros: u64,
}

impl Allocator {
    /// Adds an active framework.
    ///
    /// Fails if the name is taken, or if the specification sets something for a role that it does
    /// not subscribe to.
    pub fn add_framework(&mut self, spec: FrameworkSpec) -> Result<FrameworkId> {
        check_label("framework name", &spec.name)?;
        if self.framework_names.contains_key(&*spec.name) {
            let message = format_args!("there is already a framework {}", Quoted(&spec.name));
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        check_limit("frameworks", self.frameworks.len() + 1, Limits::MEMBERS)?;
        let roles = self.check_roles(&spec)?;
        self.record(|_| Event::AddFramework(spec.clone()));
        let name: Arc<str> = spec.name.as_str().into();
        let id = self.frameworks.insert(Framework {
            name: name.clone(),
            spec,
            active: true,
            added: self.now,
            members: BTreeMap::new(),
            requests: HashMap::new(),
            spent: VecDeque::new(),
            closed_offers: 0,
            held_micros: 0,
        });
        self.framework_names.insert(name, id);
        #[cfg(feature = "service")]
        self.note_new_framework(id);
        self.subscribe(id, &roles);
        Ok(id)
    }

    /// Replaces all that was said of a framework; the name must be the same.
    ///
    /// In a role that it leaves it keeps what it holds, while its filters are dropped and its
    /// waiting requests withdrawn. It also drops the filters of roles that it stops suppressing.
    pub fn update_framework(&mut self, id: FrameworkId, spec: FrameworkSpec) -> Result<()> {
        let name = &self.framework(id)?.name;
        if **name != *spec.name {
            let (old, new) = (Quoted(name), Quoted(&spec.name));
            return Err(Error::invalid(format_args!("framework {old} cannot be renamed to {new}")));
        }
        let roles = self.check_roles(&spec)?;
        self.record(|_| Event::UpdateFramework(spec.clone()));
        self.frameworks[id].spec = spec;
        self.subscribe(id, &roles);
        self.drop_inverse_filters(id);
        Ok(())
    }

    /// Removes a framework, with its offers, filters, requests, tasks and all that it runs on,
    /// and says what that was.
    pub fn remove_framework(&mut self, id: FrameworkId) -> Result<Lost> {
        let (offers, holdings, tasks) = (self.offers(id)?, self.holdings(id)?, self.tasks(id)?);
        self.record(|this| Event::RemoveFramework { framework: this.name_of(id) });
        #[cfg(feature = "service")]
        self.note_departing_framework(id);
        self.members_of(id).into_iter().for_each(|member| self.withdraw_all(member));
        tasks.iter().for_each(|placement| self.end_task(placement.task));
        for member in self.members_of(id) {
            // It stays a member until it holds nothing, whatever order its holdings go in.
            self.members.inboxes[member].subscribed = true;
            for offer in self.open_offers(member) {
                self.take_back(offer, None);
            }
            for agent in std::mem::take(&mut self.members.details[member].running_on) {
                let running = self.agents[agent].running_of(member).cloned().unwrap_or_default();
                self.stop_running(member, agent, &running);
            }
            self.members.inboxes[member].subscribed = false;
            self.leave_if_idle(member);
        }
        self.windows.values_mut().for_each(|window| _ = window.notices.remove(&id));
        let rescinded = self.rescinded.extract_if(.., |offer| offer.framework == id).collect();
        let framework = self.frameworks.remove(id);
        self.framework_names.remove(&framework.name);
        Ok(Lost { offers, rescinded, holdings, tasks })
    }

    /// Lets a deactivated framework get offers and placements again.
    pub fn activate_framework(&mut self, id: FrameworkId) -> Result<()> {
        self.framework(id)?;
        self.record(|this| Event::ActivateFramework { framework: this.name_of(id) });
        self.set_active(id, true);
        Ok(())
    }

    /// Stops a framework's offers and placements, and drops its filters. It keeps what it holds,
    /// and may still answer, release and finish.
    pub fn deactivate_framework(&mut self, id: FrameworkId) -> Result<()> {
        self.framework(id)?;
        self.record(|this| Event::DeactivateFramework { framework: this.name_of(id) });
        self.set_active(id, false);
        self.members_of(id).into_iter().for_each(|member| self.drop_filters(member));
        self.drop_inverse_filters(id);
        Ok(())
    }

    /// Stops offers to a framework in all its roles, until it [revives](Self::revive) them.
    /// Unanswered offers stand, and requests are still placed.
    pub fn suppress(&mut self, id: FrameworkId) -> Result<()> {
        self.set_suppressed(id, None, true)
    }

    /// As [`suppress`](Self::suppress), in one of the framework's roles.
    pub fn suppress_role(&mut self, id: FrameworkId, role: impl AsRef<str>) -> Result<()> {
        self.set_suppressed(id, Some(vec![role.as_ref().into()]), true)
    }

    /// Ends a framework's suppression and drops its filters, in all its roles. The cost does not
    /// depend on how many filters it has.
    pub fn revive(&mut self, id: FrameworkId) -> Result<()> {
        self.set_suppressed(id, None, false)
    }

    /// As [`revive`](Self::revive), in one of the framework's roles.
    pub fn revive_role(&mut self, id: FrameworkId, role: impl AsRef<str>) -> Result<()> {
        self.set_suppressed(id, Some(vec![role.as_ref().into()]), false)
    }

    pub(crate) fn set_suppressed(
        &mut self,
        id: FrameworkId,
        roles: Option<Vec<String>>,
        suppressed: bool,
    ) -> Result<()> {
        let members = match &roles {
            Some(roles) => roles.iter().map(|r| self.subscribed_member(id, Some(r))).collect(),
            None => self.framework(id).map(|_| self.subscribed_members(id).collect()),
        };
        let members: Vec<NodeId> = members?;
        self.record(|this| match suppressed {
            true => Event::Suppress { framework: this.name_of(id), roles },
            false => Event::Revive { framework: this.name_of(id), roles },
        });
        for member in members {
            let was_suppressed =
                std::mem::replace(&mut self.members.details[member].suppressed, suppressed);
            self.enlist(member);
            if !suppressed {
                self.drop_filters(member);
                self.wake |= was_suppressed;
            }
        }
        if !suppressed {
            self.drop_inverse_filters(id);
        }
        Ok(())
    }

    fn set_active(&mut self, id: FrameworkId, active: bool) {
        if self.frameworks[id].active != active {
            self.count_asks_of(id, active);
            self.frameworks[id].active = active;
            self.members_of(id).into_iter().for_each(|member| self.enlist(member));
            self.wake |= active;
        }
    }

    /// The roles of `spec`, sorted.
    fn check_roles(&self, spec: &FrameworkSpec) -> Result<Vec<Role>> {
        let check = || {
            let roles: Vec<Role> = match &spec.roles {
                Some(roles) => {
                    check_limit("roles", roles.len(), Limits::ROLES_PER_FRAMEWORK)?;
                    roles.iter().map(parse_role).collect::<Result<_>>()?
                }
                None => vec![parse_role("*")?],
            };
            let named = spec.suppressed_roles.iter().chain(spec.min_allocatable.keys());
            let is_stray =
                |name: &&String| roles.binary_search_by(|r| r.as_str().cmp(name)).is_err();
            if let Some(stray) = named.chain(spec.constraints.keys()).find(is_stray) {
                return Err(Error::invalid(format_args!(
                    "{} is not one of its roles",
                    Quoted(stray)
                )));
            }
            self.check_room_for(roles.iter()).map(|()| roles)
        };
        check().map_err(|error| error.within(format_args!("framework {}", Quoted(&spec.name))))
    }

    /// Roles are joined before others are left, so that a shared ancestor keeps its grants.
    fn subscribe(&mut self, id: FrameworkId, roles: &[Role]) {
        roles.iter().for_each(|role| _ = self.join(id, role));
        for (role, member) in self.frameworks[id].members.clone() {
            let subscribed = roles.binary_search(&role).is_ok();
            let suppressed = self.frameworks[id].spec.suppressed_roles.contains(role.as_str());
            let was_subscribed =
                std::mem::replace(&mut self.members.inboxes[member].subscribed, subscribed);
            let was_suppressed =
                std::mem::replace(&mut self.members.details[member].suppressed, suppressed);
            self.reseat(member);
            if (was_subscribed && !subscribed) || (was_suppressed && !suppressed) {
                self.drop_filters(member);
            }
            if !subscribed {
                self.withdraw_all(member);
                self.leave_if_idle(member);
            }
        }
        self.wake = true;
    }

    pub(super) fn framework(&self, id: FrameworkId) -> Result<&Framework> {
        self.frameworks
            .get(id)
            .ok_or_else(|| Error::not_found(format_args!("{id:?} is unknown or removed")))
    }

    pub(super) fn name_of(&self, id: FrameworkId) -> String {
        self.frameworks[id].name.to_string()
    }

    pub(super) fn members_of(&self, id: FrameworkId) -> Vec<NodeId> {
        self.frameworks[id].members.values().copied().collect()
    }

    pub(super) fn subscribed_members(&self, id: FrameworkId) -> impl Iterator<Item = NodeId> {
        let members = self.frameworks[id].members.values().copied();
        members.filter(|&member| self.members.inboxes[member].subscribed)
    }

    /// The member in `role`, which may be left out if the framework subscribes to only one.
    pub(super) fn subscribed_member(&self, id: FrameworkId, role: Option<&str>) -> Result<NodeId> {
        let framework = self.framework(id)?;
        let name = Quoted(&framework.name);
        let Some(role) = role else {
            return match self.subscribed_members(id).collect::<Vec<_>>()[..] {
                [only] => Ok(only),
                ref all => Err(Error::invalid(format_args!(
                    "framework {name} has {} roles, so the role must be named",
                    all.len()
                ))),
            };
        };
        let member = framework.members.get(&parse_role(role)?).copied();
        member.filter(|&member| self.members.inboxes[member].subscribed).ok_or_else(|| {
            Error::invalid(format_args!("framework {name} does not subscribe to role {role}"))
        })
    }

    /// The role meant where none is named: its only subscription, or the only role that it holds in.
    #[cfg(feature = "log")]
    pub(crate) fn only_role(&self, id: FrameworkId) -> Result<Role> {
        let member = match self.members_of(id)[..] {
            [only] => only,
            _ => self.subscribed_member(id, None)?,
        };
        Ok(self.members.recipients[member].role.clone())
    }
}
