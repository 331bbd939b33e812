//! Says whether a job could ever run, whichever nodes are out of service at the time.

use std::collections::HashMap;

use super::trace::JobKind;
use crate::{Allocator, FrameworkSpec, Request, Verdict};

pub struct EmptyCluster<'a> {
    allocator: Allocator,
    /// An explanation visits every agent, so like jobs share one.
    answers: HashMap<JobKind<'a>, bool>,
}

impl<'a> EmptyCluster<'a> {
    /// `allocator` has all the nodes, and nothing else.
    pub fn new(allocator: Allocator) -> Self {
        Self { allocator, answers: HashMap::new() }
    }

    pub fn could_run(
        &mut self,
        kind: JobKind<'a>,
        describe: impl FnOnce() -> crate::Result<(FrameworkSpec, Request)>,
    ) -> crate::Result<bool> {
        if let Some(&known) = self.answers.get(&kind) {
            return Ok(known);
        }
        let (spec, request) = describe()?;
        let (framework, name) = (self.allocator.add_framework(spec)?, request.name.clone());
        self.allocator.request(framework, request)?;
        let verdict = self.allocator.explain_request(framework, &name)?.verdict;
        self.allocator.remove_framework(framework)?;
        Ok(*self.answers.entry(kind).or_insert(verdict != Verdict::Never))
    }
}
