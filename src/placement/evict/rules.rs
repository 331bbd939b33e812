//! Who may evict whom.
//!
//! Two roles are compared where their paths part, and shares are those of the two branches there.
//!
//! | cause | the batch | the victim |
//! |---|---|---|
//! | guarantee | would be covered by a role on its side | is borrowed: no role on its side covers it |
//! | priority | has a higher grade | is in the same role |
//! | share | ends with no greater a share than the victim's side, and [less](super::shares) against a department or with history | is borrowed, or is another framework's in the same role under `drf` |
//! | booking | has a booking with no time | is a guest of that booking, and is borrowed or has no higher grade |

use std::cmp::Ordering::{Equal, Greater, Less};

use smallvec::SmallVec;

use super::cover::{KnownWork, LesserWork};
use super::harm::{Victim, Victims};
use super::shares::{Shares, bar};
use crate::api::{Start, Tier};
use crate::fairness::{Note, Outlook, Sign};
use crate::id::{NodeId, TaskId};
use crate::placement::bookings::{Booking, Precedence, Scene, Wait, Window};
use crate::placement::model::{ClassKey, Grade, RequestState, Standing, VictimRank};
use crate::placement::plan::{Context, Lull};
use crate::resources::{Amount, Name, Role};
use crate::time::Time;
use crate::{EvictionCause, Ordering};

/// One batch never mixes victims by priority with victims by share. Either goes with a guarantee.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Priority,
    Share,
}

/// A batch's grade, and the causes for which the settings let it evict now.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rights {
    pub grade: Grade,
    pub by_guarantee: bool,
    pub by_priority: bool,
    pub by_share: bool,
}

impl Rights {
    pub fn of(scene: Scene<'_>, request: &RequestState, key: &ClassKey) -> Self {
        let allows = |cause| key.evicts && scene.model.config().evicts_for(cause);
        let has_come =
            |time: Option<Time>| key.evicts && time.is_some_and(|time| time <= scene.now());
        Self {
            grade: request.progress().grade(),
            by_guarantee: has_come(scene.model.takes_back_at(request)),
            by_priority: allows(EvictionCause::Priority),
            by_share: has_come(scene.model.shares_at(request)),
        }
    }
}

/// Why a task may not be evicted for a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    NotPreemptible,
    MinRuntime,
    Spared,
    /// The brake is on, on its agent or on one of its gang's.
    Settling,
    Guarantee,
    /// The batch has no better right to the room, by priority or by share.
    Equal,
    /// The batch is owed, and has not waited for `guarantee_after`.
    GuaranteeAfter,
    /// The batch has the better right by share, and has not waited for `share_after`.
    ShareAfter,
    /// The batch has the better right, by a cause that is switched off.
    EvictFor,
}

/// How a rival member stands to the batch.
#[derive(Clone, Copy)]
pub(super) struct Relation {
    /// The rival's branch, where the two paths part.
    pub side: NodeId,
    pub is_same_role: bool,
    pub is_owed: bool,
    /// Those of the batch's own branch with the batch, if it may evict by share there.
    pub own_shares: Option<Shares>,
    /// The rival side's [`bar`].
    bar: f64,
}

/// Applies the rules for one batch, with the victims so far gone.
#[derive(Clone)]
pub(super) struct Judge<'a> {
    pub scene: Scene<'a>,
    pub lull: Option<&'a Lull>,
    pub member: NodeId,
    pub key: &'a ClassKey,
    pub rights: Rights,
    pub mode: Mode,
    pub window: Window<'a>,
    pub outlook: Outlook<'a>,
    /// The same without the batches that wait for durations to end, if there are any. Those may only take
    /// the place of their own role's tasks, so they are not counted against a victim.
    before_ends: Option<Outlook<'a>>,
    lesser_work: LesserWork<'a>,
    /// Victims that could not be named before this time are of no use.
    before: Time,
    /// Whether the round has started tasks whose protection ends with it. The next round judges those.
    has_newcomers: bool,
}

