//! Calls that change the policy of a running cluster as a whole: its settings, and its tree of roles.

use std::collections::BTreeMap;

use super::{Allocator, parse_role, warnings};
use crate::api::{ConfigChange, Event};
use crate::cluster::Models;
use crate::error::{Error, ErrorKind, Result};
use crate::fairness::{Quotas, Sign};
use crate::id::NodeId;
use crate::{Config, Quota, Resources, Role};

impl Allocator {
    /// Replaces the settings at any time. Tasks, ages, history and the bookings that still hold are kept.
    ///
    /// ```
    /// # let mut allocator = fairshard::Allocator::default();
    /// allocator.configure(allocator.config().clone().preemption(true))?;
    /// # Ok::<(), fairshard::Error>(())
    /// ```
    ///
    /// The [shards](Config::shards) stay as they are. Fails if a name is not valid, or if a waiting
    /// request names a level that the new topology lacks. It visits every task and request.
    pub fn configure(&mut self, config: Config) -> Result<()> {
        config.check_names()?;
        config.check()?;
        config.check_topology()?;
        let config = config.on_threads_of(&self.config).into_stored();
        if config == self.config.clone().into_stored() {
            return Ok(());
        }
        let specs = crate::placement::respecify(self.placer.model(), &config)?;
        let agents = self.cluster.agents().filter(|_| config.quota_by != self.config.quota_by);
        let models = agents.map(|(id, agent)| (id, Models::of(&agent.facts, &config.quota_by)));
        let remodelled = self.check_models(models.collect()).map_err(|e| e.within("quota_by"))?;
        self.record(|this| Event::Configure(ConfigChange::between(&this.config, &config)));
        let bookings = self.writer().lift_bookings();
        self.change_models(&remodelled, |cluster| cluster.configure(&config));
        self.fairness.configure(&config, self.cluster.now());
        self.offers.configure(&config, &mut self.cluster, &mut self.fairness);
        if self.fairness.quotas.lends != config.takes_back_guarantees() {
            self.recount_quotas(config.takes_back_guarantees(), self.quota_settings());
        }
        self.writer().configure(&config, specs);
        self.writer().put_back(bookings);
        self.placer.forget();
        self.config = config;
        warnings::trace(self.config_warnings());
        Ok(())
    }

    /// Moves a role and all beneath it to the name `to`, with its frameworks, tasks, requests, offers,
    /// quota, weight, other settings and history.
    ///
    /// Fails if `to` is in use, if agents reserve resources to the role, if it holds reserved resources
    /// that it could not use there, or if its guarantees would not fit beneath those above `to`.
    pub fn move_role(&mut self, role: impl AsRef<str>, to: impl AsRef<str>) -> Result<()> {
        let (from, to) = (parse_role(role)?, parse_role(to)?);
        let quotas = self
            .check_move(&from, &to)
            .map_err(|error| error.within(format_args!("moving role {from} to {to}")))?;
        self.record(|_| Event::MoveRole { role: from.to_string(), to: to.to_string() });
        let bookings = self.writer().lift_bookings();
        self.fairness.move_role(&from, &to, self.cluster.now());
        self.offers.follow_move(&from, &to, &mut self.cluster, &mut self.fairness);
        self.recount_quotas(self.fairness.quotas.lends, quotas);
        self.writer().follow_move(&from, &to);
        self.writer().put_back(bookings);
        self.placer.forget();
        Ok(())
    }

    /// The quotas as they will be.
    fn check_move(&self, from: &Role, to: &Role) -> Result<BTreeMap<Role, Quota>> {
        if to.is_within(from) {
            return Err(Error::invalid("a role cannot move to itself or beneath itself"));
        }
        let (roles, tree) = (self.known_roles(), &self.fairness.tree);
        let roles = || roles.iter().copied().chain(tree.orderings().keys());
        if !roles().any(|role| role.is_within(from)) {
            return Err(Error::not_found(format_args!("there is no role {from}")));
        }
        if let Some(used) = roles().filter(|role| role.is_within(to)).min() {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format_args!("role {used} is in use"),
            ));
        }
        roles()
            .filter(|role| role.is_within(from))
            .try_for_each(|r| r.try_moved(from, to).map(drop))?;
        self.fairness.check_room_for([to].into_iter())?;
        if let Some(owner) = self.fairness.quotas.reservers().find(|owner| owner.is_within(from)) {
            return Err(Error::invalid(format_args!("agents reserve resources to role {owner}")));
        }
        let mut barred = None;
        self.for_each_holding(Some(from), |_, held| {
            let is_barred =
                |item: &&crate::Resource| !item.kind.is_usable_by(to) || item.is_shared();
            barred = barred.take().or_else(|| held.iter().find(is_barred).cloned());
        });
        if let Some(item) = barred {
            return Err(Error::invalid(format_args!(
                "it holds {item:?}, which cannot move with it"
            )));
        }
        let moved = |(role, quota): (Role, _)| (role.moved(from, to), quota);
        let (settings, mut quotas) =
            (BTreeMap::from_iter(self.quota_settings().into_iter().map(moved)), Quotas::default());
        for (role, quota) in &settings {
            quotas.check(role, quota)?;
            quotas.set(role, quota.clone(), |_| Vec::new());
        }
        Ok(settings)
    }

    fn quota_settings(&self) -> BTreeMap<Role, Quota> {
        self.fairness.quotas.iter().map(|(role, quota)| (role.clone(), quota.clone())).collect()
    }

    /// Works all figures of quota out afresh.
    fn recount_quotas(&mut self, lends: bool, settings: BTreeMap<Role, Quota>) {
        let mut quotas = self.fairness.quotas.with_nothing_held(lends, settings);
        if quotas.are_set() {
            let tree = &self.fairness.tree;
            let charge = |member: NodeId, held: &Resources| {
                quotas.charge(tree.role(member), held, Sign::Plus)
            };
            self.for_each_holding(None, charge);
            for (member, resources, note) in self.scene().notes() {
                quotas.note(tree.role(member), &resources, note, Sign::Plus);
            }
        }
        self.fairness.quotas = quotas;
        self.offers.note_quota_change();
    }
}
