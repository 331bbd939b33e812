//! What `fairshard show` draws, and no other call tells.

use std::sync::Arc;
use std::time::Duration;

use super::Allocator;
use crate::api::Start;
use crate::time::Time;
use crate::{AgentId, FrameworkId, RequestStatus, Resources, Role};

/// The room that is kept for a request's next batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(hidden)]
pub struct BookedRoom {
    pub framework: FrameworkId,
    pub request: Arc<str>,
    pub role: Role,
    /// When the batch is expected to start and to end, where durations tell.
    pub starts_at: Option<Duration>,
    pub ends_at: Option<Duration>,
    /// What it keeps in all, and for each task. A booking of quota alone has no tasks.
    pub amounts: Resources,
    pub tasks: Vec<(AgentId, Resources)>,
}

impl Allocator {
    /// The bookings, in the order of their line.
    #[doc(hidden)]
    pub fn booked_room(&self) -> Vec<BookedRoom> {
        let (scene, now) = (self.scene(), self.cluster.now());
        let described = scene.bookings.iter().map(|booking| {
            let (request, tasks) = (scene.request(booking.request), booking.kept.tasks.iter());
            let starts_at = match booking.kept.start {
                Start::AfterVictims => Some(now),
                Start::At(time) => Some(time.max(now)),
                Start::Unknown { .. } => None,
            };
            BookedRoom {
                framework: request.framework,
                request: request.name.clone(),
                role: booking.role.clone(),
                starts_at: starts_at.map(Time::elapsed),
                ends_at: Some(booking.end(now))
                    .filter(|&end| end != Time::NEVER)
                    .map(Time::elapsed),
                amounts: booking.charge.clone(),
                tasks: tasks
                    .map(|t| (self.cluster.id_at(t.position), t.allotment.amounts()))
                    .collect(),
            }
        });
        described.collect()
    }

    /// The agents that take no task now: deactivated, in maintenance or not on the allow list.
    #[doc(hidden)]
    pub fn unusable_agents(&self) -> impl Iterator<Item = AgentId> {
        self.cluster.unusable()
    }

    /// The levels of the topology above the agents, widest first.
    #[doc(hidden)]
    pub fn levels(&self) -> Vec<String> {
        let mut levels = self.config.levels();
        levels.pop();
        levels
    }
}

impl RequestStatus {
    /// How much of a resource the tasks that are still wanted ask for.
    #[doc(hidden)]
    pub fn amount(&self, resource: &str) -> f64 {
        let of =
            |resources: &Resources, count| resources.quantity(resource).to_f64() * count as f64;
        match &self.request.parts[..] {
            [] => of(&self.request.resources, self.wanted),
            parts => parts.iter().map(|part| of(&part.resources, part.count)).sum(),
        }
    }
}
