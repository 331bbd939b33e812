//! A round's placements as Python objects. They share what they can, since a large round's time goes
//! to making objects and to the collector that counts them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fairshard::{AgentId, Allocator, FrameworkId, Placement};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString};
use rustc_hash::FxHashMap;

use crate::resources::Resources;

/// Placements with the names that they need, so that the allocator can be unlocked.
pub struct Placements {
    tasks: Vec<Placement>,
    frameworks: FxHashMap<FrameworkId, String>,
    agents: FxHashMap<AgentId, String>,
}

/// What the tasks of one request have in common, and the latest one's resources.
struct Request<'py> {
    framework: Bound<'py, PyString>,
    role: Bound<'py, PyString>,
    name: Bound<'py, PyString>,
    resources: Bound<'py, Resources>,
}

impl Placements {
    pub fn new(tasks: Vec<Placement>, allocator: &Allocator) -> Self {
        let (mut frameworks, mut agents) = (FxHashMap::default(), FxHashMap::default());
        for &Placement { framework, agent, .. } in &tasks {
            frameworks
                .entry(framework)
                .or_insert_with(|| allocator.framework_name(framework).unwrap_or_default().into());
            agents
                .entry(agent)
                .or_insert_with(|| allocator.agent_name(agent).unwrap_or_default().into());
        }
        Self { tasks, frameworks, agents }
    }

    pub fn into_list<'py>(self, class: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let (py, mut requests) = (class.py(), FxHashMap::<_, Request<'py>>::default());
        let agents: FxHashMap<_, _> =
            self.agents.iter().map(|(id, name)| (id, PyString::new(py, name))).collect();
        let list = PyList::empty(py);
        for task in &self.tasks {
            let resources = || Bound::new(py, Resources(task.resources.clone()));
            let request = match requests.entry((task.framework, Arc::as_ptr(&task.request))) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Request {
                    framework: PyString::new(py, &self.frameworks[&task.framework]),
                    role: PyString::new(py, task.role.as_str()),
                    name: PyString::new(py, &task.request),
                    resources: resources()?,
                }),
            };
            if request.resources.get().0 != task.resources {
                request.resources = resources()?;
            }
            let Request { framework, role, name, resources } = &*request;
            let fractions = fractions_of(py, task)?;
            list.append(class.call1((
                framework,
                role,
                name,
                task.number,
                &agents[&task.agent],
                resources,
                fractions,
                task.part(),
            ))?)?;
        }
        Ok(list)
    }
}

fn fractions_of<'py>(py: Python<'py>, task: &Placement) -> PyResult<Bound<'py, PyDict>> {
    let fractions = PyDict::new(py);
    for part in task.fractions() {
        fractions
            .set_item(part.name(), [(part.member(), part.amount().to_f64())].into_py_dict(py)?)?;
    }
    Ok(fractions)
}
