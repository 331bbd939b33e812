//! Calls about frameworks.

use super::{Allocator, Change, parse_role, warnings};
use crate::api::{ConstraintCost, Event};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::id::{FrameworkId, NodeId};
use crate::resources::Taints;
use crate::{FrameworkSpec, Limits, Lost, RequestStatus, Role};

impl Allocator {
    /// Adds an active framework.
    ///
    /// Fails if the name is taken, or if the specification sets something for a role that it does
    /// not subscribe to.
    pub fn add_framework(&mut self, spec: FrameworkSpec) -> Result<FrameworkId> {
        ConstraintCost::check_framework(&spec)?;
        self.add_framework_at_any_cost(spec)
    }

    /// What was stored is taken even if its constraints are past the limits on their total.
    pub(crate) fn add_framework_at_any_cost(&mut self, spec: FrameworkSpec) -> Result<FrameworkId> {
        check_label("framework name", &spec.name)?;
        if self.fairness.framework_named(&spec.name).is_some() {
            let message = format_args!("there is already a framework {}", Quoted(&spec.name));
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        check_limit("frameworks", self.fairness.frameworks.len() + 1, Limits::MEMBERS)?;
        let roles = self.check_roles(&spec)?;
        self.record(|_| Event::AddFramework(spec.clone()));
        let id = self.fairness.add_framework(spec, self.cluster.now());
        self.recorder
            .report(|| Change::FrameworkAdded(id, self.fairness.frameworks[id].name.clone()));
        self.subscribe(id, &roles);
        warnings::trace(self.framework_warnings(id));
        Ok(id)
    }

    /// Replaces all that was said of a framework; the name must be the same.
    ///
    /// In a role that it leaves it keeps what it holds, while its filters are dropped and its
    /// waiting requests withdrawn. It also drops the filters of roles that it stops suppressing.
    /// Returns the requests that were withdrawn.
    pub fn update_framework(
        &mut self,
        id: FrameworkId,
        spec: FrameworkSpec,
    ) -> Result<Vec<RequestStatus>> {
        ConstraintCost::check_framework(&spec)?;
        self.update_framework_at_any_cost(id, spec)
    }

    pub(crate) fn update_framework_at_any_cost(
        &mut self,
        id: FrameworkId,
        spec: FrameworkSpec,
    ) -> Result<Vec<RequestStatus>> {
        let name = &self.fairness.framework(id)?.name;
        if **name != *spec.name {
            let (old, new) = (Quoted(name), Quoted(&spec.name));
            return Err(Error::invalid(format_args!("framework {old} cannot be renamed to {new}")));
        }
        let roles = self.check_roles(&spec)?;
        self.record(|_| Event::UpdateFramework(spec.clone()));
        self.fairness.set_spec(id, spec);
        let withdrawn = self.subscribe(id, &roles);
        self.offers.drop_inverse_filters(id);
        self.recorder.report(|| Change::RequestsWithdrawn(id, withdrawn.clone()));
        warnings::trace(self.framework_warnings(id));
        Ok(withdrawn)
    }

    /// Removes a framework, with its offers, filters, requests, tasks and all that it runs on,
    /// and says what that was.
    pub fn remove_framework(&mut self, id: FrameworkId) -> Result<Lost> {
        let (offers, holdings, tasks) = (self.offers(id)?, self.holdings(id)?, self.tasks(id)?);
        self.record(|this| Event::RemoveFramework { framework: this.name_of(id) });
        self.recorder
            .report(|| Change::FrameworkRemoved(id, self.fairness.frameworks[id].name.clone()));
        self.writer().clear_framework(id);
        for member in self.fairness.members_of(id) {
            self.offers.clear_member(member, &mut self.cluster, &mut self.fairness);
            self.fairness.members[member].is_subscribed = false;
            self.remove_if_idle(member);
        }
        self.remove_idle_members();
        let rescinded = self.offers.remove_framework(id);
        self.fairness.remove_framework(id);
        Ok(Lost { offers, rescinded, holdings, tasks, broken_gangs: Vec::new() })
    }

    /// Lets a deactivated framework get offers and placements again.
    pub fn activate_framework(&mut self, id: FrameworkId) -> Result<()> {
        self.fairness.framework(id)?;
        self.record(|this| Event::ActivateFramework { framework: this.name_of(id) });
        self.set_active(id, true);
        Ok(())
    }

    /// Stops a framework's offers and placements, and drops its filters. It keeps what it holds,
    /// and may still answer, release and finish.
    pub fn deactivate_framework(&mut self, id: FrameworkId) -> Result<()> {
        self.fairness.framework(id)?;
        self.record(|this| Event::DeactivateFramework { framework: this.name_of(id) });
        self.set_active(id, false);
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
            Some(roles) => {
                roles.iter().map(|r| self.fairness.subscribed_member(id, Some(r))).collect()
            }
            None => {
                self.fairness.framework(id).map(|_| self.fairness.subscribed_members(id).collect())
            }
        };
        let members: Vec<NodeId> = members?;
        self.record(|this| match suppressed {
            true => Event::Suppress { framework: this.name_of(id), roles },
            false => Event::Revive { framework: this.name_of(id), roles },
        });
        for member in members {
            match suppressed {
                true => self.offers.suppress(member, &mut self.fairness),
                false => self.offers.revive(member, &mut self.cluster, &mut self.fairness),
            }
        }
        if !suppressed {
            self.recorder.report(|| Change::TakesOffers(id));
            self.offers.drop_inverse_filters(id);
        }
        Ok(())
    }

    fn set_active(&mut self, id: FrameworkId, active: bool) {
        let was_active = std::mem::replace(&mut self.fairness.frameworks[id].active, active);
        if was_active != active {
            self.writer().update_activity(id);
        }
        // An inactive framework may have answered offers, and those filters go too.
        if was_active != active || !active {
            self.offers.update_activity(id, &mut self.cluster, &mut self.fairness);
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
            Taints::new(&spec.tolerates)?;
            let named = spec.suppressed_roles.iter().chain(spec.min_allocatable.keys());
            let is_stray =
                |name: &&String| roles.binary_search_by(|r| r.as_str().cmp(name)).is_err();
            if let Some(stray) = named.chain(spec.constraints.keys()).find(is_stray) {
                return Err(Error::invalid(format_args!(
                    "{} is not one of its roles",
                    Quoted(stray)
                )));
            }
            self.fairness.check_room_for(roles.iter()).map(|()| roles)
        };
        check().map_err(|error| error.within(format_args!("framework {}", Quoted(&spec.name))))
    }

    /// Makes `roles` the framework's subscriptions, and returns the requests that this withdraws.
    fn subscribe(&mut self, id: FrameworkId, roles: &[Role]) -> Vec<RequestStatus> {
        // Roles are joined before others are left, so that a shared ancestor keeps its grants.
        roles.iter().for_each(|role| _ = self.join(id, role));
        let mut withdrawn = Vec::new();
        for (role, member) in self.fairness.frameworks[id].members.clone() {
            let is_subscribed = roles.binary_search(&role).is_ok();
            let was =
                std::mem::replace(&mut self.fairness.members[member].is_subscribed, is_subscribed);
            self.offers.update_member(
                member,
                was && !is_subscribed,
                &mut self.cluster,
                &mut self.fairness,
            );
            if !is_subscribed {
                withdrawn.extend(self.writer().withdraw_all(member));
                self.remove_if_idle(member);
            }
        }
        withdrawn
    }
}
