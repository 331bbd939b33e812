//! Taints, which keep out all who do not tolerate them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Limits;
use crate::error::{Error, Result, check_label, check_limit};

/// The taints that an agent has, or that someone tolerates, in order and each once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Taints(Arc<[String]>);

impl Taints {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let mut names: Vec<_> = names.into_iter().collect();
        check_limit("taints", names.len(), Limits::CLAUSES)?;
        names.iter().try_for_each(|name| check_label("taint", name))?;
        names.sort_unstable();
        names.dedup();
        Ok(if names.is_empty() {
            Self::default()
        } else {
            Self(names.into_iter().cloned().collect())
        })
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    #[cfg(feature = "snapshot")]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first of these taints that is not among the `tolerated`.
    pub fn first_outside(&self, tolerated: &Self) -> Option<&String> {
        self.0.iter().find(|taint| tolerated.0.binary_search(taint).is_err())
    }
}

impl TryFrom<Vec<String>> for Taints {
    type Error = Error;

    fn try_from(names: Vec<String>) -> Result<Self> {
        Self::new(&names)
    }
}
