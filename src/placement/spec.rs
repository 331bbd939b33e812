//! A request that has passed its checks. It does not change as the request is served.

use smallvec::{SmallVec, smallvec};

use super::shape::TaskShape;
use crate::cluster::Admission;
use crate::error::{Error, Result, check_label, check_limit};
use crate::resources::Name;
use crate::{Limits, Request, Strategy};

pub(crate) struct Spec {
    /// The request as it was sent.
    pub request: Request,
    pub(super) parts: SmallVec<[Part; 1]>,
}

/// The tasks of a request that are alike.
pub(super) struct Part {
    pub shape: TaskShape,
    pub admission: Admission,
    pub max_per_agent: Option<u64>,
    pub count: u64,
}

impl Spec {
    pub fn new(request: Request) -> Result<Self> {
        check_label("request name", &request.name)?;
        check_limit("levels of spread_over", request.spread_over.len(), Limits::DEPTH)?;
        request.spread_over.iter().try_for_each(|name| Name::new(name).map(drop))?;
        if request.gang {
            let tasks = usize::try_from(request.count).unwrap_or(usize::MAX);
            check_limit("tasks in a gang", tasks, Limits::PLACEMENTS)?;
        }
        if request.max_per_agent == Some(0) {
            return Err(Error::invalid("max_per_agent is 0; leave it out for no cap"));
        }
        let part = Part {
            shape: TaskShape::new(&request.resources, &request.all_of)?,
            admission: Admission::for_request(request.constraints.clone()),
            max_per_agent: request.max_per_agent,
            count: request.count,
        };
        Ok(Self { request, parts: smallvec![part] })
    }

    /// How many tasks were asked for.
    pub fn count(&self) -> u64 {
        self.parts.iter().map(|part| part.count).sum()
    }

    /// Whether the request's running tasks may limit where its next ones go.
    pub(super) fn is_capped(&self) -> bool {
        self.parts.iter().any(|part| part.max_per_agent.is_some())
    }

    #[inline]
    pub(super) fn strategy(&self) -> Strategy {
        let is_balanced = !self.request.spread_over.is_empty();
        self.request.strategy.unwrap_or(if is_balanced { Strategy::Spread } else { Strategy::Pack })
    }
}
