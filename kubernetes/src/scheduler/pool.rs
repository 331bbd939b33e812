//! The nodes: keeping the allocator's agents in step with them, and what keeps pods off them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fairshard::{AgentSpec, Allocator, Attributes, Limits};

use crate::objects::{
    AntiAffinity, Labels, Node, NodeFilter, NodeName, ObjectName, Pod, Requirement, Rules, Taint,
};

#[derive(Default)]
pub struct Pool {
    /// Every node of the cluster. Those with room are agents.
    nodes: HashMap<NodeName, Node>,
    /// How many nodes of the pool have each taint.
    taints: BTreeMap<Taint, usize>,
    /// The pods that keep others away, wherever they run.
    repelling: HashMap<ObjectName, (NodeName, Vec<AntiAffinity>)>,
    /// A waiting request may now tolerate or avoid the wrong things.
    pub are_requests_stale: bool,
}

impl Pool {
    /// Follows a node's change. Returns whether it has joined or left the pool.
    pub fn put(&mut self, name: &NodeName, new: Option<Node>, allocator: &mut Allocator) -> bool {
        let old = self.nodes.remove(name);
        let was_agent = allocator.agent_id(&name.0).is_some();
        if old != new {
            self.count_taints(old.as_ref(), new.as_ref());
            self.are_requests_stale |= self.repelling.values().any(|(node, _)| node == name);
            if let Err(error) = update_agent(name, old.as_ref(), new.as_ref(), allocator) {
                tracing::warn!(node = %name, "the node is left out of the pool: {error}");
                allocator.agent_id(&name.0).map(|agent| allocator.remove_agent(agent));
            }
        }
        self.nodes.extend(new.map(|node| (name.clone(), node)));
        was_agent != allocator.agent_id(&name.0).is_some()
    }

    fn count_taints(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node.filter(|node| node.room.is_some()));
        for taint in new.iter().flat_map(|node| &node.taints) {
            self.are_requests_stale |= !self.taints.contains_key(taint);
            *self.taints.entry(taint.clone()).or_default() += 1;
        }
        for taint in old.iter().flat_map(|node| &node.taints) {
            match self.taints.get_mut(taint) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.taints.remove(taint),
            }
        }
    }

    /// Follows the anti-affinity of a pod, which is `None` once it holds no room.
    pub fn follow_pod(&mut self, name: &ObjectName, pod: Option<&Pod>) {
        let pod = pod.filter(|pod| !pod.anti_affinity.is_empty());
        let new = pod.and_then(|pod| Some((pod.node.clone()?, pod.anti_affinity.clone())));
        self.are_requests_stale |= self.repelling.remove(name) != new;
        self.repelling.extend(new.map(|entry| (name.clone(), entry)));
    }

    /// A toleration can be a wildcard, but the allocator takes names. Leaving out those past its
    /// limit only keeps the pod off some nodes.
    pub fn tolerated(&self, rules: &Rules) -> impl Iterator<Item = String> {
        let tolerated = self.taints.keys().filter(|taint| rules.tolerate(taint));
        tolerated.take(Limits::CLAUSES).map(Taint::to_string)
    }

    /// Passes the nodes from which no running pod repels any of the pods with these labels.
    pub fn unrepelled(&self, namespace: &str, pods: &[&Labels]) -> NodeFilter {
        let mut forbidden = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (node, terms) in self.repelling.values() {
            for term in terms {
                let domain = self.nodes.get(node).and_then(|it| it.labels.get(&term.topology_key));
                if let Some(domain) = domain
                    && pods.iter().any(|labels| term.repels(namespace, labels))
                {
                    forbidden.entry(&term.topology_key).or_default().insert(domain);
                }
            }
        }
        NodeFilter::all(
            forbidden.into_iter().map(|(key, values)| Requirement::none_of(key, values)),
        )
    }
}

fn update_agent(
    name: &NodeName,
    old: Option<&Node>,
    new: Option<&Node>,
    allocator: &mut Allocator,
) -> fairshard::Result<()> {
    let agent = allocator.agent_id(&name.0);
    let Some(Node { labels, taints, room: Some(room) }) = new else {
        return agent.map_or(Ok(()), |agent| allocator.remove_agent(agent).map(drop));
    };
    let (attributes, taints) =
        (Attributes::from_text(labels)?, taints.iter().map(Taint::to_string));
    let Some(agent) = agent else {
        let spec = AgentSpec::new(&*name.0, room.clone()).attributes(attributes);
        return allocator.add_agent(taints.fold(spec, AgentSpec::taint)).map(drop);
    };
    if old.is_none_or(|old| old.room.as_ref() != Some(room)) {
        // Pods that no longer fit stay charged. It is for the kubelet to end them.
        allocator.resize_agent(agent, room.clone())?;
    }
    allocator.set_agent_attributes(agent, attributes)?;
    allocator.set_agent_taints(agent, taints)
}
