//! The agents that have gained room, and what the bookings leave of that.
//!
//! After a wave of evictions thousands of agents have gained room that is all booked. That is found out once for
//! each agent, and not again for each family of classes.

use crate::cluster::{Position, saturate};
use crate::placement::bookings::{Moment, Precedence, Window};
use crate::placement::plan::Context;
use crate::resources::Name;
use crate::small_map::SmallMap;
use crate::time::Time;

/// No task can have more of `name` on the agent throughout a `window` that starts now, in thousandths.
#[inline]
pub fn left_on(position: Position, name: &Name, window: &Window<'_>, context: Context<'_>) -> u64 {
    let scene = context.scene;
    let free = scene.cluster.index().amounts(name).map_or(0, |all| all.amount(position));
    match context.caches.filter(|_| free > 0 && scene.bookings.agents().get(position)) {
        Some(caches) => {
            free.min(saturate(caches.outlines().of_name(name, position, window, scene).least))
        }
        None => free,
    }
}

pub struct Gains<'a> {
    agents: &'a [Position],
    /// For the names that have been asked about, those of the agents that have any left, with how much.
    by_name: SmallMap<Name, Option<Vec<(Position, u64)>>>,
}

impl<'a> Gains<'a> {
    pub fn new(agents: &'a [Position]) -> Self {
        Self { agents, by_name: SmallMap::default() }
    }

    /// Those that may have some of a name for a task that starts now, behind the whole line, each with how much.
    #[inline]
    pub fn of(&mut self, name: &Name, context: Context<'_>) -> &[(Position, u64)] {
        let list = || {
            let (end, precedence) =
                (Time(context.scene.now().0 + 1), Precedence::BEHIND_ALL.as_guest(true));
            let window = Window { start: Moment::Now, end, precedence };
            let left = self.agents.iter().map(|&at| (at, left_on(at, name, &window, context)));
            left.filter(|left| left.1 > 0).collect()
        };
        match context.scene.cluster.index().amounts(name) {
            Some(_) => self.by_name.entry(name).get_or_insert_with(list),
            None => &[],
        }
    }
}
