//! The scheduler on a model of the API server, with a clock that tests move.

mod gangs;
mod histories;
mod pods;
mod teams;

use std::collections::BTreeSet;
use std::time::Duration;

use fairshard_kubernetes::objects::{
    Ask, Change, Group, GroupKind, Node, NodeName, ObjectName, Pod, VolumeName, bound_volume,
    parse_selector, volume_filter,
};
use fairshard_kubernetes::scheduler::{Action, Scheduler};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::objects::{Edit, GPUS_PER_NODE, Pods, name_of, node};

const EPOCH: Duration = Duration::from_secs(1_800_000_000);

#[derive(Default)]
pub struct Model {
    scheduler: Scheduler,
    pods: Pods,
    /// All objects but pods, in the order in which they were put.
    others: Vec<Value>,
    elapsed: Duration,
    made: u64,
    policy_faults: Vec<String>,
}

impl Model {
    fn with_nodes(nodes: &[&str]) -> Self {
        let mut model = Self::default();
        model.put_all(nodes.iter().map(|name| node(name)));
        model
    }

    fn timestamp(&self) -> String {
        Timestamp::from_second((EPOCH + self.elapsed).as_secs() as i64).unwrap().to_string()
    }

    fn put(&mut self, object: Value) {
        self.made += 1;
        let fresh = json!({"uid": self.made.to_string(), "creationTimestamp": self.timestamp()});
        let object = json!({"metadata": fresh}).with(object);
        self.scheduler.apply(change(&object, true));
        if object["kind"] == "Pod" {
            self.pods.0.insert(name_of(&object).into(), object);
        } else {
            self.others.push(object);
        }
    }

    pub fn put_all(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.put(object));
    }

    fn edit(&mut self, pod: &str, patch: Value) {
        self.put(self.pods.0[pod].clone().with(patch));
    }

    fn remove(&mut self, job: &str) {
        for pod in Vec::from_iter(self.pods.of(job).cloned()) {
            self.pods.0.remove(name_of(&pod));
            self.scheduler.apply(change(&pod, false));
        }
    }

    fn remove_node(&mut self, name: &str) {
        self.others.retain(|object| name_of(object) != name);
        self.scheduler.apply(change(&node(name), false));
    }

    fn restart(&mut self) {
        self.scheduler = Scheduler::default();
        for object in self.pods.0.values().chain(&self.others) {
            self.scheduler.apply(change(object, true));
        }
    }

    fn round(&mut self) -> Vec<Action> {
        self.scheduler.round(EPOCH + self.elapsed)
    }

    /// Lets time pass, with every action carried out. Evicted pods stop, but do not go by themselves.
    fn run(&mut self, seconds: u64) -> &Pods {
        let end = self.elapsed + Duration::from_secs(seconds);
        for _ in 0..100_000 {
            let next = self.scheduler.next_round().map(|time| time.saturating_sub(EPOCH));
            let Some(next) = next.filter(|&next| next <= end) else {
                self.elapsed = end;
                return &self.pods;
            };
            self.elapsed = self.elapsed.max(next);
            self.round().into_iter().for_each(|action| self.carry_out(action));
        }
        panic!("the scheduler never rests");
    }

    /// Runs until every waiting pod has been told why it waits.
    fn settle(&mut self) -> &Pods {
        self.run(20)
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Bind(bindings) => {
                for binding in bindings {
                    let (name, node) = (&*binding.pod.name.name, &*binding.node.0);
                    assert_eq!(self.pods.0[name]["spec"]["nodeName"], Value::Null);
                    let status = json!({"startTime": self.timestamp()});
                    self.edit(name, json!({"spec": {"nodeName": node}, "status": status}));
                    assert!(self.pods.gpus_on(node) <= GPUS_PER_NODE, "{node} is overcommitted");
                }
            }
            Action::Evict { pods, .. } => {
                for pod in pods {
                    self.edit(
                        &pod.name.name,
                        json!({"metadata": {"deletionTimestamp": self.timestamp()}}),
                    );
                }
            }
            Action::Tell { pod, message, .. } => {
                let condition =
                    json!({"type": "PodScheduled", "status": "False", "message": message});
                self.edit(&pod.name.name, json!({"status": {"conditions": [condition]}}));
            }
            Action::RejectPolicy(fault) => self.policy_faults.push(fault),
        }
    }

    /// Every node that would take a pod: those that get one of so many copies, which all want one port.
    pub fn admitted_nodes(&mut self, pod: &Value, copies: usize) -> BTreeSet<String> {
        let mut pod = Box::new(read_pod(pod).unwrap());
        pod.ask.ports.push(fairshard::Resource::ranges("SCTP-ports", [9..=9]).unwrap());
        let name =
            |index| ObjectName { namespace: "vision".into(), name: format!("copy-{index}").into() };
        let mut nodes = BTreeSet::new();
        for index in 0..copies {
            self.scheduler.apply(Change::Pod(name(index), Some(pod.clone())));
            let Some(Action::Bind(bindings)) = self.round().into_iter().next() else { break };
            assert!(nodes.insert(bindings[0].node.to_string()));
        }
        (0..=nodes.len()).for_each(|index| self.scheduler.apply(Change::Pod(name(index), None)));
        nodes
    }
}

fn typed<T: DeserializeOwned>(object: &Value) -> T {
    T::deserialize(object).unwrap()
}

fn read_pod(pod: &Value) -> Option<Pod> {
    Pod::read(typed(pod), "fairshard")
}

fn ask_of(pod: &Value) -> Ask {
    read_pod(pod).unwrap().ask
}

fn change(object: &Value, exists: bool) -> Change {
    let (name, now) = (ObjectName::of(&typed(&object["metadata"])), exists.then_some(object));
    match object["kind"].as_str().unwrap() {
        "Pod" => Change::Pod(name, now.and_then(read_pod).map(Box::new)),
        "Node" => {
            let pool = parse_selector("pool=gpu").unwrap();
            Change::Node(NodeName(name.name), now.map(|it| Node::read(typed(it), &pool)))
        }
        "PersistentVolumeClaim" => Change::Claim(name, now.map(|it| bound_volume(typed(it)))),
        "PersistentVolume" => {
            Change::Volume(VolumeName(name.name), now.map(|it| volume_filter(typed(it))))
        }
        "ConfigMap" => Change::Policy(now.map(|it| typed(&it["data"]["policy.yaml"]))),
        _ => {
            let mut kinds = GroupKind::ALL.into_iter();
            let kind = kinds.find(|kind| object["apiVersion"] == kind.api().api_version()).unwrap();
            Change::Group(kind.name(&name), now.and_then(|it| Group::read(kind, &it["spec"])))
        }
    }
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
