//! Looking ahead: when the clock will next matter, and when each waiting request will start.

use std::collections::HashMap;
use std::time::Duration;

use super::Allocator;
use crate::placement::next_change;
use crate::time::Time;
use crate::{AgentId, Forecast, FrameworkId, Limits, Result};

/// Bookings may lapse and be taken again for ever. After so many rounds that start nothing, a forecast
/// skips to the next end of a task or other change.
const IDLE_ROUNDS: usize = 64;

impl Allocator {
    /// The next time, on the allocator's clock, at which a placement round may have something to do
    /// though no call has been made: a task becomes overdue or evictable, maintenance begins or ends,
    /// a request may book or evict by share, a booking lapses, or a brake is released. It is the present if another round would act at once.
    pub fn next_deadline(&self) -> Option<Duration> {
        let now = self.cluster.now();
        let overdue =
            self.placer.model().tasks().next_end().map(|(end, _)| Time(end.max(now).0 + 1));
        overdue
            .into_iter()
            .chain(self.placer.next_deadline(&self.cluster, &self.fairness))
            .min()
            .map(Time::elapsed)
    }

    /// The agents on which some [booking](crate::Config::bookings) keeps room, in the order of adding.
    pub fn booked_agents(&self) -> Vec<AgentId> {
        self.scene().bookings.agents().iter().map(|position| self.cluster.id_at(position)).collect()
    }

    /// When each waiting request would next have a task placed, if every task ended at its
    /// [duration](crate::Request::duration), victims stopped at once, and nothing new arrived.
    ///
    /// It runs a copy forward, and changes nothing. To ask "what if?", change a clone and ask that:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use fairshard::{AgentSpec, Allocator, FrameworkSpec, Request};
    /// # let mut allocator = Allocator::default();
    /// # let team = allocator.add_framework(FrameworkSpec::new("team"))?;
    /// let node = allocator.add_agent(AgentSpec::new("n1", "gpu:8".parse()?))?;
    /// for name in ["first", "second"] {
    ///     allocator.request(team, Request::new(name, "gpu:8".parse()?).duration(Duration::from_secs(60)))?;
    /// }
    /// assert_eq!(allocator.forecast()[1].starts_at, Some(Duration::from_secs(60)));
    ///
    /// let mut drained = allocator.clone();
    /// drained.deactivate_agent(node)?;
    /// assert_eq!(drained.forecast()[1].starts_at, None);
    /// # Ok::<(), fairshard::Error>(())
    /// ```
    pub fn forecast(&self) -> Vec<Forecast> {
        self.forecast_until(Duration::MAX)
    }

    /// As [`forecast`](Self::forecast), which looks no further than this time on the allocator's clock.
    pub fn forecast_until(&self, until: Duration) -> Vec<Forecast> {
        let names = self.frameworks().flat_map(|(id, _)| {
            self.placer
                .model()
                .waiting_of(id)
                .into_iter()
                .map(move |request| (id, self.scene().request(request).name.clone()))
        });
        let forecasts =
            names.map(|(framework, request)| Forecast { framework, request, starts_at: None });
        self.run_forward(forecasts.collect(), until)
    }

    /// As [`forecast_until`](Self::forecast_until) for one request, which stops as soon as that starts.
    /// Fails if the framework has no such request that wants tasks.
    pub fn forecast_request(
        &self,
        framework: FrameworkId,
        request: &str,
        until: Option<Duration>,
    ) -> Result<Forecast> {
        let request = self.waiting_request(framework, request)?.name.clone();
        let forecasts = vec![Forecast { framework, request, starts_at: None }];
        Ok(self.run_forward(forecasts, until.unwrap_or(Duration::MAX)).remove(0))
    }

    /// Runs a copy forward until all of the `forecasts` have their starts.
    fn run_forward(&self, mut forecasts: Vec<Forecast>, until: Duration) -> Vec<Forecast> {
        let mut unstarted: HashMap<_, _> =
            forecasts.iter().map(|f| (f.framework, f.request.clone())).zip(0..).collect();
        let (mut copy, mut steps, mut idle_rounds) = (self.clone(), 0, 0);
        let mut ending = Vec::from_iter(copy.placer.model().tasks().stops().keys().copied());
        ending.extend(copy.placer.model().due_before(copy.cluster.now()));
        while !unstarted.is_empty() && steps < Limits::FORECAST_STEPS {
            ending.drain(..).for_each(|task| _ = copy.finish(task));
            while let Some((_, task)) =
                copy.placer.model().tasks().next_end().filter(|next| next.0 <= copy.cluster.now())
            {
                copy.finish(task).expect("the task runs");
                idle_rounds = 0;
            }
            let round = copy.place();
            steps += 1 + round.placements.len();
            for task in &round.placements {
                if let Some(index) = unstarted.remove(&(task.framework, task.request.clone())) {
                    forecasts[index].starts_at = Some(copy.now());
                }
            }
            ending.extend(round.evictions.iter().map(|eviction| eviction.task.task));
            if ending.is_empty() {
                let end = copy.placer.model().tasks().next_end().map(|next| next.0);
                idle_rounds = if round.placements.is_empty() { idle_rounds + 1 } else { 0 };
                let other = if idle_rounds < IDLE_ROUNDS {
                    copy.placer.next_deadline(&copy.cluster, &copy.fairness)
                } else {
                    next_change(copy.scene())
                };
                let next =
                    end.into_iter().chain(other).min().filter(|next| next.elapsed() <= until);
                if next.is_none_or(|next| copy.advance(next.elapsed() - copy.now()).is_err()) {
                    break;
                }
            }
        }
        forecasts
    }
}
