//! Which nodes the job of a row may run on.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::amount::{Amount, Kind};
use super::draft::Remark;
use super::field::{Field, items};
use super::job_cells::JobCells;
use super::taints::Taint;
use super::{kubernetes, slurm};
use crate::Limits;
use crate::simulate::cluster::Cluster;
use crate::simulate::trace::NodeFilter;

pub struct FilterReader<'a> {
    node_models: BTreeSet<&'a str>,
    /// For each model that a job has named, the nodes' models that it stands for.
    known_models: HashMap<String, Vec<String>>,
    /// The nodes' taints by their keys.
    taints: BTreeMap<&'a str, BTreeSet<&'a str>>,
    lists_slices: bool,
}

impl<'a> FilterReader<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut taints = BTreeMap::<_, BTreeSet<_>>::new();
        for taint in cluster.open_groups().flat_map(|group| &group.taints) {
            taints.entry(Taint::parse(taint).key).or_default().insert(taint.as_str());
        }
        Self {
            node_models: cluster.groups.iter().filter_map(|group| group.model.as_deref()).collect(),
            known_models: HashMap::new(),
            taints,
            lists_slices: slurm::lists_slices(cluster),
        }
    }

    pub fn read(
        &mut self,
        cells: JobCells<'_>,
        amounts: &[Amount<'_>],
        remarks: &mut Vec<Remark>,
    ) -> Result<NodeFilter, String> {
        // The model that a job was given is no constraint; only one that it asked for is.
        let mut named: Vec<&str> = items(cells.whole_text(Field::Models)?).collect();
        for field in [Field::ReqTres, Field::ReqGres] {
            let list = slurm::List::of(cells, field)?;
            named.extend(list.models().filter(|name| self.lists_slices || !slurm::is_slice(name)));
        }
        let mut models = BTreeSet::new();
        if !self.node_models.is_empty() {
            named.into_iter().for_each(|model| models.extend(self.models_called(model)));
        } else if !named.is_empty() {
            remarks.push("asked for a GPU model, which is ignored as the nodes name none");
        }
        if models.len() > Limits::CLAUSES {
            return Err(format!("the job names over {} GPU models", Limits::CLAUSES));
        }
        Ok(NodeFilter {
            models,
            tolerates: self.tolerated(cells.whole_text(Field::Tolerates)?, amounts),
        })
    }

    /// The nodes' model of this name, or else those that have it among their words, as
    /// `Tesla-V100-SXM2` has `V100`. A name that matches none stays, and no node will meet it.
    fn models_called(&mut self, name: &str) -> Vec<String> {
        let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
        let models = self.known_models.entry(name.to_lowercase()).or_insert_with_key(|name| {
            let near = self.node_models.iter().filter(|model| words(model).contains(&words(name)));
            let near: Vec<_> = near.map(|&model| model.to_owned()).collect();
            if near.is_empty() || near.contains(name) { vec![name.clone()] } else { near }
        });
        models.clone()
    }

    /// Kubernetes also lets a pod that asks for an extended resource, such as `google.com/tpu`,
    /// tolerate the taint that is named for it.
    fn tolerated(&self, tolerations: &str, amounts: &[Amount<'_>]) -> BTreeSet<String> {
        let is_asked = |key: &str| {
            amounts.iter().any(|Amount { measure, .. }| match measure.kind {
                Kind::Gpus => kubernetes::is_gpu(key),
                _ => key.contains('/') && key.eq_ignore_ascii_case(&measure.resource),
            })
        };
        let implied = self.taints.keys().filter(|key| is_asked(key)).map(|key| Taint::parse(key));
        let matched = Taint::list(tolerations).chain(implied).flat_map(|toleration| {
            let with_key = self.taints.get(toleration.key).into_iter().flatten();
            with_key.filter(move |taint| toleration.tolerates(&Taint::parse(taint)))
        });
        matched.map(|&taint| taint.to_owned()).collect()
    }
}
