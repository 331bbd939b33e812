//! Which nodes a pod may go on: selectors and affinity as constraints, and tolerations.

use anyhow::{Context, Result, bail, ensure};
use fairshard::{Constraint, Constraints, Field, Limits};
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodSpec, Toleration};

use super::Taint;

/// What a pod's own spec says of nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Rules {
    /// A node must pass all of these.
    pub filters: Vec<NodeFilter>,
    tolerations: Vec<Toleration>,
}

impl Rules {
    pub(super) fn of(spec: &PodSpec) -> Self {
        let selected = spec.node_selector.iter().flatten();
        let selector = selected.map(|(key, value)| Requirement::one_of(key, [value.as_str()]));
        let affinity = spec.affinity.as_ref().and_then(|affinity| {
            affinity
                .node_affinity
                .as_ref()?
                .required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let filters = [NodeFilter::all(selector)].into_iter().chain(affinity.map(NodeFilter::from));
        Self {
            filters: filters.collect(),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
        }
    }

    pub fn tolerate(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            let covers = |field: &Option<String>, actual: &str| {
                field.as_deref().is_none_or(|stated| stated.is_empty() || stated == actual)
            };
            let is_value_right = match toleration.operator.as_deref() {
                None | Some("" | "Equal") => {
                    toleration.value.as_deref().unwrap_or("") == taint.value
                }
                Some(operator) => operator == "Exists",
            };
            is_value_right
                && covers(&toleration.key, &taint.key)
                && covers(&toleration.effect, &taint.effect)
        })
    }
}

/// A node passes if it meets all requirements of any one term.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeFilter(Vec<Vec<Requirement>>);

impl NodeFilter {
    pub fn all(requirements: impl IntoIterator<Item = Requirement>) -> Self {
        Self(vec![requirements.into_iter().collect()])
    }

    /// Adds a requirement that every node must meet.
    pub(super) fn require(&mut self, requirement: &Requirement) {
        self.0.iter_mut().for_each(|term| term.push(requirement.clone()));
    }

    /// The constraints that admit just the nodes which pass all of `filters`.
    pub fn compile<'a>(filters: impl IntoIterator<Item = &'a Self>) -> Result<Constraints> {
        let mut all = vec![vec![]];
        for Self(terms) in filters {
            let mut any = Groups::new();
            for term in terms {
                any.extend(term.iter().try_fold(vec![vec![]], |so_far, requirement| {
                    both(&so_far, &requirement.groups()?)
                })?);
            }
            all = both(&all, &any)?;
        }
        ensure!(!all.is_empty(), "its node affinity matches no node");
        let is_unconstrained = all.iter().any(Vec::is_empty);
        Ok(if is_unconstrained { Constraints::default() } else { Constraints::any(all)? })
    }
}

impl From<&NodeSelector> for NodeFilter {
    fn from(selector: &NodeSelector) -> Self {
        let terms = selector.node_selector_terms.iter().map(|term| {
            let on_labels =
                term.match_expressions.iter().flatten().cloned().map(Requirement::Label);
            let on_name = term.match_fields.iter().flatten().cloned().map(Requirement::Name);
            on_labels.chain(on_name).collect::<Vec<_>>()
        });
        // In Kubernetes an empty term matches no node.
        Self(terms.filter(|term| !term.is_empty()).collect())
    }
}

/// One test of a node.
#[derive(Debug, Clone, PartialEq)]
pub enum Requirement {
    Label(NodeSelectorRequirement),
    /// The only field that Kubernetes lets a term test is the node's name.
    Name(NodeSelectorRequirement),
}

/// Constraints in the allocator's form: all of any one group must hold.
type Groups = Vec<Vec<Constraint>>;

impl Requirement {
    pub fn one_of<'a>(key: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::on_label(key, "In", values)
    }

    pub fn none_of<'a>(key: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::on_label(key, "NotIn", values)
    }

    fn on_label<'a>(key: &str, operator: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let values = Some(values.into_iter().map(String::from).collect());
        Self::Label(NodeSelectorRequirement { key: key.into(), operator: operator.into(), values })
    }

    fn groups(&self) -> Result<Groups> {
        let (field, test) = match self {
            Self::Label(test) => (Field::Attribute(&test.key), test),
            Self::Name(test) => (Field::Hostname, test),
        };
        let values = test.values.as_deref().unwrap_or_default();
        Ok(match test.operator.as_str() {
            "In" => any_of(field, values)?.into_iter().map(|one| vec![one]).collect(),
            "NotIn" => vec![any_of(field, values)?.into_iter().map(Constraint::negated).collect()],
            "Exists" => vec![vec![Constraint::exists(field)?]],
            "DoesNotExist" => vec![vec![Constraint::exists(field)?.negated()]],
            operator @ ("Gt" | "Lt") => {
                // The allocator compares floats, which hold whole numbers exactly up to 2^53.
                let bound = values.first().and_then(|value| value.parse::<i64>().ok());
                let bound =
                    bound.filter(|bound| bound.unsigned_abs() < 1 << 53).with_context(|| {
                        format!("{operator} on {:?} needs a whole number below 2^53", test.key)
                    })?;
                let comparison = match operator {
                    "Gt" => Constraint::at_least(field, (bound + 1) as f64)?,
                    _ => Constraint::at_most(field, (bound - 1) as f64)?,
                };
                vec![vec![comparison, Constraint::matches(field, "0*[0-9]{1,18}")?]]
            }
            other => bail!("the operator {other:?} is not known"),
        })
    }
}

/// Constraints of which one holds if the field has one of `values`. A long list needs several patterns.
fn any_of(field: Field<'_>, values: &[String]) -> fairshard::Result<Vec<Constraint>> {
    if let [value] = values {
        return Ok(vec![Constraint::equals(field, value)?]);
    }
    let mut patterns: Vec<String> = Vec::new();
    for value in values.iter().map(|value| regex_syntax::escape(value).replace(r"\-", "-")) {
        match patterns.last_mut() {
            Some(last) if last.len() + value.len() < Limits::NAME_BYTES => {
                last.extend(["|", &value])
            }
            _ => patterns.push(value),
        }
    }
    patterns.iter().map(|pattern| Constraint::matches(field, pattern)).collect()
}

fn both(left: &Groups, right: &Groups) -> Result<Groups> {
    let most = Limits::CLAUSES;
    ensure!(left.len() * right.len() <= most, "its node affinity has over {most} alternatives");
    Ok(left.iter().flat_map(|a| right.iter().map(|b| [&a[..], &b[..]].concat())).collect())
}
