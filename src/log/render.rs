//! What a replay prints: outputs as JSON, with names for ids.

use serde::Serialize;

use super::{Output, Replay};
use crate::api::NamedFractions;
use crate::{Cause, Explanation, Offer, Placement, Resources, Role, Status};

/// An entry of any list of a round. Each list has some of the fields.
#[derive(Default, Serialize)]
struct Entry<'a> {
    framework: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'a Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<&'a Resources>,
    #[serde(skip_serializing_if = "NamedFractions::is_empty")]
    fractions: NamedFractions,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<&'a str>,
}

#[derive(Serialize)]
struct Victim<'a> {
    #[serde(flatten)]
    task: Entry<'a>,
    cause: Cause,
    r#for: Entry<'a>,
}

#[derive(Serialize)]
struct Start<'a> {
    #[serde(flatten)]
    request: Entry<'a>,
    #[serde(with = "crate::time::optional_seconds")]
    starts_at: Option<std::time::Duration>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Printed<'a> {
    Offers {
        round: u64,
        offers: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        inverse_offers: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        rescinded: Vec<Entry<'a>>,
    },
    Placements {
        round: u64,
        placements: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        preemptions: Vec<Victim<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        overdue: Vec<Entry<'a>>,
    },
    Tasks {
        tasks: Vec<Entry<'a>>,
    },
    Forecast {
        forecast: Vec<Start<'a>>,
    },
    Explanation {
        #[serde(flatten)]
        subject: Entry<'a>,
        #[serde(flatten)]
        data: &'a Explanation,
        explanation: String,
    },
    Status {
        status: &'a Status,
    },
    Warning {
        warning: &'a str,
    },
}

impl Replay {
    fn entry<'a>(&'a self, task: &'a Placement) -> Entry<'a> {
        Entry {
            framework: self.allocator.framework_name(task.framework),
            role: Some(&task.role),
            request: Some(&task.request),
            task: Some(task.name()),
            agent: self.allocator.agent_name(task.agent),
            resources: Some(&task.resources),
            fractions: task.fractions.named(),
            part: task.part(),
        }
    }

    /// An output as one line of JSON. Call it before the next line runs, which may remove a name.
    pub fn render(&self, output: &Output) -> String {
        let of = |framework| Entry {
            framework: self.allocator.framework_name(framework),
            ..Entry::default()
        };
        let on =
            |framework, agent| Entry { agent: self.allocator.agent_name(agent), ..of(framework) };
        let printed = match output {
            Output::Offers(round) => {
                let [offers, rescinded] =
                    [&round.offers, &round.rescinded].map(|offers: &Vec<Offer>| {
                        let entries = offers.iter().map(|o| Entry {
                            role: Some(&o.role),
                            resources: Some(&o.resources),
                            ..on(o.framework, o.agent)
                        });
                        entries.collect()
                    });
                let inverse_offers =
                    round.inverse_offers.iter().map(|o| on(o.framework, o.agent)).collect();
                Printed::Offers { round: round.number, offers, inverse_offers, rescinded }
            }
            Output::Placements(round) => {
                let victims = round.evictions.iter().map(|eviction| Victim {
                    task: Entry { task: Some(eviction.task.name()), ..of(eviction.task.framework) },
                    cause: eviction.cause,
                    r#for: Entry { request: Some(&eviction.request), ..of(eviction.framework) },
                });
                Printed::Placements {
                    round: round.number,
                    placements: round.placements.iter().map(|task| self.entry(task)).collect(),
                    preemptions: victims.collect(),
                    overdue: round
                        .overdue
                        .iter()
                        .map(|task| Entry { task: Some(task.name()), ..of(task.framework) })
                        .collect(),
                }
            }
            Output::Tasks(tasks) => {
                Printed::Tasks { tasks: tasks.iter().map(|task| self.entry(task)).collect() }
            }
            Output::Explanation { framework, request, explanation } => Printed::Explanation {
                subject: Entry { request: request.as_deref(), ..of(*framework) },
                data: explanation,
                explanation: explanation.to_string(),
            },
            Output::Forecast(forecasts) => {
                let starts = forecasts.iter().map(|f| Start {
                    request: Entry { request: Some(&f.request), ..of(f.framework) },
                    starts_at: f.starts_at,
                });
                Printed::Forecast { forecast: starts.collect() }
            }
            Output::Status(status) => Printed::Status { status },
            Output::Warning(warning) => Printed::Warning { warning },
        };
        serde_json::to_string(&printed).expect("outputs have string keys")
    }
}
