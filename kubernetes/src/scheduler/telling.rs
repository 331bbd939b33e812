//! Telling pods why they wait, in Kubernetes's words.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairshard::{Advice, Amendment, Explanation, Reason, Verdict};
use jiff::Timestamp;

use super::Action;
use super::job::Job;
use super::world::World;
use crate::objects::{JobName, UnixTime, amount};

/// Most pods are placed at once, and need no explanation.
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// Each further explanation of a job comes twice as late, up to this.
const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// An explanation visits every node, so only so many are made in each [`TURN`].
const JOBS_PER_TURN: usize = 10;
const TURN: Duration = Duration::from_millis(200);
/// The API server takes no longer note in an Event.
const MESSAGE_BYTES: usize = 1024;

/// The jobs that have waiting pods, and when each is next explained.
#[derive(Default)]
pub struct Teller {
    delays: BTreeMap<JobName, Duration>,
    queue: BTreeSet<(UnixTime, JobName)>,
    rests_until: UnixTime,
}

impl Teller {
    pub fn add(&mut self, job: &JobName, now: UnixTime) {
        self.delays.entry(job.clone()).or_insert_with(|| {
            self.queue.insert((now + FIRST_DELAY, job.clone()));
            FIRST_DELAY
        });
    }

    /// All jobs that wait, and some that have stopped waiting since their last turn.
    pub fn jobs(&self) -> impl Iterator<Item = &JobName> {
        self.delays.keys()
    }

    pub fn next_turn(&self) -> Option<UnixTime> {
        self.queue.first().map(|(time, _)| self.rests_until.max(*time))
    }

    pub fn tell(&mut self, jobs: &BTreeMap<JobName, Job>, world: &World) -> Vec<Action> {
        let (now, mut actions, mut told) = (world.allocator.now(), Vec::new(), 0);
        while told < JOBS_PER_TURN
            && self.next_turn().is_some_and(|time| time <= now)
            && let Some((_, name)) = self.queue.pop_first()
        {
            let delay = self.delays.remove(&name).unwrap_or_default();
            let job = jobs.get(&name).filter(|job| job.live().any(|member| member.is_waiting()));
            let Some(job) = job else { continue };
            actions.extend(messages(job, world));
            told += 1;
            let delay = LONGEST_DELAY.min(delay * 2);
            self.queue.insert((now + delay, name.clone()));
            self.delays.insert(name, delay);
        }
        if told > 0 {
            self.rests_until = now + TURN * told as u32 / JOBS_PER_TURN as u32;
        }
        actions
    }
}

/// What each waiting pod of a job should say, where it says something else.
fn messages(job: &Job, world: &World) -> impl Iterator<Item = Action> {
    let of_job = job.obstacle.clone().or_else(|| {
        let framework = world.allocator.framework_id(&job.entered.as_ref()?.team.0)?;
        let explanation = world.allocator.explain_request(framework, &job.name.0).ok()?;
        Some(sentence(&explanation, world.allocator.now()))
    });
    job.members.iter().filter(|(_, member)| member.is_waiting()).filter_map(move |(pod, member)| {
        let mut message =
            member.obstacle.as_ref().or(of_job.as_ref())?.replace(char::is_control, " ");
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        let condition = member.pod.workload()?.condition.clone();
        let is_news = condition.message.as_ref() != Some(&message);
        is_news.then(|| Action::Tell { pod: member.target(pod), message, condition })
    })
}

fn sentence(explanation: &Explanation, now: UnixTime) -> String {
    let verdict = match explanation.verdict {
        Verdict::Never => "never fits",
        Verdict::Fits => "waits its turn",
        _ => "not now",
    };
    let start =
        explanation.starts_at.map(|time| match Timestamp::from_second(time.as_secs() as i64) {
            Ok(at) if time > now => format!("it is expected to start at {at}"),
            _ => "it is expected to start at any moment".into(),
        });
    let advice = explanation.advice.iter().find_map(advice);
    // The names of parts are this scheduler's own, and would mean nothing to the pod's owner.
    let reasons = explanation.reasons.iter().filter(|it| !matches!(it, Reason::Part { .. }));
    let clauses: Vec<_> = reasons.map(clause).chain(start).chain(advice).collect();
    if clauses.is_empty() { verdict.into() } else { format!("{verdict}: {}", clauses.join("; ")) }
}

/// The duration that would do shrinks by the second, so it is rounded down to keep the message still.
fn advice(advice: &Advice) -> Option<String> {
    let Amendment::Duration { to, .. } = advice.change else { return Some(advice.to_string()) };
    let minutes = [1440, 720, 360, 180, 120, 60, 45, 30, 15, 10, 5, 1];
    let seconds = minutes.into_iter().map(|it| it * 60).find(|&it| it <= to.as_secs())?;
    let verb = if advice.evicts { "evict" } else { "start" };
    Some(format!("it would {verb} now with activeDeadlineSeconds: {seconds}"))
}

/// The allocator speaks of agents, tasks, roles and its own units.
fn clause(reason: &Reason) -> String {
    let nodes = |count: &usize, one: &str, many: &str| match count {
        1 => format!("1 node {one}"),
        _ => format!("{count} nodes {many}"),
    };
    let (are, have) = (|count| nodes(count, "is", "are"), |count| nodes(count, "has", "have"));
    match reason {
        Reason::NoAgents => "the pool has no nodes".into(),
        Reason::Unavailable { agents, .. } => {
            format!("{} closed by a pod that cannot be charged", are(agents))
        }
        Reason::TooLittle { agents, resource, .. } if resource.ends_with("-ports") => {
            format!("{} one of its host ports in use", have(agents))
        }
        Reason::TooLittle { agents, resource, wanted, most, .. } => {
            let name = amount::kubernetes_name(resource);
            let [wanted, most] = [wanted, most].map(|it| amount::text(name, *it));
            format!("{} too little {name} ({wanted} wanted, at most {most} free)", have(agents))
        }
        Reason::Limit { role, resource, limit, missing, .. } => {
            let name = amount::kubernetes_name(resource);
            let [limit, missing] = [limit, missing].map(|it| amount::text(name, *it));
            format!("team {role} is limited to {limit} {name}, and {missing} more is needed")
        }
        Reason::Guarantees { resource, missing, .. } => {
            let name = amount::kubernetes_name(resource);
            let missing = amount::text(name, *missing);
            format!("guarantees of other teams hold back {name}, and {missing} more is needed")
        }
        Reason::QuotaIsBooked { request, .. } => format!("that quota is booked for {request}"),
        Reason::Held { agents, request, .. } => format!("{} booked for {request}", are(agents)),
        Reason::Constraint { agents, failing: Some(rule), .. } => {
            format!("{} ruled out by `{rule}`", are(agents))
        }
        Reason::Taint { agents, taint, .. } => {
            format!("{} a taint that it does not tolerate, such as {taint}", have(agents))
        }
        Reason::Domain { level, wanted, room, .. } => {
            format!("no {level} has room for more than {room} of the gang's {wanted} pods")
        }
        Reason::Owed { role, .. } => format!("it is within the guarantee of team {role}"),

        // The rest hold no names, so their nouns can be replaced.
        other => other.to_string().replace("agent", "node").replace("task", "pod"),
    }
}
