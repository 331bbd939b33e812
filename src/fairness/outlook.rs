//! Quota and shares as they would be if some tasks had ended, or some bookings were not there.
//!
//! An outlook only borrows the real figures. A planner supposes changes in it, and drops it
//! afterwards. It counts victims as gone, and the batches that wait for them as started.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::allowance::Path;
use super::notes::Shift;
use super::quota::{Line, Quotas};
use super::{Fairness, Load, Note, Sign};
use crate::id::NodeId;
use crate::resources::{Amount, Name, Resources, Role};

/// The paths of a few victims have about so many nodes.
const SUPPOSED_NODES: usize = 14;

impl Fairness {
    #[inline]
    pub fn outlook(&self) -> Outlook<'_> {
        Outlook { fairness: self, usage: FxHashMap::default(), quota: self.quotas.outlook() }
    }
}

impl Quotas {
    #[inline]
    pub fn outlook(&self) -> QuotaOutlook<'_> {
        let (base, lines, totals, elsewhere, claims) = Default::default();
        QuotaOutlook { quotas: self, base, lines, totals, elsewhere, claims }
    }

    /// The outlook in which a batch is found to be owed.
    #[inline]
    pub fn outlook_of_owed(&self) -> QuotaOutlook<'_> {
        QuotaOutlook { claims: Claims::NotAwaiting, ..self.outlook() }
    }

    /// An outlook that goes on from what another has supposed. No figure may have changed since.
    pub fn outlook_from(&self, base: &Arc<Suppositions>) -> QuotaOutlook<'_> {
        QuotaOutlook { base: Some(base.clone()), totals: base.totals.clone(), ..self.outlook() }
    }
}

/// What an outlook has supposed, for others to share.
#[derive(Clone)]
pub(crate) struct Suppositions {
    lines: FxHashMap<Role, Vec<Line>>,
    totals: Vec<Totals>,
}

#[derive(Clone)]
pub(crate) struct QuotaOutlook<'a> {
    quotas: &'a Quotas,
    base: Option<Arc<Suppositions>>,
    /// Copies of the lines of the roles that a supposition has reached.
    lines: FxHashMap<&'a Role, Vec<Line>>,
    /// The supposed changes in the whole cluster, by metered name.
    totals: Vec<Totals>,
    /// Those in other [branches](Quotas::branch_of), whose lines it does not follow.
    elsewhere: Vec<Totals>,
    claims: Claims,
}

/// The claims that an outlook counts in guarantees and shares. Its limits count all.
#[derive(Clone, Copy, Default, PartialEq)]
enum Claims {
    #[default]
    All,
    /// Not those that yield to the owed and wait for durations to end.
    NotAwaiting,
    /// None that yields to the owed.
    NotYielding,
}

impl Claims {
    #[inline]
    fn in_line(self, line: &Line) -> Amount {
        match self {
            Self::All => line.claimed,
            Self::NotAwaiting => line.claimed - line.awaiting,
            Self::NotYielding => line.claimed - line.yielding,
        }
    }
}

/// A change in the whole cluster's figures for one name.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Totals {
    pub taken: Amount,
    pub firmly_owed: Amount,
}

impl Totals {
    #[inline]
    pub fn count(&mut self, other: &Self, sign: Sign) {
        self.taken += other.taken * sign as Amount;
        self.firmly_owed += other.firmly_owed * sign as Amount;
    }
}

/// One role's guarantee of one name, and what the role will consume of it.
#[derive(Clone, Copy)]
pub(crate) struct Guarantee<'a> {
    pub name: &'a Name,
    pub amount: Amount,
    pub consumed: Amount,
}

impl Guarantee<'_> {
    /// What the role could lose and still consume all of it. That is negative if it has room.
    #[inline]
    pub fn surplus(&self) -> Amount {
        self.consumed - self.amount
    }
}

impl<'a> QuotaOutlook<'a> {
    #[inline]
    fn lines(&self, role: &Role) -> &[Line] {
        let supposed = self.lines.get(role).or_else(|| self.base.as_ref()?.lines.get(role));
        supposed.map_or_else(|| self.quotas.lines(role), Vec::as_slice)
    }

