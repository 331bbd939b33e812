//! A request that has passed its checks. It does not change as the request is served.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::shape::TaskShape;
use crate::api::Topology;
use crate::cluster::{Admission, saturate};
use crate::error::{Error, Quoted, Result, check_label, check_limit};
use crate::resources::{Constraints, Name, Taints};
use crate::time::{RunTime, Time};
use crate::{Config, Limits, Request, Role, Strategy};

#[derive(Clone)]
pub(crate) struct Spec {
    /// The request as it was sent, apart from the next two.
    pub request: Request,
    pub since: Option<Time>,
    pub is_repair: bool,
    /// A request that names no parts has one without a name.
    pub parts: SmallVec<[PartSpec; 1]>,
    pub topology: Option<Depths>,
}

/// What each placement reads of a request. A copy lies with the request's progress, which saves a visit
/// to the spec.
#[derive(Clone, Copy)]
pub struct Traits {
    pub strategy: Strategy,
    pub is_balanced: bool,
    pub is_elastic: bool,
    pub is_preemptible: bool,
    pub duration: RunTime,
    /// The request's running tasks may limit where its next ones go.
    pub is_capped: bool,
    /// What each task asks of `mem`, unless the request has parts.
    pub mem: Option<u64>,
}

/// The tasks of a request that are alike.
#[derive(Clone)]
pub struct PartSpec {
    pub name: Option<Name>,
    pub shape: TaskShape,
    pub admission: Arc<Admission>,
    pub preference: Option<Arc<Admission>>,
    pub max_per_agent: Option<u64>,
    pub count: u64,
    pub min_count: Option<u64>,
}

/// The levels that a gang names, as depths in the tree. The whole cluster is at depth 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Depths {
    pub required: usize,
    /// This is no less than `required`.
    pub preferred: usize,
}

impl Depths {
    pub fn of(topology: &Topology, config: &Config) -> Result<Option<Self>> {
        if *topology == Topology::default() {
            return Ok(None);
        }
        config.check_topology()?;
        let levels = config.levels();
        let depth = |name: &String| {
            levels.iter().position(|level| level == name).map(|at| at + 1).ok_or_else(|| {
                let (name, levels) = (Quoted(name), levels.join(", "));
                Error::invalid(format_args!(
                    "{name} is not a level of the topology, which has {levels}"
                ))
            })
        };
        let required = topology.required.as_ref().map_or(Ok(0), depth)?;
        match topology.preferred.as_ref().map_or(Ok(required), depth)? {
            preferred if preferred >= required => Ok(Some(Self { required, preferred })),
            _ => Err(Error::invalid("the preferred level is wider than the required one")),
        }
    }
}

impl Spec {
    pub fn new(mut request: Request, config: &Config) -> Result<Self> {
        check_label("request name", &request.name)?;
        request.resources = request.resources.with_exact_parts();
        request
            .parts
            .iter_mut()
            .for_each(|part| part.resources = part.resources.with_exact_parts());
        check_limit("levels of spread_over", request.spread_over.len(), Limits::DEPTH)?;
        request.spread_over.iter().try_for_each(|name| Name::new(name).map(drop))?;
        check_limit("parts", request.parts.len(), Limits::PARTS)?;
        check_cap(request.max_per_agent)?;
        let topology = Depths::of(&request.topology, config)?;
        let is_for_gangs =
            topology.is_some() || request.min_count.is_some() || !request.parts.is_empty();
        if is_for_gangs && !request.gang {
            return Err(Error::invalid(
                "`topology`, `min_count` and `parts` are for gangs; set `gang`",
            ));
        }
        check_duration(request.duration)?;
        let has_own_shape =
            !request.resources.is_empty() || request.count > 1 || request.min_count.is_some();
        if has_own_shape && !request.parts.is_empty() {
            return Err(Error::invalid(
                "`parts` stands in place of `resources`, `count` and `min_count`",
            ));
        }
        let parts: SmallVec<[_; 1]> = match &request.parts[..] {
            [] => {
                let whole = crate::Part::new("", request.resources.clone()).count(request.count);
                let whole = crate::Part { min_count: request.min_count, ..whole };
                [PartSpec::new(None, &whole, &request, topology.is_some())?].into()
            }
            named => {
                let check = |part: &crate::Part| {
                    let checked = Name::new(&part.name).and_then(|name| {
                        PartSpec::new(Some(name), part, &request, topology.is_some())
                    });
                    checked
                        .map_err(|error| error.within(format_args!("part {}", Quoted(&part.name))))
                };
                named.iter().map(check).collect::<Result<_>>()?
            }
        };
        if let Some((_, twice)) = parts
            .iter()
            .enumerate()
            .find(|(at, part)| parts[..*at].iter().any(|p| p.name == part.name))
        {
            let name = twice.name.as_ref().map_or("", Name::as_str);
            return Err(Error::invalid(format_args!("there are two parts {}", Quoted(name))));
        }
        let since = request.since.take().map(|time| Time::default().after(time));
        let is_repair = std::mem::take(&mut request.repair);
        if is_repair && !request.gang {
            return Err(Error::invalid("`repair` is for gangs; set `gang`"));
        }
        let spec = Self { request, since, is_repair, parts, topology };
        if spec.request.gang {
            let tasks = spec.parts.iter().fold(0u64, |sum, part| sum.saturating_add(part.count));
            check_limit(
                "tasks in a gang",
                usize::try_from(tasks).unwrap_or(usize::MAX),
                Limits::PLACEMENTS,
            )?;
        }

        Ok(spec)
    }

