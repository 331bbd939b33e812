//! The members that might lose a task to one batch. They are found as far as a search needs them, and
//! without a look at any task.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::claim::{Claim, Side};
use super::fruitless::{Fruitless, need_of};
use super::rules::{Judge, Mode, Relation};
use super::standings::{Place, Standings};
use crate::Role;
use crate::id::NodeId;
use crate::placement::model::Grade;
use crate::resources::{Amount, Name};
use crate::time::Time;

/// A search that has found victims looks among no more rivals than this for less harmful ones.
pub(super) const COMPARED_RIVALS: usize = 16;

/// A search that has found no victims among so many goes on to all.
pub(super) const LISTED_RIVALS: usize = 64;

/// Most searches need only the first few.
const LENGTHS: [usize; 4] = [4, COMPARED_RIVALS, LISTED_RIVALS, usize::MAX];

pub(super) struct Rivals<'a> {
    /// No victim is supposed gone in this.
    pub judge: Judge<'a>,
    standings: &'a Standings,
    /// The batch's stance at each node on its path, from its member up.
    stances: SmallVec<[Relation; 4]>,
    /// Those that are listed last, for a task with this need.
    fruitless: Option<(&'a Fruitless, (&'a Name, Amount))>,
    /// A search has found nothing among so many of the first.
    pub tried_in_vain: Cell<usize>,
    known: RefCell<FxHashMap<NodeId, Option<Relation>>>,
    /// The sides that several rivals may share.
    departments: RefCell<FxHashMap<NodeId, Relation>>,
    /// The first rivals, up to each of the [`LENGTHS`].
    lists: [OnceCell<Vec<NodeId>>; LENGTHS.len()],
    /// What a walk through all the standings has found, once one has been made. Longer lists need no other.
    whole: OnceCell<List>,
}

/// The rivals so far, until there are as many as are `wanted`.
struct List {
    members: Vec<NodeId>,
    wanted: usize,
    /// The fruitless members that have been passed over.
    later: Vec<NodeId>,
}

impl<'a> Rivals<'a> {
    pub fn new(judge: Judge<'a>, standings: &'a Standings) -> Self {
        let mut stances = SmallVec::new();
        for side in judge.scene.fairness.tree.path(judge.member) {
            stances.push(judge.stance(side, || standings.ceiling_beside(judge.scene, side)));
        }
        let (known, departments, lists, whole) = Default::default();
        Self {
            judge,
            standings,
            stances,
            fruitless: None,
            tried_in_vain: Cell::new(0),
            known,
            departments,
            lists,
            whole,
        }
    }

    /// Puts off the rivals that are `fruitless`, unless the batch is owed, and so may take more of their tasks.
    pub fn putting_off(self, fruitless: &'a Fruitless) -> Self {
        Self {
            fruitless: need_of(&self.judge)
                .filter(|_| !self.is_owed())
                .map(|need| (fruitless, need)),
            ..self
        }
    }

    /// Follows a search that has found victims, if that `speaks_for_others`.
    pub fn note_fruitless(&self, speaks_for_others: impl FnOnce() -> bool) {
        if let Some((fruitless, _)) = self.fruitless
            && self.tried_in_vain.get() > 0
            && speaks_for_others()
        {
            fruitless.note(self.first(self.tried_in_vain.get()), &self.judge);
        }
    }

    /// How a member stands to the batch, if it is a rival.
    pub fn relation(&self, member: NodeId) -> Option<Relation> {
        let tree = &self.judge.scene.fairness.tree;
        if tree.parent(member) != tree.parent(self.judge.member)
            && !self.stances.iter().any(|stance| stance.is_owed || stance.own_shares.is_some())
        {
            return None;
        }
        let mut known = self.known.borrow_mut();
        if known.is_empty() {
            known.reserve(COMPARED_RIVALS);
        }
        *known.entry(member).or_insert_with(|| {
            let (own_side, side) = tree.rivals(self.judge.member, member);
            let stance = *self.stances.iter().find(|stance| stance.side == own_side)?;
            let toward = || self.judge.toward(stance, side);
            let is_shared = side != member && side != tree.parent(member);
            let relation = match is_shared {
                true => *self.departments.borrow_mut().entry(side).or_insert_with(toward),
                false => toward(),
            };
            self.judge.may_take_from(member, relation).then_some(relation)
        })
    }

    /// The relation of a member that is known to be a rival.
    pub fn of(&self, member: NodeId) -> Relation {
        self.relation(member).expect("the member is a rival")
    }

    /// Whether the batch may evict by share where it may not by a guarantee.
    pub fn are_any_by_share(&self) -> bool {
        self.stances
            .iter()
            .any(|stance| self.judge.compares_shares_at(stance.side) && !stance.is_owed)
    }

    /// What makes them rivals, if the batch is not owed. It is `None` if nothing could.
    pub fn claim(&self) -> Option<Claim> {
        let (Judge { scene, member, mode, .. }, grade) = (&self.judge, self.judge.rights.grade);
        let side =
            |own: &Relation| Some(Side::new(own.side, own.own_shares?, &scene.fairness.tree));
        match mode {
            Mode::Priority => {
                Some(Claim::Priority { branch: scene.fairness.tree.parent(*member), grade })
            }
            Mode::Share => Claim::by_share(grade, self.stances.iter().filter_map(side).collect()),
        }
    }

