//! Who may evict whom.
//!
//! Two roles are compared where their paths part, and shares are those of the two branches there.
//!
//! | cause | the batch | the victim |
//! |---|---|---|
//! | guarantee | would be covered by a role on its side | is borrowed: no role on its side covers it |
//! | priority | has a higher priority | is in the same role |
//! | share | ends with no greater a share than the victim's side | is borrowed, or is another framework's in the same role under `drf` |
//! | booking | has a booking with no time | is a guest of that booking, and is borrowed or has no higher priority |

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::clearing::Harm;
use crate::fairness::{Outlook, Sign};
use crate::id::{GangId, NodeId, TaskId};
use crate::placement::bookings::{Scene, Window};
use crate::placement::model::Candidates;
use crate::placement::model::ClassKey;
use crate::placement::model::RequestState;
use crate::placement::model::Standing;
use crate::resources::{Amount, Name, Resources, Role};
use crate::time::Time;
use crate::{EvictionCause, Ordering};

/// One batch never mixes victims by priority with victims by share. Either goes with a guarantee.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    Priority,
    Share,
}

/// What is evicted as one: a task, or a whole gang.
#[derive(Clone)]
pub(super) struct Victim {
    pub member: NodeId,
    /// When the last of its tasks will have run for `min_runtime`, if one has not.
    pub protected_until: Option<Time>,
    pub priority: i32,
    /// The gang, if all of it goes.
    pub gang: Option<GangId>,
    /// The gang that this task is an extra of.
    pub extra_of: Option<GangId>,
    /// Its tasks on the agent that is being cleared.
    pub here: SmallVec<[TaskId; 1]>,
    /// How many tasks it has in all, and how many of those are not extras.
    pub tasks: usize,
    pub essential: usize,
    pub age: Reverse<(Time, TaskId)>,
    /// What it holds, apart from the extras of a whole gang, and what those hold.
    pub held: Resources,
    pub extras_held: Resources,
}

/// Why a task may not be evicted for a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    NotPreemptible,
    MinRuntime,
    Guarantee,
    /// The batch has no better right to the room, by priority or by share.
    Equal,
}

/// How a rival member stands to the batch.
#[derive(Clone, Copy)]
pub(super) struct Relation {
    /// The rival's branch, where the two paths part.
    side: NodeId,
    is_same_role: bool,
    is_owed: bool,
    /// The share of the batch's own branch with the batch, if shares are compared at all.
    own_share: Option<f64>,
}

/// The members that might lose a task to the batch.
pub(super) type Rivals = FxHashMap<NodeId, Relation>;

/// Applies the rules for one batch, with the victims so far gone.
#[derive(Clone)]
pub(super) struct Judge<'a> {
    pub scene: Scene<'a>,
    pub member: NodeId,
    pub key: &'a ClassKey,
    pub priority: i32,
    pub mode: Mode,
    pub window: Window<'a>,
    pub outlook: Outlook<'a>,
}

/// The roles on the path of `role` that `other` is not within.
pub(super) fn roles_apart<'r>(role: &'r Role, other: &'r Role) -> impl Iterator<Item = &'r Role> {
    role.lineage().take_while(|role| !other.is_within(role))
}

/// Whether `role` covers every one of the tasks.
pub(super) fn covers_all(outlook: &Outlook<'_>, role: &Role, tasks: &Candidates) -> bool {
    outlook.quota.guarantees(role).all(|g| g.consumed <= g.amount || tasks.largest(g.name) == 0)
        && outlook.quota.guarantees(role).any(|g| tasks.smallest().any(|(name, _)| name == g.name))
}

impl Victim {
    /// The task alone.
    fn single(scene: Scene<'_>, id: TaskId) -> Self {
        let task = scene.task(id);
        Self {
            member: task.member,
            protected_until: scene.model.tasks().victim_rank(id).protected_until,
            priority: task.priority,
            gang: None,
            extra_of: task.gang(),
            here: smallvec![id],
            tasks: 1,
            essential: usize::from(!task.is_extra),
            age: Reverse((task.started, id)),
            held: task.allotment.charged().into_owned(),
            extras_held: Resources::default(),
        }
    }

