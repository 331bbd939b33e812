//! What quota lets a batch take at one moment.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::cluster::{Agent, Allotment, Cluster};
use crate::fairness::{Allowance, Grant, QuotaOutlook, Quotas, Stops, plain_amount};
use crate::placement::model::{Assignment, ClassKey};
use crate::resources::{Amount, Name, Role};

/// The bounds on one metered name that the batch asks for. Either may be negative.
#[derive(Clone)]
pub struct Cap {
    pub name: Name,
    pub index: usize,
    /// The least and the most that the batch takes. They differ for a model that it may get or not.
    pub need: Amount,
    pub most: Amount,
    /// At most so much of that can come from reservations, which count as consumed already.
    pub reserved: Amount,
    /// What the limits on its path leave.
    pub limit: Option<Amount>,
    /// What the idle guarantees of others leave, in the cluster and under those limits.
    pub unpromised: Option<Amount>,
    /// How far those guarantees exceed what is untaken, which must come free before any more is left.
    pub overdrawn: Amount,
}

impl Cap {
    #[inline]
    pub fn allows(&self, amount: Amount) -> bool {
        amount <= 0
            || [self.limit, self.unpromised].into_iter().flatten().all(|most| amount <= most)
    }
}

fn least(a: Option<Amount>, b: Option<Amount>) -> Option<Amount> {
    a.into_iter().chain(b).min()
}

/// Whether a batch would be firm in the metered name at `index`. A preemptible one is lent nothing that a
/// guarantee of other names would then protect.
fn is_firm(
    quotas: &Quotas,
    outlook: &QuotaOutlook<'_>,
    role: &Role,
    key: &ClassKey,
    index: usize,
) -> bool {
    !(key.preemptible && quotas.lends) || outlook.protects(role, index, |name| key.total(name))
}

/// Whether a preemptible batch could come to be [firm](is_firm) in the metered name at `index`, were less to run.
fn may_become_firm(quotas: &Quotas, role: &Role, key: &ClassKey, index: usize) -> bool {
    quotas.could_protect(role, index, || metered(quotas, key))
}

/// The indexes of the metered names that a batch asks for.
fn metered(quotas: &Quotas, key: &ClassKey) -> impl Iterator<Item = usize> {
    key.totals.iter().chain(key.open_totals()).filter_map(|(name, _)| quotas.index_of(name))
}

/// What a firm batch may take, where so much is `owed` in all and the cluster has so much to `spare` beyond that.
fn left_by_guarantees(firm: Allowance, owed: Amount, spare: Amount) -> Option<Amount> {
    least(firm.room, (owed > firm.due).then(|| firm.due + spare.max(0)))
}

/// Bounds on the plain resources of a batch. What is reserved counts as consumed already.
#[derive(Clone, Default)]
pub struct Budget {
    pub caps: Vec<Cap>,
    /// What a task takes of plain resources depends on its agent, so each agent must be checked.
    pub depends_on_agent: bool,
    /// The batch may use reservations, and so take less than it needs of plain resources.
    pub has_reservations: bool,
}

/// How much of each cap's name a plan has taken so far.
pub type Spent = SmallVec<[Amount; 3]>;

impl Budget {
    pub const UNBOUNDED: &Self =
        &Self { caps: Vec::new(), depends_on_agent: false, has_reservations: false };

