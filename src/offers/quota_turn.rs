//! How quota cuts an offer during an agent's turn.

use smallvec::SmallVec;

use crate::cluster::Recipient;
use crate::fairness::{Allowance, Cut, Pass, Quotas, Sign, View};
use crate::id::NodeId;
use crate::resources::{Amount, Name, Resources};

/// One amount for each metered name.
pub(super) type Amounts = SmallVec<[Amount; 4]>;

/// Quota's part in a turn.
pub(super) struct QuotaTurn<'a> {
    pub quotas: &'a mut Quotas,
    pub pass: Pass,
    pub owed: &'a mut [Amount],
    pub excess: &'a [Amount],
    pub suspended: &'a mut Vec<(NodeId, View)>,
}

impl QuotaTurn<'_> {
    /// What may be given beyond guarantees, of the metered name at `index`.
    fn headroom(&self, index: usize) -> Amount {
        (self.quotas.unheld(index) + self.excess[index] - self.owed[index]).max(0)
    }

    fn due(&self, allowance: &Allowance) -> Amount {
        if self.pass == Pass::Guarantees { allowance.within_limit(allowance.due) } else { 0 }
    }

    /// The most of `name`, if plain, that any agent could give.
    pub fn most(&self, name: &Name, allowances: &[Allowance]) -> Amount {
        self.quotas.index_of(name).map_or(Amount::MAX, |index| {
            allowances[index].within_limit(self.due(&allowances[index]) + self.headroom(index))
        })
    }

    /// The offer that quota leaves of `seen`, and how much of it is due.
    pub fn cut(&self, seen: &Resources, allowances: &[Allowance]) -> (Resources, Amounts) {
        let (mut cut, mut due) = (Cut::new(seen, self.quotas), Amounts::new());
        allowances.iter().for_each(|allowance| due.push(self.due(allowance)));
        let mut budget = Amounts::from_slice(&due);
        cut.fill(&mut budget);
        for (index, (due, left)) in due.iter_mut().zip(&mut budget).enumerate() {
            *due -= *left;
            *left = allowances[index].within_limit(*due + self.headroom(index)) - *due;
        }
        cut.fill(&mut budget);
        (cut.finish(), due)
    }

    pub fn charge(&mut self, recipient: &Recipient, offer: &Resources, due: &[Amount]) {
        self.quotas.charge(&recipient.role, offer, Sign::Plus);
        self.owed.iter_mut().zip(due).for_each(|(owed, due)| *owed = (*owed - due).max(0));
    }
}
