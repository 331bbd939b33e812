//! Following changes of policy: other settings, and roles that move.

use std::time::Duration;

use super::Writer;
use crate::api::Ground;
use crate::id::AgentId;
use crate::placement::bookings::Booking;
use crate::placement::model::policy::{self, Respecified};
use crate::{Config, Role};

impl Writer<'_> {
    pub fn set_min_runtime(&mut self, role: Role, time: Option<Duration>) {
        policy::set_min_runtime(&mut self.state.model, role, time, self.world.fairness);
    }

    /// Charges the tasks on an agent for the models that it has now. The bookings must be lifted.
    pub fn follow_models_on(&mut self, id: AgentId) {
        self.state.model.follow_models_on(self.world.cluster[id].position, &mut self.world);
    }

    /// Follows a change of a quota or a setting.
    pub fn follow_policy(&mut self) {
        self.state.model.follow_policy();
    }

    /// Takes all bookings out, while what they are listed and counted by changes.
    pub fn lift_bookings(&mut self) -> Lifted {
        let ids = Vec::from_iter(self.state.bookings.iter().map(|booking| booking.id));
        Lifted(ids.into_iter().map(|id| self.state.bookings.remove(id, &mut self.world)).collect())
    }

    /// Enters again the bookings that the settings still allow. The next round checks each.
    pub fn put_back(&mut self, Lifted(bookings): Lifted) {
        for Booking { id, request, rank, kept, guests, key, .. } in bookings {
            let model = &self.state.model;
            let is_allowed = match kept.ground {
                Ground::Eviction => model.config().preemption,
                _ => model.bookable_at(&model.requests()[request]).is_some(),
            };
            if is_allowed {
                let booking = Booking::new(id, request, rank, kept, &key.models, self.scene());
                self.state.bookings.insert(Booking { guests, ..booking }, &mut self.world);
            }
        }
    }

    /// Takes on other settings, which the layers below have already. The bookings must be lifted.
    pub fn configure(&mut self, config: &Config, specs: Respecified) {
        policy::configure(&mut self.state.model, config, specs, &mut self.world);
    }

    /// Follows the move of a role to another name. The bookings must be lifted.
    pub fn follow_move(&mut self, from: &Role, to: &Role) {
        policy::follow_move(&mut self.state.model, from, to, &mut self.world);
    }
}

#[must_use = "bookings that are not put back are lost"]
pub struct Lifted(Vec<Booking>);