    /// The budget of a batch of `role`, where quota stands as in `outlook`. `grant` says which limits.
    pub fn new(
        quotas: &Quotas,
        outlook: &QuotaOutlook<'_>,
        corrections: &[Amount],
        role: &Role,
        key: &ClassKey,
        grant: Grant,
    ) -> Self {
        let (path, mut caps) = (outlook.path(role), Vec::with_capacity(key.totals.len()));
        let mut add_cap = |(name, most): &(Name, Amount)| {
            let Some(index) = quotas.index_of(name) else { return };
            let (owed, mut unpromised, mut overdrawn) = (outlook.firmly_owed(index), None, 0);
            if owed > 0 && is_firm(quotas, outlook, role, key, index) {
                let firm = path.allowance(index, Grant::FirmTask(Stops::Done));
                let spare = outlook.untaken(index) + corrections[index] - owed;
                unpromised = left_by_guarantees(firm, owed, spare);
                overdrawn = if owed > firm.due { (-spare).max(0) } else { 0 };
            } else if key.preemptible && quotas.is_promised(index) {
                unpromised = room_when_idle(quotas, role, key, index, 0);
            }
            let limit = path.allowance(index, grant).room;
            caps.push(Cap {
                name: name.clone(),
                index,
                need: key.total(name).unwrap_or(0),
                most: *most,
                reserved: key.reserved_to.as_ref().map_or(0, |_| quotas.reserved_for(role, name)),
                limit,
                unpromised,
                overdrawn,
            });
        };
        key.totals.iter().for_each(&mut add_cap);
        key.open_totals().for_each(&mut add_cap);
        let has_reservations = key.reserved_to.is_some();
        let varies = has_reservations || key.demands.iter().any(|d| d.shape.is_open_ended());
        let is_choosy = caps.iter().any(|cap| cap.need < cap.most && !cap.allows(cap.most));
        Self { depends_on_agent: is_choosy || (varies && !caps.is_empty()), caps, has_reservations }
    }

    /// A stopping task may yet be spared. So a batch that starts now must also leave what would then be owed.
    pub(super) fn allow_for_sparing(
        &mut self,
        quotas: &Quotas,
        outlook: &QuotaOutlook<'_>,
        corrections: &[Amount],
        role: &Role,
        key: &ClassKey,
    ) {
        for cap in self.caps.iter_mut().filter(|cap| is_firm(quotas, outlook, role, key, cap.index))
        {
            let (index, owed) = (cap.index, quotas.owed_if_spared(cap.index));
            let firm = quotas.allowance(role, index, Grant::FirmTask(Stops::Spared));
            let spare = quotas.untaken_if_spared(index) + corrections[index] - owed;
            cap.unpromised = least(cap.unpromised, left_by_guarantees(firm, owed, spare));
            self.depends_on_agent |= cap.need < cap.most && !cap.allows(cap.most);
        }
    }

    /// Under the limits of some `roles`, leaves room for all claims beside the tasks that are stopping.
    pub(super) fn count_on_no_victim(
        &mut self,
        outlook: &QuotaOutlook<'_>,
        role: &Role,
        roles: &FxHashSet<Role>,
    ) {
        for cap in &mut self.caps {
            let limits = outlook.path(role).limits(cap.index, Grant::BesideClaims);
            let rooms = limits.filter(|limit| roles.contains(limit.role)).map(|limit| limit.room);
            cap.limit = rooms.chain(cap.limit).min();
            self.depends_on_agent |= cap.need < cap.most && !cap.allows(cap.most);
        }
    }

    /// Whether the guarantees of others would allow a batch that borrows even if it came to be firm.
    pub(super) fn allows_if_firm(
        &self,
        quotas: &Quotas,
        outlook: &QuotaOutlook<'_>,
        corrections: &[Amount],
        role: &Role,
        key: &ClassKey,
    ) -> bool {
        let allows = |&Cap { index, most, .. }: &Cap| {
            let firm = outlook.path(role).allowance(index, Grant::FirmTask(Stops::Done));
            let owed = outlook.firmly_owed(index);
            let spare = outlook.untaken(index) + corrections[index] - owed;
            left_by_guarantees(firm, owed, spare).is_none_or(|left| most <= left)
        };
        !(key.preemptible && quotas.lends)
            || self
                .caps
                .iter()
                .filter(|cap| may_become_firm(quotas, role, key, cap.index))
                .all(allows)
    }