    pub fn into_suppositions(self) -> Arc<Suppositions> {
        let mut lines = self.base.map(|base| Arc::unwrap_or_clone(base).lines).unwrap_or_default();
        lines.extend(self.lines.into_iter().map(|(role, lines)| (role.clone(), lines)));
        Arc::new(Suppositions { lines, totals: self.totals })
    }

    #[inline(always)]
    pub fn path<'r>(&'r self, role: &'r Role) -> Path<'r> {
        let mut path = Path(SmallVec::new());
        for role in role.lineage() {
            path.0.push((role, self.lines(role)));
        }
        path
    }

    fn shift(&mut self, role: &'a Role, index: usize, shift: Shift) {
        let mut more_owed = 0;
        for role in role.lineage() {
            let line = match self.lines.get_mut(role) {
                Some(lines) => &mut lines[index],
                None => match self.lines(role).to_vec() {
                    lines if lines.is_empty() => continue,
                    lines => &mut self.lines.entry(role).or_insert(lines)[index],
                },
            };
            let owed = line.firmly_owed();
            line.children_firmly_owed += more_owed;
            shift.apply_to(line);
            more_owed = line.firmly_owed() - owed;
        }
        self.totals.resize(self.quotas.names.len(), Totals::default());
        self.totals[index].taken += shift.consumed + shift.firm_change + shift.kept;
        self.totals[index].firmly_owed += more_owed;
    }

    /// Supposes that so many more `tasks` of `role` run, or fewer, which have each `held` so much.
    pub fn suppose_tasks(
        &mut self,
        role: &'a Role,
        held: &Resources,
        preemptible: bool,
        tasks: Amount,
    ) {
        for resource in held {
            let Some(index) = self.quotas.meters(resource) else { continue };
            let amount = resource.amount() * tasks;
            let is_lent = preemptible && !self.quotas.is_firm_though_preemptible(role, held, index);
            self.shift(role, index, Shift::of_task(amount, if is_lent { amount } else { 0 }));
        }
    }

    /// Supposes that a note is added, or taken away.
    pub fn suppose_note(&mut self, role: &'a Role, resources: &Resources, note: Note, sign: Sign) {
        for resource in resources {
            let Some(index) = self.quotas.meters(resource) else { continue };
            let amount = resource.amount() * sign as Amount;
            self.shift(role, index, self.quotas.shift_of(role, resources, note, index, amount));
        }
    }

    /// Supposes so much of each metered name in other branches, in place of what it has supposed there.
    pub fn suppose_elsewhere(&mut self, totals: impl Iterator<Item = Totals>) {
        self.elsewhere.clear();
        self.elsewhere.extend(totals);
    }

    /// What the tasks and notes that it has supposed come to, in the metered name at `index`.
    pub fn supposed(&self, index: usize) -> Totals {
        self.totals.get(index).copied().unwrap_or_default()
    }

    /// What is owed in all of the metered name at `index`, counting firm use alone.
    pub fn firmly_owed(&self, index: usize) -> Amount {
        let elsewhere = self.elsewhere.get(index).map_or(0, |totals| totals.firmly_owed);
        self.quotas.names[index].firmly_owed + self.supposed(index).firmly_owed + elsewhere
    }

    /// The plain total, less its firm use and what is booked for firm use.
    pub fn untaken(&self, index: usize) -> Amount {
        let metered = &self.quotas.names[index];
        let supposed =
            self.supposed(index).taken + self.elsewhere.get(index).map_or(0, |totals| totals.taken);
        self.quotas.unheld(index) - metered.firm_change - metered.kept - supposed
    }