    /// What must go if a preemptible task goes, apart from what `is_gone`.
    pub fn with(scene: Scene<'_>, id: TaskId, is_gone: impl Fn(TaskId) -> bool) -> Self {
        let (tasks, mut victim) = (scene.model.tasks(), Self::single(scene, id));
        let Some(gang_id) = tasks[id].gang().filter(|_| !tasks[id].is_extra) else {
            return victim;
        };
        let gang = scene.model.tasks().gang(gang_id);
        (victim.gang, victim.extra_of, victim.held) = (Some(gang_id), None, gang.held.clone());
        (victim.tasks, victim.essential) = (gang.core.len(), gang.core.len());
        for &extra in gang.extras.iter().filter(|&&extra| !is_gone(extra)) {
            victim.extras_held.add(&tasks[extra].allotment.amounts());
            victim.tasks += 1;
        }
        if gang.young > 0 {
            victim.protected_until =
                gang.tasks().filter_map(|id| tasks.victim_rank(id).protected_until).max();
        }
        victim
    }

    /// The harm that evicting it alone does.
    pub fn harm(&self) -> Harm {
        let Self { protected_until, priority, essential, tasks, age, .. } = *self;
        Harm { protected_until, priority, essential, tasks, age }
    }

    fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.held.iter().chain(&self.extras_held).map(|item| (&item.kind.name, item.amount()))
    }
}

impl<'a> Judge<'a> {
    /// A judge for a batch that would run in `window`. It leaves out the bookings that do not bind it.
    pub fn new(
        scene: Scene<'a>,
        request: &RequestState,
        key: &'a ClassKey,
        window: Window<'a>,
    ) -> Self {
        let (waiting, mut outlook) = (request.progress(), scene.fairness.outlook());
        let later = scene.bookings.by_time().filter(|booking| {
            window.precedence.is_bound_by(booking) && !window.meets(booking, scene.now())
        });
        for booking in window.precedence.unbound(scene).chain(later) {
            outlook.suppose_unbooked(booking.member, &booking.charge, booking.note);
        }
        Self {
            scene,
            member: waiting.member,
            key,
            priority: waiting.priority(),
            mode: Mode::Share,
            window,
            outlook,
        }
    }