    pub fn as_sent(&self) -> Request {
        Request {
            since: self.since.map(Time::elapsed),
            repair: self.is_repair,
            ..self.request.clone()
        }
    }

    pub fn in_role(&self, role: &Role) -> Arc<Self> {
        Arc::new(Self { request: self.request.clone().role(role), ..self.clone() })
    }

    /// The index of the part with this name.
    pub fn part_named(&self, name: &Option<Name>) -> Option<usize> {
        self.parts.iter().position(|part| part.name == *name)
    }

    /// By part, how many tasks were asked for.
    pub fn counts(&self) -> SmallVec<[u64; 1]> {
        self.parts.iter().map(|part| part.count).collect()
    }

    /// Fails unless a gang could start from so many tasks of each part alone.
    pub fn check_minimum(&self, counts: &[u64]) -> Result<()> {
        for (PartSpec { min_count, .. }, count) in self.parts.iter().zip(counts) {
            if let Some(least) = min_count.filter(|least| least > count) {
                let message =
                    format_args!("min_count is {least}, which is more than the count of {count}");
                return Err(Error::invalid(message));
            }
        }
        match self
            .parts
            .iter()
            .zip(counts)
            .all(|(part, &count)| part.min_count.unwrap_or(count) == 0)
        {
            true => Err(Error::invalid("the gang's minimum is 0; it must be at least 1")),
            false => Ok(()),
        }
    }

    /// How many tasks were asked for.
    pub fn count(&self) -> u64 {
        self.parts.iter().map(|part| part.count).sum()
    }

    /// Whether tasks may join the gang after it has started.
    #[inline]
    pub fn is_elastic(&self) -> bool {
        self.parts.iter().any(|part| part.min_count.is_some())
    }

    pub fn traits(&self) -> Traits {
        let (request, is_balanced) = (&self.request, !self.request.spread_over.is_empty());
        let mem = || {
            self.parts[0]
                .shape
                .needs
                .iter()
                .find(|need| need.0.as_str() == "mem")
                .map_or(0, |need| saturate(need.1))
        };
        Traits {
            strategy: request.strategy.unwrap_or(if is_balanced {
                Strategy::Spread
            } else {
                Strategy::Pack
            }),
            is_balanced,
            is_elastic: self.is_elastic(),
            is_preemptible: request.preemptible,
            duration: RunTime::of(request.duration),
            is_capped: request.max_per_agent.is_some()
                || self.parts.iter().any(|part| part.max_per_agent.is_some()),
            mem: request.parts.is_empty().then(mem),
        }
    }
}

pub fn check_duration(duration: Option<Duration>) -> Result<()> {
    match duration.map(|duration| Time::default().after(duration)) {
        Some(Time(0)) => Err(Error::invalid("duration is 0; leave it out if it is not known")),
        _ => Ok(()),
    }
}

fn check_cap(max_per_agent: Option<u64>) -> Result<()> {
    match max_per_agent {
        Some(0) => Err(Error::invalid("max_per_agent is 0; leave it out for no cap")),
        _ => Ok(()),
    }
}

impl PartSpec {
    /// How many of its tasks a fresh gang starts with.
    pub fn minimum(&self) -> u64 {
        self.min_count.unwrap_or(self.count)
    }

    fn new(
        name: Option<Name>,
        part: &crate::Part,
        request: &Request,
        needs_topology: bool,
    ) -> Result<Self> {
        check_cap(part.max_per_agent)?;
        let tolerates = Taints::new(request.tolerates.iter().chain(&part.tolerates))?;
        let admission = |of_request: &Constraints, of_part: &Constraints| {
            Arc::new(Admission {
                needs_topology,
                ..Admission::for_request([of_request.clone(), of_part.clone()], tolerates.clone())
            })
        };
        let has_preference = !request.prefer.is_empty() || !part.prefer.is_empty();
        Ok(Self {
            name,
            shape: TaskShape::new(&part.resources, &request.all_of)?,
            admission: admission(&request.constraints, &part.constraints),
            preference: has_preference.then(|| admission(&request.prefer, &part.prefer)),
            max_per_agent: part.max_per_agent,
            // A count of 0 withdraws the whole request.
            count: if request.count == 0 { 0 } else { part.count },
            min_count: part.min_count,
        })
    }
}
