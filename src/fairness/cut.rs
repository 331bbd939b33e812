//! Cutting an offer down to what quota allows. It works on amounts, and builds resources once.

use smallvec::SmallVec;

use super::Quotas;
use crate::resources::{Amount, Resources, THOUSANDTH, Type, UNIT};

pub(crate) struct Cut<'a> {
    whole: &'a Resources,
    /// For each resource that is plain and metered: the index of its name, and how much is kept.
    kept: SmallVec<[Option<(usize, Amount)>; 4]>,
}

impl<'a> Cut<'a> {
    /// Keeps only what is not metered.
    #[inline]
    pub fn new(whole: &'a Resources, quotas: &Quotas) -> Self {
        let mut kept = SmallVec::new();
        whole.iter().for_each(|resource| kept.push(quotas.meters(resource).map(|at| (at, 0))));
        Self { whole, kept }
    }

    /// Keeps as much more as fits within `budget`, which is by metered name and is used up.
    pub fn fill(&mut self, budget: &mut [Amount]) {
        for (resource, entry) in self.whole.iter().zip(&mut self.kept) {
            let Some((index, kept)) = entry else { continue };
            let (rest, left) = (resource.amount() - *kept, budget[*index].max(0));
            let more = match resource.value.type_of() {
                _ if rest <= left => rest,
                _ if resource.is_indivisible() => 0,
                Type::Scalar => left - left % THOUSANDTH,
                // Half a device is none.
                Type::Ranges | Type::Set => left - left % UNIT,
            };
            *kept += more;
            budget[*index] -= more;
        }
    }

    /// What is kept. If that is everything, it shares the storage of the whole.
    pub fn finish(&self) -> Resources {
        self.whole.lowest(|at| self.kept[at].map(|(_, amount)| amount))
    }
}
