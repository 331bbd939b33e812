//! Generated pods and nodes, for which this scheduler must admit just the nodes that kube-scheduler does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;

use fastrand::Rng;
use serde_json::{Value, json};

use super::api::{Api, sandbox, url};
use super::eventually;
use super::process::KubeScheduler;
use crate::objects::{Edit, GPU, container, name_of, node, node_of, object};
use crate::offline::Model;

const NODES: usize = 200;
const PODS: usize = 300;
const VOLUMES: usize = 6;

/// With one plugin that scores, kube-scheduler logs a score for each node that has passed its filters.
const CONFIGURATION: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 100
profiles:
  - schedulerName: fairshard
    plugins: {score: {disabled: [{name: '*'}], enabled: [{name: ImageLocality}]}}
";

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn it_admits_just_the_nodes_that_kube_scheduler_does() {
    let (api, mut random) = (Api::connect("admin").await, Generator(Rng::with_seed(1)));
    api.clear().await;
    let mut objects: Vec<_> = (0..NODES).map(|index| random.node(index)).collect();
    objects.extend((0..NODES).map(|index| random.resident(index)));
    objects.extend((0..VOLUMES).flat_map(|index| random.volume(index)));
    // Both schedulers see the objects as the API server has stored them, with its defaults.
    let mut model = Model::default();
    model.put_all(api.create_all(objects).await);

    let client = json!({"kubeconfig": sandbox("admin"), "qps": 5000, "burst": 5000});
    let file = sandbox("scheduler.yaml");
    fs::write(&file, format!("{CONFIGURATION}clientConnection: {client}")).unwrap();
    let config = format!("--config={}", file.display());
    let _reference = KubeScheduler::start(&[&config, "--vmodule=schedule_one=10"]);
    let open = async || File::open(sandbox("kube-scheduler.log")).ok();
    let mut log = eventually("kube-scheduler has a log", open).await;

    let (mut pairs, mut selective) = (0, 0);
    for index in 0..PODS {
        let pod = random.pod();
        // kube-scheduler may still count the last pod for a moment. A true difference shows every time.
        for attempt in 1.. {
            let named = json!({"metadata": {"name": format!("probe-{index}-{attempt}")}});
            let stored = api.create(pod.clone().with(named)).await;
            let ours = model.admitted_nodes(&stored, NODES);
            let theirs = admitted_by_kube_scheduler(&api, &stored, &mut log).await;
            if ours == theirs {
                pairs += ours.len();
                selective += usize::from(!ours.is_empty());
                break;
            }
            let differing: Vec<_> = ours.symmetric_difference(&theirs).collect();
            assert!(
                attempt < 5,
                "{} against {}, on {differing:?}: {pod}",
                ours.len(),
                theirs.len()
            );
        }
    }
    println!("{pairs} of {} pairs are admitted; {selective} pods fit somewhere", NODES * PODS);
    assert!(selective > PODS / 2 && pairs < NODES * PODS / 2, "the cases are too much alike");
}

async fn admitted_by_kube_scheduler(api: &Api, pod: &Value, log: &mut File) -> BTreeSet<String> {
    let decided = eventually("kube-scheduler decides", async || {
        let now = api.call("GET", &url(pod), &Value::Null).await.ok()?;
        now["status"]["conditions"].is_array().then_some(now)
    })
    .await;
    api.delete(pod, json!({"gracePeriodSeconds": 0})).await;
    let (mut lines, mark) = (String::new(), format!("pod=\"vision/{}\"", name_of(pod)));
    log.read_to_string(&mut lines).unwrap();
    let scored = lines.lines().filter(|line| line.contains("final score") && line.contains(&mark));
    let scored = scored.filter_map(|line| line.split("node=\"").nth(1)?.split('"').next());
    // A node that is the only one to pass is not scored.
    scored.chain(node_of(&decided)).map(String::from).collect()
}

struct Generator(Rng);