    /// A role's guarantees, with those that it has as the sum of its children's.
    pub fn guarantees(&self, role: &Role) -> impl Iterator<Item = Guarantee<'a>> {
        let (lines, claims) = (self.quotas.names().zip(self.lines(role)), self.claims);
        lines.filter(|(_, line)| line.promised() > 0).map(move |(name, line)| Guarantee {
            name,
            amount: line.promised(),
            consumed: line.consumed + claims.in_line(line) - line.leaving,
        })
    }

    /// Whether `role` will consume less of some name than it is guaranteed.
    pub fn has_room(&self, role: &Role) -> bool {
        self.guarantees(role).any(|g| g.consumed < g.amount)
    }

    /// Whether `role` covers a task: it is guaranteed some name that the task holds, and is within
    /// its guarantee of every such name. `held` gives `None` for a name that the task does not
    /// hold, and otherwise how much must be added to what the role consumes.
    pub fn covers(&self, role: &Role, held: impl Fn(&Name) -> Option<Amount>) -> bool {
        let mut within = self
            .guarantees(role)
            .filter_map(|g| Some(g.consumed + held(g.name)? <= g.amount))
            .peekable();
        within.peek().is_some() && within.all(|is_within| is_within)
    }

    /// Whether a role on the path of `role` covers a task by other names than the metered one at `index`, so that it
    /// would keep what it has borrowed of that. Batches that have yet to start make no difference.
    pub fn protects(
        &self,
        role: &Role,
        index: usize,
        held: impl Fn(&Name) -> Option<Amount>,
    ) -> bool {
        role.lineage().any(|above| {
            !self.quotas.is_guaranteed(above, index) && self.covers_unclaimed(above, &held)
        })
    }

    fn covers_unclaimed(&self, role: &Role, held: impl Fn(&Name) -> Option<Amount>) -> bool {
        let claimed = |name: &Name| {
            let line = self.lines(role).get(self.quotas.index_of(name)?)?;
            Some(self.claims.in_line(line))
        };
        self.covers(role, |name| Some(held(name)? - claimed(name)?))
    }
}

#[derive(Clone)]
pub(crate) struct Outlook<'a> {
    pub fairness: &'a Fairness,
    /// The supposed change in each node's usage.
    usage: FxHashMap<NodeId, Load>,
    pub quota: QuotaOutlook<'a>,
}

impl Outlook<'_> {
    fn suppose_usage(&mut self, member: NodeId, resources: &Resources, sign: Sign) {
        let mut change = Load::default();
        self.fairness.suppose(
            &mut change,
            resources.iter().map(|item| (&item.kind.name, item.amount())),
            sign,
        );
        self.usage.reserve(if self.usage.is_empty() { SUPPOSED_NODES } else { 0 });
        for node in self.fairness.tree.path(member) {
            self.usage.entry(node).or_default().add(&change);
        }
    }

    /// Supposes that a preemptible task of `member` has started, or has ended.
    pub fn suppose_task(&mut self, member: NodeId, held: &Resources, sign: Sign) {
        self.suppose_usage(member, held, sign);
        self.quota.suppose_tasks(self.fairness.tree.role(member), held, true, sign as Amount);
    }

    /// Supposes that a booking of `member` is there, or is not.
    pub fn suppose_booking(
        &mut self,
        member: NodeId,
        resources: &Resources,
        note: Note,
        sign: Sign,
    ) {
        if matches!(note, Note::Imminent { .. }) {
            self.suppose_usage(member, resources, sign);
        }
        self.quota.suppose_note(self.fairness.tree.role(member), resources, note, sign);
    }

    /// Leaves all claims that yield to the owed out of shares and guarantees, however many they are.
    pub fn pass_yielding_claims(&mut self) {
        self.quota.claims = Claims::NotYielding;
    }

    /// Makes what has been supposed of quota so far cost nothing to clone.
    pub fn share_suppositions(&mut self) {
        let quotas = &self.fairness.quotas;
        self.quota = quotas.outlook_from(
            &std::mem::replace(&mut self.quota, quotas.outlook()).into_suppositions(),
        );
    }

    pub fn load(&self, node: NodeId) -> Load {
        let tree = &self.fairness.tree;
        let (held, noted) = ((tree.usage(node), Sign::Plus), tree.labels[node].noted.as_deref());
        let mut load = match noted {
            Some(noted) => {
                Load::of([held, (&noted.claimed, Sign::Plus), (&noted.leaving, Sign::Minus)])
            }
            None => Load::of([held]),
        };
        if let Some(noted) = noted.filter(|_| self.quota.claims == Claims::NotYielding) {
            load.add(&Load::of([(&noted.yielding, Sign::Minus)]));
        }
        if let Some(supposed) = self.usage.get(&node) {
            load.add(supposed);
        }
        load
    }

    /// The weighted share of `node`.
    pub fn share(&self, node: NodeId) -> f64 {
        self.fairness.share_with(node, &self.load(node))
    }
}
