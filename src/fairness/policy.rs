//! Following changes of policy: other settings, and roles that move.

use std::collections::{BTreeMap, BTreeSet};

use super::Fairness;
use crate::resources::{Name, Role};
use crate::time::Time;
use crate::{Config, FrameworkSpec};

impl Fairness {
    /// Takes on other settings. Quota is left to the caller, who knows what is held.
    pub fn configure(&mut self, config: &Config, now: Time) {
        self.excluded = config.fairness_exclude.iter().map(|name| Name::known(name)).collect();
        self.by_model = config.quota_by.keys().cloned().collect();
        self.name_dimensions();
        self.tree.configure(config);
        self.tree.set_half_life(config.usage_half_life, now);
    }

    /// Moves a role and all beneath it to a name that is not in use. None of them may hold a shared
    /// volume, and quota is left to the caller.
    pub fn move_role(&mut self, from: &Role, to: &Role, now: Time) {
        let members = self.tree.node_of(from).map(|node| self.tree.members_beneath(node));
        let owners = members.into_iter().flatten().map(|member| self.members[member].framework);
        for id in BTreeSet::from_iter(owners) {
            let framework = &mut self.frameworks[id];
            let members = std::mem::take(&mut framework.members).into_iter();
            framework.members = members.map(|(role, node)| (role.moved(from, to), node)).collect();
            follow_move(&mut framework.spec, from, to);
        }
        self.meters.follow_move(from, to, now);
        self.tree.move_role(from, to);
    }
}

fn follow_move(spec: &mut FrameworkSpec, from: &Role, to: &Role) {
    fn rename<T>(by_role: &mut BTreeMap<String, T>, moved: impl Fn(String) -> String) {
        *by_role =
            std::mem::take(by_role).into_iter().map(|(role, value)| (moved(role), value)).collect();
    }
    let moved =
        |name: String| name.parse().map_or(name, |role: Role| role.moved(from, to).to_string());
    let roles = spec.roles.take().unwrap_or_else(|| ["*".into()].into());
    spec.roles = Some(roles.into_iter().map(moved).collect());
    spec.suppressed_roles =
        std::mem::take(&mut spec.suppressed_roles).into_iter().map(moved).collect();
    rename(&mut spec.min_allocatable, moved);
    rename(&mut spec.constraints, moved);
}
