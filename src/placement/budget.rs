//! What quota lets a request's next batch take.

use smallvec::SmallVec;

use super::State;
use super::classes::ClassKey;
use crate::cluster::Allotment;
use crate::fairness::{Grant, Note, plain_amount};
use crate::id::NodeId;
use crate::resources::{Amount, Name, Role};

/// The bounds on one metered name that the batch asks for.
#[derive(Clone)]
pub(super) struct Cap {
    pub name: Name,
    pub index: usize,
    pub need: Amount,
    /// What the limits on its path leave. This and the next two may be negative.
    pub limit: Option<Amount>,
    /// What those limits leave once the idle guarantees beneath them are held back.
    pub limit_less_owed: Option<Amount>,
    /// What the cluster has beyond the idle guarantees of others, if there are any.
    pub unpromised: Option<Amount>,
    /// How much of the idle guarantees on its own path the batch may use.
    pub due: Amount,
    /// How much is held back for others.
    pub promised: Amount,
}

impl Cap {
    pub fn is_over_limit(&self, amount: Amount) -> bool {
        amount > 0 && [self.limit, self.limit_less_owed].into_iter().flatten().any(|l| amount > l)
    }

    /// By how much `amount` reaches into what is held back for others.
    pub fn held_back(&self, amount: Amount) -> Amount {
        let beyond_due = self.unpromised.filter(|_| amount > self.due);
        beyond_due.map_or(0, |unpromised| (amount - self.due - unpromised).max(0))
    }

    pub fn allows(&self, amount: Amount) -> bool {
        !self.is_over_limit(amount) && self.held_back(amount) == 0
    }
}

/// Bounds on the plain resources of a batch. What is reserved counts as consumed already.
#[derive(Clone, Default)]
pub(super) struct Budget {
    pub caps: Vec<Cap>,
    /// What a task takes of plain resources depends on its agent, so each agent must be checked.
    pub depends_on_agent: bool,
    /// The batch may use reservations, and so take less than it needs of plain resources.
    pub has_reservations: bool,
}

/// How much of each cap's name a plan has taken so far.
pub(super) type Spent = SmallVec<[Amount; 3]>;

impl Budget {
    /// Whether the batch is out of the question, wherever it would go.
    #[inline]
    pub fn forbids(&self) -> bool {
        !self.has_reservations && self.caps.iter().any(|cap| !cap.allows(cap.need))
    }

    /// Whether one more task may take `allotment`.
    pub fn allows(&self, spent: &Spent, allotment: &Allotment) -> bool {
        let charged = allotment.charged();
        self.caps.iter().enumerate().all(|(at, cap)| {
            let amount = plain_amount(&charged, &cap.name);
            amount == 0 || cap.allows(spent.get(at).unwrap_or(&0) + amount)
        })
    }

    pub fn spend(&self, spent: &mut Spent, allotment: &Allotment) {
        spent.resize(self.caps.len(), 0);
        for (spent, cap) in spent.iter_mut().zip(&self.caps) {
            *spent += plain_amount(&allotment.charged(), &cap.name);
        }
    }
}

/// By metered name, what must be added to the plain total less its firm use, to get what firm tasks
/// could have on usable agents.
#[derive(Default)]
pub(super) struct Corrections(Vec<Amount>);

