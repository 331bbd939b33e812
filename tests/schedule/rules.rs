//! What must hold of each round, worked out from the test's own account.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::{AgentId, EvictionCause, Forecast, Placement, PlacementRound, Verdict};
use serde_json::Value;

use crate::job::Rack;
use crate::node::{Amounts, Node, WHOLE};
use crate::world::{Task, World};

impl World {
    fn node(&self, id: AgentId) -> &Node {
        self.nodes.iter().find(|node| node.id == id).unwrap()
    }

    fn job_of(&self, request: &str) -> usize {
        self.jobs.iter().position(|job| job.name == request).unwrap()
    }

    fn waiting(&self) -> Vec<usize> {
        (0..self.jobs.len()).filter(|&job| self.jobs[job].wanted() > 0).collect()
    }

    /// What runs now or, if a `time` is given, once the tasks that are due by then have ended.
    fn tasks_on(&self, node: &Node, time: Option<u64>) -> impl Iterator<Item = &Task> {
        let has_ended = move |task: &Task| {
            self.jobs[task.job]
                .duration
                .zip(time)
                .is_some_and(|(run, time)| task.started + run <= time)
        };
        self.tasks.iter().filter(move |task| task.placement.agent == node.id && !has_ended(task))
    }

    fn free(&self, node: &Node, time: Option<u64>) -> Amounts {
        let mut tasks = self.tasks_on(node, time);
        tasks
            .try_fold(node.total.clone(), |free, task| free.minus(&Amounts::of(&task.placement)))
            .expect("an agent is overcommitted")
    }

    /// How many tasks of a job of one shape could start in each rack.
    fn room_by_rack(&self, index: usize, time: Option<u64>) -> BTreeMap<Option<u64>, u64> {
        self.room_among(self.nodes.iter(), index, time)
    }