const LABELS: [(&str, &[&str]); 4] = [
    ("zone", &["z1", "z2", "z3", "z4", "z5", "z6"]),
    ("model", &["a100", "a1.0", "h100", "l-4", ""]),
    ("cuda", &["12.1", "12.10", "12", "012", "1e1"]),
    ("cores", &["8", "16", "016", "32", "16.5", "many"]),
];
const TAINTS: [&str; 3] = ["dedicated", "example.com/faulty", "node.kubernetes.io/unschedulable"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

impl Generator {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.0.usize(..items.len())].clone()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.0.u32(..times) == 0
    }

    fn up_to(&mut self, most: usize, make: impl Fn(&mut Self, usize) -> Value) -> Vec<Value> {
        (0..self.0.usize(..=most)).map(|index| make(self, index)).collect()
    }

    fn node(&mut self, index: usize) -> Value {
        let mut node = node(&format!("n{index}"));
        for (key, values) in LABELS {
            if !self.one_in(6) {
                node = node.labels(json!({key: self.pick(values)}));
            }
        }
        let mut taints = Vec::new();
        for key in &TAINTS[..2] {
            if self.one_in(4) {
                let (value, effect) = (self.pick(&["", "a", "b"]), self.pick(&EFFECTS));
                taints.push(json!({"key": key, "value": value, "effect": effect}));
            }
        }
        let room = json!({
            "cpu": self.pick(&["2", "3500m", "4", "16"]),
            "memory": self.pick(&["2Gi", "2147483647", "3G", "4000Mi", "64Gi"]),
            "ephemeral-storage": self.pick(&["0", "10G", "10Gi"]),
            "hugepages-2Mi": self.pick(&["0", "4Mi", "1Gi"]),
            "pods": self.pick(&["1", "2", "110", "110", "110"]),
            GPU: self.pick(&["0", "2", "8"]),
        });
        node.spec(json!({"taints": taints, "unschedulable": self.one_in(10)}))
            .with(json!({"status": {"capacity": room, "allocatable": room}}))
    }

    /// A pod of another scheduler's, which is bound already.
    fn resident(&mut self, index: usize) -> Value {
        let path = format!("{}/resident-{index}", self.pick(&["vision", "speech"]));
        let node = format!("n{}", self.0.usize(..NODES));
        let pod = object("v1", "Pod", &path).spec(self.demand()).spec(json!({"nodeName": node}));
        if !self.one_in(10) {
            return pod;
        }
        let term = json!({
            "topologyKey": self.pick(&["zone", "kubernetes.io/hostname"]),
            "labelSelector": {"matchLabels": {"app": self.pick(&["x", "y"])}},
        });
        let reach =
            [json!({}), json!({"namespaces": ["vision"]}), json!({"namespaceSelector": {}})];
        let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term.with(self.pick(&reach))]});
        pod.spec(json!({"affinity": {"podAntiAffinity": terms}}))
    }

    fn volume(&mut self, index: usize) -> [Value; 2] {
        let (name, size) = (format!("data-{index}"), json!({"storage": "1Gi"}));
        let volume = object("v1", "PersistentVolume", &name).spec(json!({
            "accessModes": ["ReadWriteMany"],
            "capacity": size,
            "hostPath": {"path": "/data"},
            "nodeAffinity": {"required": self.node_selector(false)},
        }));
        let claim = object("v1", "PersistentVolumeClaim", &format!("vision/{name}"))
            .annotations(json!({"pv.kubernetes.io/bind-completed": "yes"}))
            .spec(json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": size}, "volumeName": name}));
        [volume, claim]
    }

    fn pod(&mut self) -> Value {
        let mut spec = self.demand().with(json!({
            "schedulerName": "fairshard",
            "tolerations": self.up_to(3, |random, _| random.toleration()),
        }));
        if self.one_in(4) {
            let (key, values) = self.pick(&LABELS);
            spec["nodeSelector"] = json!({key: self.pick(values)});
        }
        if self.one_in(2) {
            let required =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": self.node_selector(true)});
            spec["affinity"] = json!({"nodeAffinity": required});
        }
        if self.one_in(5) {
            let claim = json!({"claimName": format!("data-{}", self.0.usize(..VOLUMES))});
            spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": claim}]);
        }
        object("v1", "Pod", "vision/probe")
            .labels(json!({"app": self.pick(&["x", "y", "z"])}))
            .spec(spec)
    }

    fn demand(&mut self) -> Value {
        let mut containers = self.up_to(1, |random, _| random.container("second", 81));
        containers.push(self.container("main", 80));
        let init = self.up_to(2, |random, index| {
            let policy = random.pick(&[json!({}), json!({"restartPolicy": "Always"})]);
            random.container(&format!("init-{index}"), 82 + index).with(policy)
        });
        let mut spec = json!({"containers": containers, "initContainers": init});
        // A pod's own requests may not leave out the huge pages of its containers.
        if self.one_in(6) && !spec.to_string().contains("hugepages") {
            spec["resources"] = json!({"requests": {"cpu": "4"}});
        }
        spec
    }

    fn container(&mut self, name: &str, port: usize) -> Value {
        let mut requests = json!({
            "cpu": self.pick(&["0", "100m", "0.5", "1"]),
            "memory": self.pick(&["1500m", "512Mi", "1G", "1Gi", "1e9"]),
        });
        for (name, amount) in [(GPU, "2"), ("hugepages-2Mi", "4Mi"), ("ephemeral-storage", "10Gi")]
        {
            if self.one_in(10) {
                requests[name] = amount.into();
            }
        }
        let protocol = self.pick(&["TCP", "UDP"]);
        let port = json!({"containerPort": port, "hostPort": port, "protocol": protocol});
        container(name, requests)
            .with(json!({"ports": Vec::from_iter(self.one_in(3).then_some(port))}))
    }

    fn toleration(&mut self) -> Value {
        let effect = self.pick(&["", "", EFFECTS[0], EFFECTS[1], EFFECTS[2]]);
        let (key, value) = (self.pick(&TAINTS), self.pick(&["", "a", "b"]));
        self.pick(&[
            json!({"operator": "Exists", "effect": effect}),
            json!({"operator": "Exists", "effect": effect, "key": key}),
            json!({"operator": "Equal", "effect": effect, "key": key, "value": value}),
            json!({"effect": effect, "key": key, "value": value}),
        ])
    }

    fn node_selector(&mut self, may_name_nodes: bool) -> Value {
        let mut terms = self.up_to(2, |random, _| {
            let mut term = json!({"matchExpressions": random.up_to(2, |it, _| it.requirement())});
            if may_name_nodes && random.one_in(5) {
                let name = format!("n{}", random.0.usize(..NODES));
                let operator = random.pick(&["In", "NotIn"]);
                term["matchFields"] =
                    json!([{"key": "metadata.name", "operator": operator, "values": [name]}]);
            }
            term
        });
        terms.push(json!({"matchExpressions": [self.requirement()]}));
        json!({"nodeSelectorTerms": terms})
    }

    fn requirement(&mut self) -> Value {
        let (key, known) = self.pick(&LABELS);
        let operator = self.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let (key, values) = match operator {
            "Exists" | "DoesNotExist" => (key, json!([])),
            "Gt" | "Lt" => (self.pick(&["cores", "cuda"]), json!([self.pick(&["8", "12", "16"])])),
            // So many names do not fit in one pattern.
            _ if self.one_in(8) => {
                let names =
                    (0..400).step_by(self.0.usize(1..3)).map(|index| format!("n{}", index * 3));
                ("kubernetes.io/hostname", names.collect())
            }
            _ => (key, (0..self.0.usize(1..4)).map(|_| self.pick(known)).collect()),
        };
        json!({"key": key, "operator": operator, "values": values})
    }
}
