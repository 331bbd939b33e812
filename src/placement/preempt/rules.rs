//! Who may evict whom.
//!
//! Two roles are compared where their paths part, and shares are those of the two branches there.
//!
//! | cause | the batch | the victim |
//! |---|---|---|
//! | guarantee | would be covered by a role on its side | is borrowed: no role on its side covers it |
//! | priority | has a higher priority | is in the same role |
//! | share | ends with no greater a share than the victim's side | is borrowed, or is another framework's in the same role under `drf` |

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::evictable::Candidates;
use crate::fairness::{Outlook, Sign};
use crate::id::{GangId, NodeId, TaskId};
use crate::placement::State;
use crate::placement::classes::ClassKey;
use crate::placement::tasks::Standing;
use crate::resources::{Amount, Name, Resources, Role};
use crate::time::Time;
use crate::{EvictionCause, Ordering};

/// One claim never mixes victims by priority with victims by share. Either goes with a guarantee.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    Priority,
    Share,
}

/// What is evicted as one: a task, or a whole gang.
#[derive(Clone)]
pub(super) struct Victim {
    pub member: NodeId,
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
pub(in crate::placement) enum Protection {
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

/// Applies the rules for one batch, with the victims so far gone.
pub(super) struct Judge<'a> {
    pub state: State<'a>,
    pub member: NodeId,
    pub key: &'a ClassKey,
    pub priority: i32,
    pub mode: Mode,
    pub outlook: Outlook<'a>,
}

/// The roles on the path of `role` that `other` is not within.
pub(super) fn roles_apart<'r>(role: &'r Role, other: &'r Role) -> impl Iterator<Item = &'r Role> {
    role.lineage().take_while(|role| !other.is_within(role))
}

/// Whether `role` covers every one of the tasks.
pub(super) fn covers_all(outlook: &Outlook<'_>, role: &Role, tasks: &Candidates) -> bool {
    outlook.guarantees(role).all(|g| g.consumed <= g.amount || tasks.largest(g.name) == 0)
        && outlook.guarantees(role).any(|g| tasks.smallest().any(|(name, _)| name == g.name))
}

impl Victim {
    /// The task alone.
    pub fn single(state: State<'_>, id: TaskId) -> Self {
        let task = &state.placer.tasks[id];
        Self {
            member: task.member,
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

    /// What must go if an evictable task goes, apart from what `is_gone`. It is `None` if that is
    /// a gang with a task that cannot be evicted yet.
    pub fn with(state: State<'_>, id: TaskId, is_gone: impl Fn(TaskId) -> bool) -> Option<Self> {
        let (tasks, mut victim) = (&state.placer.tasks, Self::single(state, id));
        let Some(gang_id) = tasks[id].gang().filter(|_| !tasks[id].is_extra) else {
            return Some(victim);
        };
        let gang = &state.placer.gangs[gang_id];
        (victim.gang, victim.extra_of, victim.held) = (Some(gang_id), None, gang.held.clone());
        (victim.tasks, victim.essential) = (gang.core.len(), gang.core.len());
        for &extra in gang.extras.iter().filter(|&&extra| !is_gone(extra)) {
            victim.extras_held.add(&tasks[extra].allotment.amounts());
            victim.tasks += 1;
        }
        (gang.evictable == gang.len()).then_some(victim)
    }

    fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.held.iter().chain(&self.extras_held).map(|item| (&item.kind.name, item.amount()))
    }
}

impl<'a> Judge<'a> {
    pub fn new(
        state: State<'a>,
        (member, key, priority): (NodeId, &'a ClassKey, i32),
        mode: Mode,
    ) -> Self {
        Self { state, member, key, priority, mode, outlook: state.fairness.outlook() }
    }

    pub fn role(&self) -> &'a Role {
        self.state.fairness.tree.role(self.member)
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
        let tree = &self.state.fairness.tree;
        let (own_side, side) = tree.rivals(self.member, rival);
        let is_same_role = self.role() == tree.role(rival);
        let has_shares =
            !is_same_role || (rival != self.member && tree.ordering(rival) == Ordering::Drf);
        let mut apart = roles_apart(self.role(), tree.role(rival));
        Relation {
            side,
            is_same_role,
            is_owed: apart.any(|role| self.state.would_cover(role, self.key)),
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
        let Some(tasks) = self.state.placer.evictable.by_member.get(&rival) else { return false };
        let lowest = tasks.ranks.first().map_or(i32::MAX, |rank| rank.priority);
        if relation.is_same_role {
            return match self.mode {
                Mode::Priority => lowest < self.priority,
                Mode::Share => lowest <= self.priority && self.is_fair(relation, tasks.smallest()),
            };
        }
        let mut apart = roles_apart(self.state.fairness.tree.role(rival), self.role());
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
        let role = self.state.fairness.tree.role(victim.member);
        // A gang is covered if its minimum is.
        let held =
            |name: &Name| (victim.held.amount(name) > 0).then(|| -victim.extras_held.amount(name));
        if roles_apart(role, self.role()).any(|role| self.outlook.covers(role, held)) {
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

    /// Whether `role` stays at or over its guarantee of some name that the victim holds, if it has one.
    fn keeps_a_guarantee(&self, role: &Role, victim: &Victim) -> bool {
        let lost = |name| victim.held.amount(name) + victim.extras_held.amount(name);
        let mut held = self.outlook.guarantees(role).filter(|g| lost(g.name) > 0).peekable();
        held.peek().is_none() || held.any(|g| g.consumed - lost(g.name) >= g.amount)
    }

    /// Whether a role above both covers the victim, and could not cover the batch in its place: the
    /// batch holds no name that the role is guaranteed, or too much of one that the victim lacks.
    /// The batch could then be evicted from outside, and the victim would be owed that room again.
    fn would_displace_a_guarantee(&self, victim: &Victim) -> bool {
        let need = |name: &Name| self.key.totals.iter().find(|n| n.0 == *name).map_or(0, |n| n.1);
        let held =
            |name: &Name| (victim.held.amount(name) > 0).then(|| -victim.extras_held.amount(name));
        let role = self.state.fairness.tree.role(victim.member);
        role.lineage().filter(|above| self.role().is_within(above)).any(|above| {
            let mut asked = self.outlook.guarantees(above).filter(|g| need(g.name) > 0).peekable();
            self.outlook.covers(above, held)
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
        self.outlook.suppose(victim.member, &victim.held, sign);
        if !victim.extras_held.is_empty() {
            self.outlook.suppose(victim.member, &victim.extras_held, sign);
        }
    }
}

impl State<'_> {
    /// What keeps the batch from evicting a task, were it the only victim.
    pub(in crate::placement) fn protection(
        self,
        (member, key, priority): (NodeId, &ClassKey, i32),
        id: TaskId,
    ) -> Option<Protection> {
        let task = &self.placer.tasks[id];
        let victim = match task.standing {
            Standing::Leaving => return None,
            Standing::Firm => return Some(Protection::NotPreemptible),
            Standing::Young => None,
            Standing::Evictable => Victim::with(self, id, |_| false),
        };
        let Some(victim) = victim else { return Some(Protection::MinRuntime) };
        let causes = [Mode::Priority, Mode::Share].map(|mode| {
            let judge = Judge::new(self, (member, key, priority), mode);
            judge.cause(&victim, judge.relation(task.member)).err()
        });
        causes[0].and(causes[1])
    }
}