    /// Whether the batch may take from some of them for a guarantee.
    pub fn is_owed(&self) -> bool {
        self.stances.iter().any(|stance| stance.is_owed)
    }

    pub fn is_empty(&self) -> bool {
        self.first(1).is_empty()
    }

    /// So many rivals, in the order of the standings but with the fruitless last. Past [`LISTED_RIVALS`], that is all
    /// of them.
    pub fn first(&self, count: usize) -> &[NodeId] {
        let wanted = if count > LISTED_RIVALS { usize::MAX } else { count };
        let lists = || LENGTHS.into_iter().zip(&self.lists);
        let known = lists().find_map(|(length, list)| {
            list.get().filter(|list| length >= wanted || list.len() < length)
        });
        let list = known.unwrap_or_else(|| {
            let (length, list) = lists().find(|list| list.0 >= wanted).expect("the last has all");
            list.get_or_init(|| self.list(self.stances.len() - 1, length))
        });
        &list[..wanted.min(list.len())]
    }

    pub fn all(&self) -> &[NodeId] {
        self.first(usize::MAX)
    }

    /// So many of the rivals in and beneath a role on the batch's own path.
    pub fn beneath(&self, role: &Role, count: usize) -> Vec<NodeId> {
        let tree = &self.judge.scene.fairness.tree;
        let level =
            self.stances.iter().position(|own| Some(tree.parent(own.side)) == tree.node_of(role));
        level.map(|level| self.list(level, count)).unwrap_or_default()
    }

    /// Whether no unit of the compared rivals has a protection that ends sooner, or as soon and a lower grade.
    pub fn has_none_milder(&self, protected_until: Option<Time>, grade: Grade) -> bool {
        let candidates = self.judge.scene.model.tasks().candidates();
        let lists =
            || self.first(COMPARED_RIVALS).iter().flat_map(|rival| candidates[rival].lists());
        (protected_until.is_none() && Some(grade) <= self.standings.lowest_grade())
            || lists()
                .filter_map(|(_, lists)| lists.first()?.first())
                .all(|rank| (protected_until, grade) <= (rank.protected_until, rank.grade))
    }

    /// Whether a rival in the batch's own role may have a unit below this grade, however late it is listed.
    pub fn may_have_lower_priority(&self, grade: Grade) -> bool {
        let Judge { scene, member, mode, .. } = self.judge;
        mode == Mode::Priority
            && self
                .standings
                .lowest_grade_beside(scene, member)
                .is_some_and(|lowest| lowest < grade)
    }

    fn list(&self, level: usize, wanted: usize) -> Vec<NodeId> {
        let finish = |List { members, later, .. }: &List| {
            let later = later.iter().filter(|&&member| self.relation(member).is_some());
            members.iter().chain(later).copied().take(wanted).collect()
        };
        let whole = Some(&self.whole).filter(|_| level == self.stances.len() - 1);
        if let Some(known) = whole.and_then(OnceCell::get) {
            return finish(known);
        }
        let mut list = List { members: Vec::new(), wanted, later: Vec::new() };
        match (self.list_around(level, &mut list), whole) {
            (ControlFlow::Break(()), _) => list.members,
            (_, Some(whole)) => finish(whole.get_or_init(|| list)),
            (_, None) => finish(&list),
        }
    }

    /// Lists the rivals beneath the node at a `level` of the batch's path, and beneath its siblings.
    fn list_around(&self, level: usize, list: &mut List) -> ControlFlow<()> {
        let (Judge { scene, mode, outlook, .. }, own) = (&self.judge, self.stances[level]);
        let is_by_grade = level == 0 && *mode == Mode::Priority;
        let list_own = |list: &mut List| match level {
            0 => self.list_beneath(own.side, own, list),
            _ => self.list_around(level - 1, list),
        };
        let highest = self.standings.ceiling_beside(*scene, own.side);
        let shares = own.own_shares;
        let may_share = |ceiling| shares.is_some_and(|shares| shares.present <= ceiling);
        if !highest.is_some_and(|highest| is_by_grade || own.is_owed || may_share(highest)) {
            return list_own(list);
        }
        let mut own_place = Some(Place::of(*scene, outlook, own.side));
        for (place, sibling) in self.standings.children(scene.fairness.tree.parent(own.side)) {
            if !(is_by_grade || own.is_owed || may_share(place.highest_ceiling_from_here(*scene))) {
                break;
            }
            if own_place.take_if(|own| *own <= *place).is_some() {
                list_own(list)?;
            }
            let may_lose = is_by_grade
                || own.is_owed
                || shares.is_some_and(|own| own.are_within(sibling.ceiling, self.judge.lull));
            if may_lose && sibling.node != own.side {
                self.list_beneath(sibling.node, own, list)?;
            }
        }
        own_place.map_or(ControlFlow::Continue(()), |_| list_own(list))
    }

    fn list_beneath(&self, node: NodeId, stance: Relation, list: &mut List) -> ControlFlow<()> {
        if !self.judge.scene.fairness.tree.is_member(node) {
            let children = self.standings.children(node).map(|(_, child)| child);
            return children
                .filter(|child| stance.is_owed || !child.is_safe_from_shares)
                .try_for_each(|child| self.list_beneath(child.node, stance, list));
        }
        match self.fruitless.is_some_and(|(known, need)| known.has(node, need, &self.judge)) {
            true => list.later.push(node),
            false => list.members.extend(self.relation(node).map(|_| node)),
        }
        if list.members.len() < list.wanted {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