    /// Keeps only what `other`, which is for the same batch, allows too.
    pub(super) fn narrow_to(&mut self, other: &Self) {
        self.depends_on_agent |= other.depends_on_agent;
        for (ours, theirs) in self.caps.iter_mut().zip(&other.caps) {
            ours.limit = least(ours.limit, theirs.limit);
            ours.unpromised = least(ours.unpromised, theirs.unpromised);
        }
    }

    /// Whether the batch is out of the question, wherever it would go.
    #[inline]
    pub fn forbids(&self) -> bool {
        self.caps.iter().any(|cap| !cap.allows(cap.need - cap.reserved))
    }

    /// The indexes of the metered names of which the guarantees of others leave less than the batch needs.
    pub fn held_back(&self) -> impl Iterator<Item = usize> {
        let short = self
            .caps
            .iter()
            .filter(|cap| cap.unpromised.is_some_and(|most| cap.need > most.max(0)));
        short.map(|cap| cap.index)
    }

    /// Whether a limit leaves less than the batch needs.
    pub fn is_over_limit(&self) -> bool {
        self.caps.iter().any(|cap| cap.limit.is_some_and(|limit| cap.need > limit))
    }

    /// Whether one more task may take `allotment` on an agent.
    pub fn allows(&self, spent: &Spent, allotment: &Allotment, agent: &Agent) -> bool {
        let charged = agent.models.count_in(allotment.held());
        self.caps.iter().enumerate().all(|(at, cap)| {
            let amount = plain_amount(&charged, &cap.name);
            amount == 0 || cap.allows(spent.get(at).unwrap_or(&0) + amount)
        })
    }

    pub fn spend(&self, spent: &mut Spent, allotment: &Allotment, agent: &Agent) {
        let charged = agent.models.count_in(allotment.held());
        spent.resize(self.caps.len(), 0);
        for (spent, cap) in spent.iter_mut().zip(&self.caps) {
            *spent += plain_amount(&charged, &cap.name);
        }
    }

    pub fn allows_plan(&self, plan: &[Assignment], cluster: &Cluster) -> bool {
        if self.forbids() || !self.depends_on_agent {
            return !self.forbids();
        }
        let mut spent = Spent::new();
        plan.iter()
            .for_each(|task| self.spend(&mut spent, &task.allotment, cluster.at(task.position)));
        self.caps.iter().zip(spent).all(|(cap, amount)| cap.allows(amount))
    }
}

/// Whose tasks and bookings can change a batch's budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concern {
    Nobody,
    /// It may borrow all that others are guaranteed, and has a limit on it.
    OwnBranch,
    Everybody,
}

impl Concern {
    pub fn of(quotas: &Quotas, role: &Role, key: &ClassKey) -> Self {
        let may_be_held_back = |index| {
            quotas.is_promised(index)
                && (!(key.preemptible && quotas.lends) || may_become_firm(quotas, role, key, index))
        };
        if metered(quotas, key).any(may_be_held_back) {
            return Self::Everybody;
        }
        let is_limited = |index| quotas.allowance(role, index, Grant::FirstInLine).room.is_some();
        if metered(quotas, key).any(is_limited) { Self::OwnBranch } else { Self::Nobody }
    }
}

/// The most that the guarantees of others would leave to the batch of the metered name at `index` if
/// nothing else ran, and `lost` of the total were out of use. It is `None` if they set no bound.
pub fn room_when_idle(
    quotas: &Quotas,
    role: &Role,
    key: &ClassKey,
    index: usize,
    lost: Amount,
) -> Option<Amount> {
    let outlook = quotas.outlook();
    let would_be_protected = |above: &Role| {
        let guarantees = outlook.guarantees(above);
        let mut within = guarantees.filter_map(|g| Some(key.total(g.name)? <= g.amount)).peekable();
        !quotas.is_guaranteed(above, index) && within.peek().is_some() && within.all(|is| is)
    };
    let is_firm = !(key.preemptible && quotas.lends) || role.lineage().any(would_be_protected);
    is_firm.then(|| quotas.firm_room_when_idle(role, index, lost))?
}
