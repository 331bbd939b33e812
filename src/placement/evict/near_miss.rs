//! The few agents on which a search that has failed came near. The member's further batches mostly have no better
//! right and need no less, so they could gain room only there. Often there is no such agent at all.
//!
//! This is for batches that are not owed and pass no booking. It rests on one name alone, so it holds whatever
//! else they need, whichever agents they admit and however long they run.

use smallvec::SmallVec;

use super::harm::needs_by_size;
use super::misses::FailedSearch;
use super::rivals::Rivals;
use super::rules::Judge;
use super::shares::Shares;
use super::victims::Search;
use super::{Rights, VictimCache};
use crate::cluster::Position;
use crate::fairness::Sign;
use crate::id::NodeId;
use crate::placement::bookings::{Budget, Moment, Precedence, Scene};
use crate::placement::model::{ClassKey, Entry};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name};

/// With more agents than this, a look at each would cost about what a search does.
const MOST_AGENTS: usize = 64;

/// All that decides whose tasks a batch may evict.
struct Claim {
    rights: Rights,
    /// With the batch, at each node on its path that has a sibling. There are none unless it may evict by share.
    shares: SmallVec<[Shares; 4]>,
}

impl Claim {
    /// Leave `by_share` out of the `rights` if the batch has no rival by share. Its shares and its exact grade then
    /// do not matter, so more misses speak for it.
    fn new(rights: Rights, member: NodeId, key: &ClassKey, scene: Scene<'_>) -> Self {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let needs = || key.totals.iter().map(|(name, need)| (name, *need));
        let sides = tree.path(member).filter(|&side| rights.by_share && !tree.is_only_child(side));
        let shares = sides.map(|side| Shares::of(&outlook, side, needs(), Sign::Plus));
        Self { rights, shares: shares.collect() }
    }

    fn is_no_better_than(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.rights, other.rights);
        // A lower grade may take by share what a higher one takes by priority, and so may take it with other victims.
        let by_share = || {
            theirs.by_share
                && ours.grade == theirs.grade
                && self.shares.iter().zip(&other.shares).all(|(ours, theirs)| ours.reach(theirs))
        };
        ours.grade <= theirs.grade
            && (theirs.by_priority || !ours.by_priority)
            && (!ours.by_share || by_share())
    }
}

/// What one failed search shows of its member's other batches. It holds until the next step.
pub(super) struct NearMiss {
    claim: Claim,
    need: (Name, Amount),
    /// Neither victims nor stopping tasks give a task so much on any other agent.
    agents: Vec<Position>,
}

impl NearMiss {
    /// What the `failures` of all searches for a batch show together. It has made none if it has no rival.
    pub fn of(
        judge: &Judge<'_>,
        failures: Vec<FailedSearch>,
        context: Context<'_>,
    ) -> Option<Self> {
        let Judge { scene, key, rights, member, .. } = *judge;
        let (name, need) = *needs_by_size(scene, &key.demands[key.main_demand()].shape).first()?;
        let lists = failures.into_iter().map(|failure| failure.near).collect::<Option<Vec<_>>>()?;
        let mut agents = lists.concat();
        // A batch that has no rival does not take room that is coming.
        if !lists.is_empty() {
            agents
                .extend(context.coming_for_a_moment((name, need), judge.window.precedence).iter());
        }
        agents.sort_unstable();
        agents.dedup();
        (agents.len() <= MOST_AGENTS).then(|| Self {
            claim: Claim::new(rights, member, key, scene),
            need: (name.clone(), need),
            agents,
        })
    }
}

/// The fewest agents outside of which some `misses` show that a batch gains no room, if they show that of any.
#[inline]
fn fewest_agents<'a>(
    misses: &'a [NearMiss],
    key: &ClassKey,
    claim: impl FnOnce() -> Claim,
) -> Option<&'a [Position]> {
    let [demand] = &key.demands[..] else { return None };
    let is_no_smaller = |miss: &&NearMiss| demand.shape.need(&miss.need.0) >= Some(miss.need.1);
    let mut misses = misses.iter().filter(is_no_smaller).peekable();
    let claim = misses.peek().map(|_| claim())?;
    let lists = misses.filter(|miss| claim.is_no_better_than(&miss.claim));
    lists.map(|miss| &miss.agents[..]).min_by_key(|agents| agents.len())
}

impl VictimCache {
    /// The only agents where victims could make room for a batch with these rivals `by_share`, if that is known.
    pub(super) fn near_agents(&self, by_share: &Rivals<'_>) -> Option<Vec<Position>> {
        let Judge { scene, key, rights, member, .. } = by_share.judge;
        let rights = Rights { by_share: !by_share.is_empty(), ..rights };
        let claim = || Claim::new(rights, member, key, scene);
        fewest_agents(self.misses.borrow().near_misses(member), key, claim).map(Vec::from)
    }

    /// Whether it is known that neither victims nor stopping tasks add any room for a queued request. It has no
    /// rival by share unless it `may_share`.
    #[inline]
    pub(super) fn adds_no_room(
        &self,
        (member, entry): (NodeId, Entry),
        may_share: bool,
        context: Context<'_>,
    ) -> bool {
        let (scene, misses) = (context.scene, self.misses.borrow());
        let key = scene.model.classes().key(entry.class);
        let claim = || {
            let rights = Rights::of(scene, scene.request(entry.request), key);
            Claim::new(
                Rights { by_share: rights.by_share && may_share, ..rights },
                member,
                key,
                scene,
            )
        };
        fewest_agents(misses.near_misses(member), key, claim).is_some_and(|near| {
            let job = context.job(entry.class, None, Budget::UNBOUNDED);
            let window = context.window(key, Moment::AfterVictims, Precedence::BEHIND_ALL);
            key.ways.is_empty()
                && !key.is_repair
                && !near.iter().any(|&at| context.may_be_cleared(at, (&job, 0), &window))
        })
    }
}

impl Search<'_> {
    /// Whether the batch has no room for even one task, where victims could make some only on the `near` agents.
    pub fn fails_as_before(&mut self, near: &[Position]) -> bool {
        self.tasks_with_room_now() == 0
            && self.agents_with_room_coming(0).next().is_none()
            && near
                .iter()
                .all(|&at| self.least_harm_on(at, 0).is_none() || self.clear(at, 0).is_none())
    }
}
