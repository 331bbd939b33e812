//! The synchronous API. Each call is checked, recorded, and handed on to the owner of its state.
//!
//! No rule lives here. What a call spans, such as removing an agent with its offers and its tasks,
//! is put in order here, because `offers` and `placement` know nothing of each other.

mod agents;
mod answers;
mod forecast;
mod frameworks;
mod inspect;
mod operating;
mod overview;
mod policy;
mod recording;
mod requests;
mod rounds;
mod settings;
mod tasks;
mod warnings;

use std::fmt;
use std::time::Duration;

pub use self::overview::BookedRoom;
pub(crate) use self::recording::Change;
use self::recording::Recorder;
#[cfg(feature = "log")]
pub(crate) use self::requests::check_reach;
use crate::api::Event;
use crate::cluster::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::fairness::Fairness;
use crate::id::{FrameworkId, NodeId};
use crate::offers::Offers;
use crate::placement::{Placer, Scene, Writer};
use crate::time::Time;
use crate::{Config, Role};

/// Decides who gets which resources in a cluster.
///
/// It reads no clock and does no I/O: you [`advance`](Self::advance) its time, and run a round of
/// [offers](Self::allocate) or of [placements](Self::place) when you choose. The same calls give the
/// same results and the same ids, on any number of shards and any platform.
///
/// A clone is an allocator of its own with the same ids, to ask "what if?" of. It does not record.
///
/// # Errors
///
/// A call that fails has changed nothing. Any call that takes an id fails with
/// [`ErrorKind::NotFound`] if the id is stale, and any that takes a role fails with
/// [`ErrorKind::Invalid`] if it is not a valid [`Role`].
#[derive(Clone)]
pub struct Allocator {
    config: Config,
    pub(crate) cluster: Cluster,
    pub(crate) fairness: Fairness,
    pub(crate) offers: Offers,
    pub(crate) placer: Placer,
    pub(crate) rounds: u64,
    pub(crate) recorder: Recorder,
}

impl Allocator {
    /// An allocator with no agents and no frameworks, at time zero. It [warns](Self::warnings) of
    /// settings that do nothing.
    pub fn new(config: Config) -> Self {
        let this = Self {
            cluster: Cluster::new(&config),
            fairness: Fairness::new(&config),
            offers: Offers::new(&config),
            placer: Placer::new(&config),
            rounds: 0,
            recorder: Recorder::default(),
            config,
        };
        warnings::trace(this.config_warnings());
        this
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The time on its clock.
    pub fn now(&self) -> Duration {
        self.cluster.now().elapsed()
    }

    /// Moves the clock on, rounding to a microsecond, and takes back the offers that
    /// [time out](Config::offer_timeout). Fails if the clock would pass 285 years.
    pub fn advance(&mut self, by: Duration) -> Result<()> {
        let now = self.cluster.now().after(by);
        if now > Time::END {
            let message = "the clock cannot pass 285 years; is this in seconds?";
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        self.write(|_| Event::Advance { seconds: by });
        self.fairness.advance(self.cluster.now(), now);
        let is_changed = self.cluster.advance_to(now)
            | self.offers.rescind_overdue(&mut self.cluster, &mut self.fairness)
            | self.writer().follow_clock(now);
        self.recorder.revision += u64::from(is_changed);
        self.remove_idle_members();
        Ok(())
    }

    #[inline]
    pub(crate) fn writer(&mut self) -> Writer<'_> {
        self.placer.writer(&mut self.cluster, &mut self.fairness)
    }

    pub(crate) fn scene(&self) -> Scene<'_> {
        self.placer.scene(&self.cluster, &self.fairness)
    }

    /// The framework's member in `role`, which is made if there is none.
    pub(crate) fn join(&mut self, id: FrameworkId, role: &Role) -> NodeId {
        self.fairness.frameworks[id].members.get(role).copied().unwrap_or_else(|| {
            let member = self.fairness.add_member(id, role);
            self.offers.add_member(member, &mut self.cluster, &mut self.fairness);
            self.writer().add_member(member);
            member
        })
    }

    /// Removes a member that neither subscribes nor holds anything.
    pub(crate) fn remove_if_idle(&mut self, member: NodeId) {
        let is_leaving =
            self.fairness.is_member(member) && !self.fairness.members[member].is_subscribed;
        if is_leaving
            && self.offers.is_idle(member)
            && self.placer.model().tasks().count_of(member) == 0
        {
            self.offers.remove_member(member, &mut self.cluster);
            self.fairness.remove_member(member);
        }
    }

    /// Follows every call in which offers or holdings may have come back.
    #[inline]
    fn remove_idle_members(&mut self) {
        while let Some(member) = self.offers.pop_maybe_idle() {
            self.remove_if_idle(member);
        }
    }
}

fn parse_role(role: impl AsRef<str>) -> Result<Role> {
    Ok(role.as_ref().parse()?)
}

impl Default for Allocator {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator")
            .field("now", &self.now())
            .field("agents", &self.agent_count())
            .field("frameworks", &self.fairness.frameworks.len())
            .finish_non_exhaustive()
    }
}