    fn room_among<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        index: usize,
        time: Option<u64>,
    ) -> BTreeMap<Option<u64>, u64> {
        let (job, mut room) = (&self.jobs[index], BTreeMap::new());
        for node in nodes
            .filter(|node| job.admits(node) && node.is_open(time.unwrap_or(self.now), job.duration))
        {
            let own = self.tasks_on(node, time).filter(|task| task.job == index).count() as u64;
            let allowed =
                job.parts[0].max_per_agent.map_or(u64::MAX, |most| most.saturating_sub(own));
            *room.entry(node.rack).or_default() +=
                self.free(node, time).capacity(&job.parts[0]).min(allowed);
        }
        room
    }

    /// How many tasks of a job of one shape must start together.
    fn batch(&self, index: usize) -> u64 {
        let job = &self.jobs[index];
        match job.min_count {
            Some(_) if self.running(index).next().is_some() => 1,
            _ if job.is_gang => job.min_count.unwrap_or(job.wanted()),
            _ => 1,
        }
    }

    fn has_room(&self, index: usize, time: Option<u64>) -> bool {
        let (room, batch) = (self.room_by_rack(index, time), self.batch(index));
        let home = self.running(index).next().map(|task| self.node(task.placement.agent).rack);
        match self.jobs[index].rack {
            Rack::Required => room
                .iter()
                .any(|(rack, &room)| room >= batch && home.is_none_or(|home| home == *rack)),
            _ => room.values().sum::<u64>() >= batch,
        }
    }

    /// Checks each verdict where nothing is kept. Returns whether some job is said to fit.
    pub fn verdicts(&self) -> bool {
        let fits = |index: usize| {
            let job = &self.jobs[index];
            let explanation = self.allocator.explain_request(job.framework, &job.name).unwrap();
            let fits = explanation.verdict == Verdict::Fits;
            assert!(
                fits || !explanation.reasons.is_empty() || explanation.starts_at.is_some(),
                "{} has no reason",
                job.name
            );
            if job.parts.len() == 1 && self.theme.bookings == 0 && !self.theme.contested {
                assert_eq!(fits, self.has_room(index, None), "{}: {explanation}", job.name);
            }
            fits
        };
        self.waiting().into_iter().filter(|&job| fits(job)).count() > 0
    }

    pub fn check_forecast(&mut self, forecast: &mut Vec<Forecast>, round: &PlacementRound) {
        forecast.retain(|expected| {
            let has_started = round.placements.iter().any(|task| task.request == expected.request);
            let is_due = expected.starts_at.is_some_and(|time| time.as_secs() == self.now);
            assert_eq!(has_started, is_due, "{expected:?} at {}", self.now);
            self.seen.extend(is_due.then_some("a forecast"));
            !is_due
        });
    }

    /// Enters a round into the account, and checks it.
    pub fn follow(&mut self, round: &PlacementRound, has_one_fitted: bool) {
        self.check_overdue(round);
        let mut rest = &round.placements[..];
        while let Some(first) = rest.first() {
            let index = self.job_of(&first.request);
            let size = if self.jobs[index].parts.len() > 1 {
                self.jobs[index].wanted()
            } else {
                self.batch(index)
            };
            let batch = rest.split_off(..size as usize).expect("a gang starts whole");
            assert!(batch.iter().all(|task| task.request == first.request), "a gang starts whole");
            self.start(index, batch);
        }
        self.follow_evictions(round);
        for job in &self.jobs {
            let requests = self.allocator.requests(job.framework).unwrap();
            let wanted = requests
                .iter()
                .find(|request| *request.name == job.name)
                .map_or(0, |request| request.wanted);
            assert_eq!(wanted, job.wanted(), "what {} still wants", job.name);
        }
        if self.theme.bookings == 0 && !self.theme.contested {
            assert!(
                !has_one_fitted || !round.placements.is_empty(),
                "a job fitted and nothing started"
            );
            for index in self.waiting().into_iter().filter(|&job| self.jobs[job].parts.len() == 1) {
                assert!(
                    !self.has_room(index, None),
                    "{} has room and waits",
                    self.jobs[index].name
                );
            }
        }
        if self.theme.ordering == fairshard::Ordering::Fifo {
            self.check_promises();
        }
    }

    fn check_overdue(&mut self, round: &PlacementRound) {
        let mut expected = BTreeSet::new();
        for task in &mut self.tasks {
            let is_overdue =
                self.jobs[task.job].duration.is_some_and(|run| task.started + run < self.now);
            if is_overdue && !std::mem::replace(&mut task.is_overdue, true) {
                expected.insert(task.placement.task);
                self.seen.insert("overdue");
            }
        }
        assert_eq!(round.overdue.iter().map(|task| task.task).collect::<BTreeSet<_>>(), expected);
    }

    fn start(&mut self, index: usize, batch: &[Placement]) {
        let job = self.jobs[index].clone();
        let racks: BTreeSet<_> = batch.iter().map(|task| self.node(task.agent).rack).collect();
        let is_extra = job.min_count.is_some() && self.running(index).next().is_some();
        if job.rack != Rack::Any
            && job.parts.len() == 1
            && !is_extra
            && self.theme.bookings == 0
            && !self.theme.contested
        {
            // A job with no duration keeps off announced maintenance if it can, even in more racks.
            let is_clear =
                |node: &&Node| job.duration.is_some() || node.maintenance.end <= self.now;
            let clear = self.room_among(self.nodes.iter().filter(is_clear), index, None);
            let has_clear_room = match job.rack {
                Rack::Required => clear.values().any(|&room| room >= batch.len() as u64),
                _ => clear.values().sum::<u64>() >= batch.len() as u64,
            };
            let room = if has_clear_room { clear } else { self.room_by_rack(index, None) };
            let mut room = Vec::from_iter(room.into_values());
            room.sort_unstable_by(|a, b| b.cmp(a));
            let fewest =
                (1..).find(|&racks| room[..racks].iter().sum::<u64>() >= batch.len() as u64);
            assert_eq!(Some(racks.len()), fewest, "{} could span fewer racks", job.name);
            self.seen.insert("fewest racks");
        }
        let run = match job.duration {
            Some(run) if !self.theme.mishaps || self.dice.bool() => run,
            _ => self.dice.u64(1..=14),
        };
        for placement in batch {
            let part = placement.part().map_or(0, |name| name[1..].parse().unwrap());
            let (shape, node, held) =
                (&job.parts[part], self.node(placement.agent).clone(), Amounts::of(placement));
            let devices = held.gpus.iter().filter(|&&amount| amount > 0).count() as u64;
            assert_eq!(
                (held.cpus, held.gpus.iter().sum(), devices),
                (shape.cpus, shape.gpu, shape.gpu.div_ceil(WHOLE)),
                "{placement:?}"
            );
            assert!(
                job.admits(&node) && node.is_open(self.now, job.duration),
                "{placement:?} may not go there"
            );
            let (placement, started) = (placement.clone(), self.now);
            self.tasks.push(Task {
                placement,
                job: index,
                part,
                started,
                stops: started + run,
                is_victim: false,
                is_overdue: false,
            });
            self.free(&node, None);
            let beside = self.tasks.iter().filter(|task| {
                (task.job, task.part, task.placement.agent) == (index, part, node.id)
            });
            assert!(
                beside.count() as u64 <= shape.max_per_agent.unwrap_or(u64::MAX),
                "{} passes its cap",
                job.name
            );
            self.jobs[index].parts[part].wanted -= 1;
            self.seen.extend((1..WHOLE).contains(&shape.gpu).then_some("a fraction"));
        }
        if job.rack == Rack::Required {
            let racks: BTreeSet<_> =
                self.running(index).map(|task| self.node(task.placement.agent).rack).collect();
            assert_eq!(racks.len(), 1, "{} must lie in one rack", job.name);
        }
        let is_passing = self
            .waiting()
            .into_iter()
            .any(|other| other < index && self.starts_at(other).is_some());
        let events = [
            (job.rack == Rack::Required && batch.len() > 1, "a gang in one rack"),
            (job.parts.len() > 1, "parts"),
            (is_extra, "an extra"),
            (is_passing, "backfill"),
            (self.jobs[index].promised.take().is_some(), "a promise kept"),
        ];
        self.seen.extend(events.into_iter().filter(|event| event.0).map(|event| event.1));
    }

    fn follow_evictions(&mut self, round: &PlacementRound) {
        for eviction in &round.evictions {
            let stops = self.now + self.dice.u64(1..=2);
            let task = self
                .tasks
                .iter_mut()
                .find(|task| task.placement.task == eviction.task.task)
                .unwrap();
            assert!(
                self.jobs[task.job].is_preemptible && task.started < self.now && !task.is_victim,
                "{eviction:?}"
            );
            (task.is_victim, task.stops) = (true, stops);
            self.seen.insert(if eviction.cause == EvictionCause::Booking {
                "a guest evicted"
            } else {
                "a victim"
            });
        }
        for eviction in &round.evictions {
            let index = self.job_of(&eviction.task.request);
            let (job, left) = (&self.jobs[index], self.running(index).count() as u64);
            assert!(
                !job.is_gang || left == 0 || job.min_count.is_some_and(|least| left >= least),
                "{} is left broken",
                job.name
            );
            self.follow_gang_end(index);
        }
        // Only a victim's own gang, or a limit, takes a search beyond one rack. A request searches
        // again if one that stands ahead takes its room, so the recording tells the searches apart.
        self.catch_up_follower();
        let line: Value = serde_json::from_str(self.log.lines().last().unwrap()).unwrap();
        let decisions = line["decisions"].as_array().unwrap().iter();
        let mut evictions = &round.evictions[..];
        for victims in decisions.filter_map(|decision| decision["evict"]["victims"].as_array()) {
            let batch = evictions.split_off(..victims.len()).unwrap();
            let job = &self.jobs[self.job_of(&batch[0].for_request)];
            let singles = batch
                .iter()
                .filter(|eviction| !self.jobs[self.job_of(&eviction.task.request)].is_gang);
            let racks: BTreeSet<_> =
                singles.map(|eviction| self.node(eviction.task.agent).rack).collect();
            if job.rack == Rack::Required
                && job.min_count.is_none()
                && self.allocator.framework_name(job.framework) != Some("f1")
            {
                assert!(racks.len() <= 1, "the victims of {} lie in several racks", job.name);
            }
        }
    }

    fn starts_at(&self, index: usize) -> Option<u64> {
        let job = &self.jobs[index];
        let explanation = self.allocator.explain_request(job.framework, &job.name).ok()?;
        explanation.starts_at.map(|time| time.as_secs())
    }

    /// No booking ever moves later, and one that is alone is for the first time that has room.
    fn check_promises(&mut self) {
        let starts: Vec<_> =
            self.waiting().into_iter().map(|job| (job, self.starts_at(job))).collect();
        for &(index, start) in &starts {
            let (job, name) = (&self.jobs[index], &self.jobs[index].name);
            assert!(
                job.promised.is_none_or(|promised| start.is_some_and(|start| start <= promised)),
                "{name} was promised {:?}, and now {start:?}",
                job.promised
            );
            assert!(start.is_none_or(|start| start > self.now), "{name} is late");
            if start.is_some()
                && job.parts.len() == 1
                && starts.iter().filter(|other| other.1.is_some()).count() == 1
            {
                assert_eq!(
                    start,
                    (self.now..self.now + 100).find(|&time| self.has_room(index, Some(time))),
                    "the time of {name}"
                );
                self.seen.insert("the earliest time");
            }
            self.jobs[index].promised = start;
        }
    }
}
