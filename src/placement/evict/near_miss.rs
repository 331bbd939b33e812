//! The few agents on which a search that has failed came nearest. Further batches mostly have no better right, so
//! victims could gain them room only there. Often no agent comes near enough.
//!
//! This is for batches that are not owed and pass no booking. It rests on one name alone, so it holds whatever
//! else they need, whichever agents they admit and however long they run.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::claim::Claim;
use super::harm::needs_by_size;
use super::rivals::Rivals;
use super::rules::Judge;
use crate::cluster::{ChangeMark, Position};
use crate::id::NodeId;
use crate::placement::bookings::Scene;
use crate::resources::Name;

/// So many of the latest in a branch are compared with each further batch.
const COMPARED: usize = 16;

/// With more agents than this, a look at each would cost about what a search does. The fuzzer's clusters are small,
/// and must outgrow it too.
pub(super) const MOST_AGENTS: usize = if cfg!(fuzzing) { 3 } else { 64 };

/// Once more agents than this have gained room since a search, a new one says far more.
const MOST_GAINS: usize = if cfg!(fuzzing) { 3 } else { 24 };

/// An agent with possible victims. Its amounts are thousandths of one name.
#[derive(Clone, Copy)]
pub(super) struct Host {
    pub position: Position,
    /// The most that the victims could free.
    pub freed: u64,
    /// The most that a task could then have, however briefly.
    pub most: u64,
}

/// The agents on which victims could make room of `least` or more for a task.
#[derive(Clone, Default)]
pub(super) struct Hosts {
    pub agents: Vec<Host>,
    pub least: u64,
}

/// What one failed search shows of other batches.
#[derive(Clone)]
pub(super) struct NearMiss {
    claim: Claim,
    pub name: Name,
    /// Those that could give the most come first.
    pub hosts: Hosts,
    /// A batch that has no rival does not take room that is coming.
    pub has_rivals: bool,
}

impl NearMiss {
    /// What a search among some `rivals` shows that has failed on these `hosts`.
    pub fn of(rivals: &Rivals<'_>, mut hosts: Hosts) -> Option<Self> {
        let Judge { scene, key, .. } = rivals.judge;
        let (name, _) = *needs_by_size(scene, &key.demands[key.main_demand()].shape).first()?;
        if hosts.agents.len() > MOST_AGENTS {
            let (_, first_left_out, _) =
                hosts.agents.select_nth_unstable_by_key(MOST_AGENTS, |host| Reverse(host.most));
            hosts.least = hosts.least.max(first_left_out.most.checked_add(1)?);
            hosts.agents.truncate(MOST_AGENTS);
        }
        hosts.agents.sort_unstable_by_key(|host| Reverse(host.most));
        let (claim, has_rivals) = (rivals.claim()?, !rivals.is_empty());
        Some(Self { claim, name: name.clone(), hosts, has_rivals })
    }

    /// Follows some steps, in which members have `grown` and agents have `gained` room. Returns whether it still holds.
    fn follow(&mut self, grown: &[NodeId], gained: &[Position], scene: Scene<'_>) -> bool {
        let hosts = &mut self.hosts.agents;
        hosts.retain(|host| !gained.contains(&host.position));
        let unknown = |&position| Host { position, freed: u64::MAX, most: u64::MAX };
        hosts.splice(..0, gained.iter().map(unknown));
        hosts.partition_point(|host| host.freed == u64::MAX) <= MOST_GAINS
            && !grown.iter().any(|&member| self.claim.may_reach(member, scene.fairness))
    }
}

/// The latest near misses whose claims are made in one branch.
#[derive(Default)]
struct Latest {
    misses: Vec<NearMiss>,
    /// How many of the members that have grown they have followed, and which changes of the agents.
    grown: usize,
    read: ChangeMark,
}

impl Latest {
    fn catch_up(&mut self, grown: &[NodeId], scene: Scene<'_>) {
        let changes = &scene.cluster.changes;
        let grown = &grown[std::mem::replace(&mut self.grown, grown.len())..];
        let read = std::mem::replace(&mut self.read, changes.mark());
        if self.misses.is_empty() || (grown.is_empty() && read == self.read) {
            return;
        }
        let Some(gained) = changes.gains_since(read).filter(|_| grown.len() <= MOST_AGENTS) else {
            return self.misses.clear();
        };
        let mut gained = Vec::from_iter(gained);
        gained.sort_unstable();
        gained.dedup();
        self.misses
            .retain_mut(|miss| gained.len() <= MOST_GAINS && miss.follow(grown, &gained, scene));
    }
}

/// Those of one round. A step gives a claim new victims only on the side of a member that it lets grow, and more room
/// only on the agents that gain some. So a near miss outlasts most steps.
#[derive(Default)]
pub(super) struct NearMisses {
    by_branch: FxHashMap<NodeId, Latest>,
    /// The members that steps may have given more.
    grown: Vec<NodeId>,
}

impl NearMisses {
    pub fn is_empty(&self) -> bool {
        self.by_branch.is_empty()
    }

    pub fn follow_growth(&mut self, member: NodeId) {
        if !self.is_empty() {
            self.grown.push(member);
        }
    }

    pub fn note(&mut self, miss: &NearMiss, scene: Scene<'_>) {
        for branch in miss.claim.branches() {
            let latest = self.by_branch.entry(branch).or_default();
            latest.catch_up(&self.grown, scene);
            latest.misses.drain(..latest.misses.len().saturating_sub(COMPARED - 1));
            latest.misses.push(miss.clone());
        }
    }

    /// Those that speak for a `claim`.
    pub fn speaking_for(
        &mut self,
        claim: &Claim,
        scene: Scene<'_>,
    ) -> impl Iterator<Item = &NearMiss> {
        let lowest = claim.branches().next().and_then(|lowest| self.by_branch.get_mut(&lowest));
        let misses = lowest.map_or(&[][..], |latest| {
            latest.catch_up(&self.grown, scene);
            &latest.misses
        });
        misses.iter().filter(|miss| claim.is_no_better_than(&miss.claim))
    }
}
