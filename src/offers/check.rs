//! Checks the members' tables against the offers and filters on the agents.

use std::collections::BTreeMap;

use super::Offers;
use crate::cluster::{Cluster, Column};
use crate::error::{Result, ensure};
use crate::fairness::{Fairness, View};

impl Offers {
    pub fn check(&self, cluster: &Cluster, fairness: &Fairness) -> Result<()> {
        let mut filters = BTreeMap::<Column, u32>::new();
        let all = cluster.pages.ledgers().flat_map(|(_, ledger)| ledger.filters.iter());
        all.for_each(|(column, ..)| *filters.entry(column).or_default() += 1);
        let (members, tree) = (&self.members, &fairness.tree);
        let is_counted = |(&column, &count): (&Column, &u32)| self.columns.filters(column) == count;
        ensure(filters.iter().all(is_counted), "filter counts")?;
        let (mut live, mut offerable_count) = (0, 0);
        for (id, framework) in fairness.frameworks.iter() {
            for (role, &member) in &framework.members {
                let recipient = &members.recipients[member];
                let offerable = self.is_offerable(member, fairness);
                ensure((recipient.framework, &recipient.role) == (id, role), "recipients")?;
                ensure(members.requirements[member] == recipient.into(), "requirements")?;
                let open = self.open_offers(member, cluster).len();
                ensure(self.lists[member].open == open, "open offers")?;
                let wanted = [View::Offers, View::UnderQuota].map(|v| tree.is_wanted(member, v));
                let listed = members.offerable.get(recipient.column.index());
                ensure(wanted == [offerable; 2] && listed == offerable, "who is offered")?;
                live += u64::from(filters.get(&recipient.column).copied().unwrap_or(0));
                offerable_count += usize::from(offerable);
            }
        }
        let counted = [members.offerable.count(), members.offerable_count];
        ensure(counted == [offerable_count; 2], "offerable members")?;
        ensure(live == self.columns.live_filters, "live filters")
    }
}