impl State<'_> {
    /// This visits the agents that are overcommitted or unusable.
    pub(super) fn corrections(self) -> Corrections {
        let State { placer, cluster, fairness } = self;
        let mut amounts = fairness.quotas.excess(cluster);
        for (index, name) in fairness.quotas.names().enumerate() {
            for id in cluster.unusable().take_while(|_| fairness.quotas.firmly_owed(index) > 0) {
                let position = cluster[id].position;
                amounts[index] -= plain_amount(&cluster.free(position), name);
                let tasks = placer.tasks.on(position).iter().filter(|_| placer.config.preemption);
                for task in tasks.map(|task| &placer.tasks[task]) {
                    let (role, held) = (fairness.tree.role(task.member), task.allotment.charged());
                    let lent = |note: Note| fairness.quotas.lent(role, &held, note, index);
                    amounts[index] -= task.standing.note().map_or(0, lent);
                }
            }
        }
        Corrections(amounts)
    }

    #[inline(always)]
    pub(super) fn budget(
        self,
        member: NodeId,
        key: &ClassKey,
        corrections: &Corrections,
    ) -> Budget {
        match self.fairness.quotas.are_set() {
            true => {
                self.budget_under_quota(self.fairness.tree.role(member), key, corrections, |role| {
                    self.would_cover(role, key)
                })
            }
            false => Budget::default(),
        }
    }

    /// `covers` says whether a role on the path would cover the batch.
    pub(super) fn budget_under_quota(
        self,
        role: &Role,
        key: &ClassKey,
        corrections: &Corrections,
        covers: impl Fn(&Role) -> bool,
    ) -> Budget {
        let quotas = &self.fairness.quotas;
        // A preemptible batch is lent nothing that a covering guarantee would then protect.
        let covering: SmallVec<[_; 4]> =
            role.lineage().filter(|role| key.preemptible && covers(role)).collect();
        let path = quotas.path(role);
        let cap = |mut cap: Cap| {
            cap.limit = path.allowance(cap.index, Grant::AnyTask).room;
            let owed = quotas.firmly_owed(cap.index);
            let is_firm =
                || !key.preemptible || covering.iter().any(|r| !quotas.is_guaranteed(r, cap.index));
            if owed > 0 && is_firm() {
                let firm = path.allowance(cap.index, Grant::FirmTask);
                let spare = quotas.not_firmly_held(cap.index) + corrections.0[cap.index];
                (cap.limit_less_owed, cap.due, cap.promised) =
                    (firm.room, firm.due, owed - firm.due);
                cap.unpromised = (cap.promised > 0).then_some(spare - owed);
            }
            cap
        };
        self.budget_with(key, cap)
    }

    /// The budget of a batch that has a claim, and so has passed all checks but today's limits.
    pub(super) fn claimed_budget(self, member: NodeId, key: &ClassKey) -> Budget {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        let limit = |index| quotas.allowance(role, index, Grant::ClaimedTask).room;
        self.budget_with(key, |cap| Cap { limit: limit(cap.index), ..cap })
    }

    /// `bound` sets the bounds of each cap.
    fn budget_with(self, key: &ClassKey, bound: impl Fn(Cap) -> Cap) -> Budget {
        let unbounded = |(name, need): &(Name, Amount)| {
            let (name, index) = (name.clone(), self.fairness.quotas.index_of(name)?);
            let (limit, limit_less_owed, unpromised, due, promised) = Default::default();
            Some(Cap {
                name,
                index,
                need: *need,
                limit,
                limit_less_owed,
                unpromised,
                due,
                promised,
            })
        };
        let caps: Vec<_> = key.totals.iter().filter_map(unbounded).map(bound).collect();
        let has_reservations = key.reserved_to.is_some();
        let varies = has_reservations || key.demands.iter().any(|d| d.shape.is_open_ended());
        Budget { depends_on_agent: varies && !caps.is_empty(), caps, has_reservations }
    }

    /// Whether `role` would be within its guarantee of each guaranteed name that the batch asks for,
    /// of which there is one at least.
    pub(super) fn would_cover(self, role: &Role, key: &ClassKey) -> bool {
        let need = |name: &Name| key.totals.iter().find(|need| need.0 == *name).map(|need| need.1);
        self.fairness.outlook().covers(role, need)
    }

    /// Whether the batch takes part in the pass for guarantees. With preemption, one that would
    /// only start to be evicted does not.
    pub(super) fn goes_first(self, member: NodeId, key: &ClassKey) -> bool {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        let mut asked = key.totals.iter().filter_map(|(name, _)| quotas.index_of(name));
        asked.any(|index| quotas.may_be_due(role, index))
            && (!self.placer.config.preemption || role.lineage().any(|r| self.would_cover(r, key)))
    }

    /// Whether some guarantee on a member's path has room that it may use.
    pub(super) fn is_owed_anything(self, member: NodeId) -> bool {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        (0..quotas.names().count()).any(|index| quotas.may_be_due(role, index))
    }

    /// Whether the limits on a member's path leave too little for any request in its queue.
    pub(super) fn is_at_limit(self, member: NodeId) -> bool {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        let is_short = |(name, least): &(Name, Amount)| {
            let room = |index| quotas.allowance(role, index, Grant::AnyTask).room;
            quotas.index_of(name).and_then(room).is_some_and(|room| room < *least)
        };
        self.placer.queues[member].least.iter().any(is_short) && !quotas.has_reservations(role)
    }
}