/// The roles on the path of `role` that `other` is not within.
pub(super) fn roles_apart<'r>(role: &'r Role, other: &'r Role) -> impl Iterator<Item = &'r Role> {
    role.lineage().take_while(|role| !other.is_within(role))
}

/// The note of an imminent booking, for a batch that it binds whatever their tiers.
fn binding_note(booking: &Booking) -> Note {
    let waits_for_ends = booking.kept.start != Start::AfterVictims;
    Note::Imminent { preemptible: booking.key.preemptible, yields_to_owed: false, waits_for_ends }
}

/// The `outlook` without the batches that wait for durations to end, if any binds.
fn before_ends<'a>(
    outlook: &Outlook<'a>,
    precedence: Precedence<'_>,
    scene: Scene<'_>,
) -> Option<Outlook<'a>> {
    let mut earlier = None;
    for booking in scene.bookings.waiting_for(Wait::Soon, Precedence::FIRST) {
        if matches!(booking.kept.start, Start::At(_)) && precedence.is_bound_by(booking) {
            let earlier = earlier.get_or_insert_with(|| outlook.clone());
            earlier.suppose_booking(
                booking.member,
                &booking.charge,
                binding_note(booking),
                Sign::Minus,
            );
        }
    }
    earlier
}

impl<'a> Judge<'a> {
    /// A judge for a batch that would run in `window`. Its shares and guarantees leave out the bookings that do
    /// not bind it. Its limits do so only once it [heeds quota](Self::heed_quota).
    pub fn new(
        Context { scene, caches, .. }: Context<'a>,
        request: &RequestState,
        key: &'a ClassKey,
        window: Window<'a>,
    ) -> Self {
        let (mut outlook, precedence, mut last) =
            (scene.fairness.outlook(), window.precedence, Tier::Other);
        if precedence.passes_last_tier() {
            last = Tier::Owed;
            outlook.pass_yielding_claims();
            let higher = scene.bookings.in_role(scene.role_of(request));
            for booking in higher.take_while(|booking| booking.grade > request.progress().grade()) {
                if matches!(booking.note, Note::Imminent { yields_to_owed: true, .. })
                    && precedence.is_bound_by(booking)
                {
                    outlook.suppose_booking(
                        booking.member,
                        &booking.charge,
                        binding_note(booking),
                        Sign::Plus,
                    );
                }
            }
        }
        for booking in precedence.unbound_among(&Wait::IMMINENT, last, scene) {
            outlook.suppose_booking(booking.member, &booking.charge, booking.note, Sign::Minus);
        }
        let before_ends = before_ends(&outlook, precedence, scene);
        Self {
            scene,
            lull: caches.map(|caches| &caches.lull),
            before_ends,
            member: request.progress().member,
            key,
            rights: Rights::of(scene, request, key),
            mode: Mode::Share,
            window,
            outlook,
            lesser_work: LesserWork::default(),
            before: Time::NEVER,
            has_newcomers: false,
        }
    }

    /// Leaves all bookings that the batch does not meet out of its limits. This costs a visit to each of those,
    /// and must come before any victim is supposed gone.
    pub fn heed_quota(&mut self) {
        let (scene, window) = (self.scene, self.window);
        self.outlook = scene.fairness.outlook();
        let later = scene.bookings.by_time().filter(|booking| {
            !booking.kept.is_imminent()
                && window.precedence.is_bound_by(booking)
                && !window.meets(booking, scene.now())
        });
        for booking in window.precedence.unbound(scene).chain(later) {
            self.outlook.suppose_booking(
                booking.member,
                &booking.charge,
                booking.note,
                Sign::Minus,
            );
        }
        self.outlook.share_suppositions();
    }

    pub fn naming_before(self, before: Time) -> Self {
        Self { before, ..self }
    }

    /// Shares the sums of lesser `work` with the other searches of the round.
    pub fn knowing(mut self, work: &'a KnownWork) -> Self {
        self.lesser_work.known = Some(work);
        self
    }

    pub fn sparing_newcomers(self, has_newcomers: bool) -> Self {
        Self { has_newcomers, ..self }
    }

