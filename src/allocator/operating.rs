//! An operator's questions: who waits and why, who has whose quota, who was evicted, and what to bill.

use super::{Allocator, parse_role};
use crate::error::{Error, Quoted, Result};
use crate::id::FrameworkId;
use crate::placement::{RequestState, Stamp};
use crate::resources::{Amount, Name};
use crate::{Explanation, PastEviction, Quantities, Queued, ResourceSeconds, Role, RoleUsage};

/// Where a role stands with its guarantee, for each name that any role is guaranteed.
pub(super) struct Standing {
    pub guarantee: Quantities,
    pub borrowed: Quantities,
    pub lent: Quantities,
    pub owed: Quantities,
}

impl Allocator {
    fn stamp(&self) -> Stamp {
        Stamp { revision: self.recorder.revision, rounds: self.rounds, now: self.cluster.now() }
    }

    pub(super) fn waiting_request(
        &self,
        framework: FrameworkId,
        name: &str,
    ) -> Result<&RequestState> {
        let (scene, owner) = (self.scene(), Quoted(&self.fairness.framework(framework)?.name));
        let found = scene.model.requests().named(framework, name).map(|id| scene.request(id));
        found.filter(|found| found.waiting.is_some()).ok_or_else(|| {
            Error::not_found(format_args!(
                "framework {owner} has no waiting request {}",
                Quoted(name)
            ))
        })
    }

    /// Says why a request is waiting, and what would let it start now. Fails if the framework has no such
    /// request that wants tasks.
    ///
    /// It visits every agent, unless a request like it has been explained since the last change.
    pub fn explain_request(&self, framework: FrameworkId, request: &str) -> Result<Explanation> {
        let (scene, found) = (self.scene(), self.waiting_request(framework, request)?);
        Ok(self.placer.ask(scene, self.stamp(), |desk| desk.explain(scene, found)))
    }

    /// The first `limit` of all waiting requests, in the order in which a round with room would serve them.
    ///
    /// ```
    /// # use fairshard::{Allocator, FrameworkSpec, Request, WaitCause};
    /// # let mut allocator = Allocator::default();
    /// # let team = allocator.add_framework(FrameworkSpec::new("team"))?;
    /// allocator.request(team, Request::new("sweep", "gpu:1".parse()?))?;
    /// allocator.request(team, Request::new("demo", "gpu:1".parse()?).priority(10))?;
    /// let first = &allocator.queue(20)[0];
    /// assert_eq!((&*first.request, first.cause), ("demo", WaitCause::TooLittle));
    /// # Ok::<(), fairshard::Error>(())
    /// ```
    pub fn queue(&self, limit: usize) -> Vec<Queued> {
        self.queue_within(None, limit)
    }

    /// As [`queue`](Self::queue), for the requests in and beneath a role.
    pub fn queue_of(&self, role: impl AsRef<str>, limit: usize) -> Result<Vec<Queued>> {
        Ok(self.queue_within(Some(&parse_role(role)?), limit))
    }

    fn queue_within(&self, role: Option<&Role>, limit: usize) -> Vec<Queued> {
        let scene = self.scene();
        self.placer.ask(scene, self.stamp(), |desk| desk.queue(scene, self.rounds + 1, role, limit))
    }

    /// The [latest](crate::Limits::EVICTIONS) tasks that rounds have told to stop, oldest first.
    pub fn evictions(&self) -> impl DoubleEndedIterator<Item = &PastEviction> {
        self.placer.evictions().iter()
    }

    /// What each role has held since the start, in resource-seconds, by path. An offer counts until it is
    /// answered, and a victim until it is finished.
    pub fn usage(&self) -> Vec<RoleUsage> {
        let readings = self.fairness.meters.read(self.cluster.now()).into_iter();
        let usage = readings.map(|(role, lines)| {
            let seconds = lines.into_iter().map(|(name, accrued)| (name, ResourceSeconds(accrued)));
            RoleUsage { role, seconds: seconds.collect() }
        });
        usage.collect()
    }

    pub(super) fn standing_of(&self, role: &Role, usage: &Quantities) -> Standing {
        let (quotas, mut lines) = (&self.fairness.quotas, [const { Vec::new() }; 4]);
        for (index, (name, _)) in quotas.promised().enumerate().filter(|entry| entry.1.1 > 0) {
            let held = || (0, usage.get(name.as_str()).unwrap_or_default().amount());
            let (guarantee, consumed) = quotas.guarantee_and_use(role, index).unwrap_or_else(held);
            let idle = (guarantee - consumed).max(0);
            let amounts = [
                guarantee,
                consumed - guarantee,
                quotas.lent_by(role, index),
                self.wanted_within(role, name, idle),
            ];
            lines
                .iter_mut()
                .zip(amounts)
                .for_each(|(line, amount)| line.push((name.clone(), amount)));
        }
        let [guarantee, borrowed, lent, owed] = lines.map(Quantities::sum);
        Standing { guarantee, borrowed, lent, owed }
    }

    /// How much of what is `idle` the role's batches want that are each no larger than that.
    fn wanted_within(&self, role: &Role, name: &Name, idle: Amount) -> Amount {
        let (scene, mut wanted) = (self.scene(), 0);
        for entry in (idle > 0)
            .then(|| scene.model.queued_beneath(role, &self.fairness))
            .into_iter()
            .flatten()
        {
            let key = scene.model.classes().key(entry.class);
            let mut totals = key.totals.iter().chain(key.open_totals());
            if let Some((_, need)) =
                totals.find(|total| total.0 == *name).filter(|total| total.1 <= idle)
            {
                let batches = scene.request(entry.request).progress().bookable_batches(key);
                wanted += need.saturating_mul(batches.into()).min(idle);
            }
            if wanted >= idle {
                return idle;
            }
        }
        wanted
    }
}