    pub fn in_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    pub fn role(&self) -> &'a Role {
        self.scene.fairness.tree.role(self.member)
    }

    /// The share of a branch on the batch's own path, once it has the batch.
    pub fn share_with_batch(&self, side: NodeId) -> f64 {
        self.outlook.share(
            side,
            self.key.totals.iter().map(|(name, need)| (name, *need)),
            Sign::Plus,
        )
    }

    /// This must be asked before any victim is supposed gone.
    pub fn relation(&self, rival: NodeId) -> Relation {
        let tree = &self.scene.fairness.tree;
        let (own_side, side) = tree.rivals(self.member, rival);
        let is_same_role = self.role() == tree.role(rival);
        let has_shares =
            !is_same_role || (rival != self.member && tree.ordering(rival) == Ordering::Drf);
        let mut apart = roles_apart(self.role(), tree.role(rival));
        Relation {
            side,
            is_same_role,
            is_owed: apart.any(|role| self.outlook.quota.covers(role, |name| self.key.total(name))),
            own_share: has_shares.then(|| self.share_with_batch(own_side)),
        }
    }

    fn is_fair<'n>(
        &self,
        relation: Relation,
        lost: impl Iterator<Item = (&'n Name, Amount)>,
    ) -> bool {
        relation.own_share.filter(|_| self.mode == Mode::Share).is_some_and(|own| {
            own <= self.outlook.share(relation.side, lost, Sign::Minus)
                && own < self.outlook.share(relation.side, std::iter::empty(), Sign::Minus)
        })
    }

    /// Whether any task of `rival` might be a victim. It errs toward yes.
    pub fn may_take_from(&self, rival: NodeId, relation: Relation) -> bool {
        let Some(tasks) = self.scene.model.tasks().candidates().get(&rival) else { return false };
        let lowest = tasks.lowest_priority();
        if relation.is_same_role {
            return match self.mode {
                Mode::Priority => lowest < self.priority,
                Mode::Share => lowest <= self.priority && self.is_fair(relation, tasks.smallest()),
            };
        }
        let mut apart = roles_apart(self.scene.fairness.tree.role(rival), self.role());
        (relation.is_owed || self.is_fair(relation, tasks.smallest()))
            && !apart.any(|role| covers_all(&self.outlook, role, tasks))
    }

    /// The first cause that lets the batch evict `victim`.
    pub fn cause(&self, victim: &Victim, relation: Relation) -> Result<EvictionCause, Protection> {
        let unless = |is_allowed: bool, cause| is_allowed.then_some(cause).ok_or(Protection::Equal);
        if !relation.is_owed && self.would_displace_a_guarantee(victim) {
            return Err(Protection::Guarantee);
        }
        if relation.is_same_role && victim.priority != self.priority {
            return unless(
                victim.priority < self.priority && self.mode == Mode::Priority,
                EvictionCause::Priority,
            );
        }
        let role = self.scene.fairness.tree.role(victim.member);
        if self.is_covered(victim) {
            return Err(Protection::Guarantee);
        }
        if relation.is_owed {
            return Ok(EvictionCause::Guarantee);
        }
        unless(self.is_fair(relation, victim.amounts()), EvictionCause::Share)?;
        let mut apart = roles_apart(role, self.role());
        match apart.all(|above| self.keeps_a_guarantee(above, victim)) {
            true => Ok(EvictionCause::Share),
            false => Err(Protection::Guarantee),
        }
    }

    /// Whether a role on the victim's side covers it. A gang is covered if its minimum is.
    fn is_covered(&self, victim: &Victim) -> bool {
        let held =
            |name: &Name| (victim.held.amount(name) > 0).then(|| -victim.extras_held.amount(name));
        let role = self.scene.fairness.tree.role(victim.member);
        roles_apart(role, self.role()).any(|role| self.outlook.quota.covers(role, held))
    }

    /// Whether a guest must give the batch's booking its room back. One that would stand ahead of the
    /// booking, were it asked for again, need not.
    pub fn may_evict_guest(&self, guest: &Victim) -> bool {
        let is_same_role = self.scene.fairness.tree.role(guest.member) == self.role();
        !(self.is_covered(guest) || (is_same_role && guest.priority > self.priority))
    }

    /// Whether `role` stays at or over its guarantee of some name that the victim holds, if it has one.
    fn keeps_a_guarantee(&self, role: &Role, victim: &Victim) -> bool {
        let lost = |name| victim.held.amount(name) + victim.extras_held.amount(name);
        let mut held = self.outlook.quota.guarantees(role).filter(|g| lost(g.name) > 0).peekable();
        held.peek().is_none() || held.any(|g| g.consumed - lost(g.name) >= g.amount)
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
    pub fn protected_again<'v>(
        &mut self,
        victims: &'v [(Victim, EvictionCause)],
    ) -> Option<&'v Victim> {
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

    pub fn suppose(&mut self, victim: &Victim, sign: Sign) {
        self.outlook.suppose_task(victim.member, &victim.held, sign);
        if !victim.extras_held.is_empty() {
            self.outlook.suppose_task(victim.member, &victim.extras_held, sign);
        }
    }

    /// What keeps the batch from evicting a task, were it the only victim.
    pub fn protection(&self, id: TaskId) -> Option<Protection> {
        let task = self.scene.task(id);
        match task.standing {
            Standing::Leaving => None,
            Standing::Firm => Some(Protection::NotPreemptible),
            Standing::Young | Standing::Evictable => {
                let victim = Victim::with(self.scene, id, |_| false);
                let [by_priority, by_share] = [Mode::Priority, Mode::Share].map(|mode| {
                    self.in_mode(mode).cause(&victim, self.relation(task.member)).err()
                });
                by_priority.and(by_share).or(victim.protected_until.map(|_| Protection::MinRuntime))
            }
        }
    }
}