    /// Whether a unit's protection ends soon enough, and not with the round.
    #[inline]
    pub fn is_in_time(&self, rank: impl FnOnce() -> VictimRank) -> bool {
        let now = self.scene.now();
        let is_awaited =
            |until: Time| until.max(now) < self.before && (until > now || !self.has_newcomers);
        (self.before == Time::NEVER && !self.has_newcomers)
            || rank().protected_until.is_none_or(is_awaited)
    }

    pub fn in_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    pub fn role(&self) -> &'a Role {
        self.scene.fairness.tree.role(self.member)
    }

    /// The outlook in which a victim's side is judged.
    pub fn of_victims(&self) -> &Outlook<'a> {
        self.before_ends.as_ref().unwrap_or(&self.outlook)
    }

    pub fn needs(&self) -> impl Iterator<Item = (&'a Name, Amount)> + use<'a> {
        self.key.totals.iter().map(|(name, need)| (name, *need))
    }

    /// Whether the batch could evict by share from the siblings of a node on its path, were they rich enough.
    pub fn compares_shares_at(&self, side: NodeId) -> bool {
        let tree = &self.scene.fairness.tree;
        self.rights.by_share
            && self.mode == Mode::Share
            && !tree.is_only_child(side)
            && (side != self.member || tree.ordering(side) == Ordering::Drf)
    }

    /// How the batch stands to the siblings of a node on its path. It takes from none of them by share if it ends above
    /// their highest `ceiling`, or they have none. This must be asked before any victim is supposed gone.
    pub fn stance(&self, side: NodeId, ceiling: impl FnOnce() -> Option<f64>) -> Relation {
        let (tree, is_same_role) = (&self.scene.fairness.tree, side == self.member);
        let below = tree.path(self.member).take_while(|&node| node != tree.parent(side));
        let mut roles = below.filter(|&node| tree.is_role(node)).map(|node| tree.role(node));
        let is_contested = !tree.is_only_child(side);
        let covers = |role| self.outlook.quota.covers(role, |name| self.key.total(name));
        Relation {
            side,
            is_same_role,
            is_owed: self.rights.by_guarantee && is_contested && roles.any(covers),
            own_shares: self.compares_shares_at(side).then(ceiling).flatten().and_then(|ceiling| {
                let is_within = |present| present <= ceiling;
                Shares::of_if(&self.outlook, side, self.needs(), Sign::Plus, is_within)
            }),
            bar: f64::INFINITY,
        }
    }

    /// Turns a [stance](Self::stance) into the relation to a sibling, or to the batch's own member. This too must be
    /// asked before any victim is supposed gone.
    pub fn toward(&self, stance: Relation, side: NodeId) -> Relation {
        let own_shares = stance.own_shares.filter(|_| side != stance.side);
        let bar = own_shares
            .map_or(stance.bar, |_| bar(side, self.of_victims(), &self.scene.fairness.tree));
        Relation { side, own_shares, bar, ..stance }
    }

    /// Whether the batch's side ends low enough beside the rival's, once that has `lost` so much.
    fn is_fair<'n>(
        &self,
        Relation { side, own_shares, bar, .. }: Relation,
        lost: impl Iterator<Item = (&'n Name, Amount)>,
    ) -> bool {
        own_shares.filter(|own| own.present <= bar).is_some_and(|own| {
            let (outlook, is_enough) = (self.of_victims(), |left| own.least_left() <= left);
            Shares::of_if(outlook, side, lost, Sign::Minus, is_enough).is_some_and(|left| {
                own.are_within(left.ceiling(bar), self.lull)
                    && (own.present < left.present || own.present < outlook.share(side))
            })
        })
    }

    /// The cause that grades and shares give against a unit that is not covered, and `holds` so much.
    /// If there is none, there is none against a unit of a higher grade or one that holds more.
    pub fn better_right<'n>(
        &self,
        relation: Relation,
        grade: Grade,
        holds: impl Iterator<Item = (&'n Name, Amount)>,
    ) -> Option<EvictionCause> {
        match if relation.is_same_role { grade.cmp(&self.rights.grade) } else { Equal } {
            Less => (self.mode == Mode::Priority && self.rights.by_priority)
                .then_some(EvictionCause::Priority),
            Equal if relation.is_owed => Some(EvictionCause::Guarantee),
            Equal => self.is_fair(relation, holds).then_some(EvictionCause::Share),
            Greater => None,
        }
    }

    /// The first cause that lets the batch evict `victim`.
    pub fn cause(&self, victim: &Victim, relation: Relation) -> Result<EvictionCause, Protection> {
        if self.covers(victim) || (!relation.is_owed && self.would_displace_a_guarantee(victim)) {
            return Err(Protection::Guarantee);
        }
        let cause = self.better_right(relation, victim.harm.grade, victim.amounts());
        let lost = |name: &Name| victim.held.amount(name) + victim.extras_held.amount(name);
        match cause.ok_or(Protection::Equal)? {
            EvictionCause::Share if !self.keeps_its_guarantees(victim.member, lost) => {
                Err(Protection::Guarantee)
            }
            _ if self.is_braked(victim) => Err(Protection::Settling),
            cause => Ok(cause),
        }
    }

    fn is_braked(&self, victim: &Victim) -> bool {
        let (scene, brakes) = (self.scene, self.scene.model.brakes());
        brakes.are_any_on(scene.now())
            && victim.tasks(scene).any(|id| brakes.is_on(scene.task(id).agent, scene.now()))
    }

    fn covers(&self, victim: &Victim) -> bool {
        self.is_covered(victim.member, victim.harm.grade, |name| victim.held.amount(name) > 0)
    }

    /// Whether a role on a rival's side covers its units of this grade that `hold` these names. A
    /// guarantee covers a role's important work first, so its lesser work is left out.
    pub fn is_covered(&self, rival: NodeId, grade: Grade, holds: impl Fn(&Name) -> bool) -> bool {
        let lesser = |name| {
            holds(name).then(|| self.lesser_work.of(self.scene, &self.window, rival, grade, name))
        };
        let (quotas, role) = (&self.scene.fairness.quotas, self.scene.fairness.tree.role(rival));
        // No guarantee is then in question, and lesser work is costly to add up.
        if !quotas.has_guarantees() || self.role().is_within(role) {
            return false;
        }
        let lesser = SmallVec::<[_; 4]>::from_iter(quotas.names().map(lesser));
        let left_out = |name: &Name| Some(-lesser[quotas.index_of(name)?]?);
        roles_apart(role, self.role()).any(|role| self.of_victims().quota.covers(role, left_out))
    }

    /// Whether a guest must give the batch's booking its room back. One that would stand ahead of the
    /// booking, were it asked for again, need not.
    pub fn may_evict_guest(&self, guest: &Victim) -> bool {
        let is_same_role = self.scene.fairness.tree.role(guest.member) == self.role();
        let is_higher = is_same_role && guest.harm.grade > self.rights.grade;
        !(is_higher || self.covers(guest) || self.is_braked(guest))
    }

    /// Whether each role on a rival's side stays at or over its guarantee of some name that it has `lost` some of, if
    /// it has such a guarantee.
    fn keeps_its_guarantees(&self, rival: NodeId, lost: impl Fn(&Name) -> Amount) -> bool {
        roles_apart(self.scene.fairness.tree.role(rival), self.role()).all(|role| {
            let mut held =
                self.of_victims().quota.guarantees(role).filter(|g| lost(g.name) > 0).peekable();
            held.peek().is_none() || held.any(|g| lost(g.name) <= g.surplus())
        })
    }

    /// Whether a role above both covers the victim, and could not cover the batch in its place: the
    /// batch holds no name that the role is guaranteed, or too much of one that the victim lacks.
    /// The batch could then be evicted from outside, and the victim would be owed that room again.
    fn would_displace_a_guarantee(&self, victim: &Victim) -> bool {
        let need = |name: &Name| self.key.total(name).unwrap_or(0);
        let held =
            |name: &Name| (victim.held.amount(name) > 0).then(|| -victim.extras_held.amount(name));
        let role = self.scene.fairness.tree.role(victim.member);
        role.lineage().filter(|above| self.role().is_within(above)).any(|above| {
            let mut asked =
                self.outlook.quota.guarantees(above).filter(|g| need(g.name) > 0).peekable();
            self.outlook.quota.covers(above, held)
                && (asked.peek().is_none()
                    || asked
                        .any(|g| held(g.name).is_none() && g.consumed + need(g.name) > g.amount))
        })
    }

    /// A victim that had lost its protection only through another, which has since been spared. None
    /// of the `victims` may be supposed gone.
    pub fn protected_again<'v>(&mut self, victims: &'v Victims) -> Option<&'v Victim> {
        let unowed = victims
            .iter()
            .filter(|(_, cause)| matches!(cause, EvictionCause::Priority | EvictionCause::Share));
        let doubtful =
            unowed.map(|(victim, _)| victim).filter(|v| self.would_displace_a_guarantee(v));
        let doubtful: Vec<_> = doubtful.collect();
        doubtful.first()?;
        victims.iter().for_each(|(victim, _)| self.suppose(victim, Sign::Minus));
        let found = doubtful.into_iter().find(|victim| {
            self.suppose(victim, Sign::Plus);
            let is_protected = self.would_displace_a_guarantee(victim);
            self.suppose(victim, Sign::Minus);
            is_protected
        });
        victims.iter().for_each(|(victim, _)| self.suppose(victim, Sign::Plus));
        found
    }

    /// Supposes that a victim has stopped, or with `Plus` that it runs again.
    pub fn suppose(&mut self, victim: &Victim, sign: Sign) {
        let of_extras = Grade { is_essential: false, ..victim.harm.grade };
        for (grade, held) in [(victim.harm.grade, &victim.held), (of_extras, &victim.extras_held)] {
            if !held.is_empty() {
                for outlook in self.before_ends.iter_mut().chain([&mut self.outlook]) {
                    outlook.suppose_task(victim.member, held, sign);
                }
                self.lesser_work.suppose(self.scene, victim.member, grade, held, sign);
            }
        }
    }

    fn refusal(&self, victim: &Victim) -> Option<Protection> {
        let (own_side, side) = self.scene.fairness.tree.rivals(self.member, victim.member);
        let judges = [Mode::Priority, Mode::Share].map(|mode| self.in_mode(mode));
        let [by_priority, by_share] = judges.map(|judge| {
            judge
                .cause(victim, judge.toward(judge.stance(own_side, || Some(f64::INFINITY)), side))
                .err()
        });
        by_priority.zip(by_share).map(|(one, other)| one.min(other))
    }

    /// What keeps the batch from evicting a task, were it the only victim.
    pub fn protection(&self, id: TaskId) -> Option<Protection> {
        let scene = self.scene;
        let victim = match scene.task(id).standing {
            Standing::Leaving => return None,
            Standing::Firm => return Some(Protection::NotPreemptible),
            Standing::Preemptible => Victim::with(scene, id, |_| false),
        };
        let would_go_with = |rights| Self { rights, ..self.clone() }.refusal(&victim).is_none();
        let may_share = scene.model.config().evicts_for(EvictionCause::Share);
        let all = Rights { by_guarantee: true, by_priority: true, by_share: true, ..self.rights };
        match self.refusal(&victim) {
            None if scene.model.tasks().spared_until(id) > scene.now() => Some(Protection::Spared),
            None => victim.harm.protected_until.map(|_| Protection::MinRuntime),
            refusal if self.rights == all => refusal,
            _ if would_go_with(Rights {
                by_guarantee: scene.model.config().takes_back_guarantees(),
                ..self.rights
            }) =>
            {
                Some(Protection::GuaranteeAfter)
            }
            _ if would_go_with(Rights { by_share: may_share, ..self.rights }) => {
                Some(Protection::ShareAfter)
            }
            _ if would_go_with(all) => Some(Protection::EvictFor),
            refusal => refusal,
        }
    }
}
