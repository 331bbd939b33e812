//! The real binary on a real control plane. The tests share that, so they must run one at a time.

mod api;
mod cost;
mod demo;
mod faults;
mod gangs;
mod kubelet;
mod operating;
mod parity;
mod process;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::api::Api;
use self::kubelet::Observed;
use crate::objects::{Edit, Pods, node};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(240);

/// Asks again and again until `check` has an answer.
async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = check().await {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A cluster with a fake kubelet, on which no node may ever be overcommitted.
struct Cluster {
    api: Api,
    observed: Arc<Mutex<Observed>>,
}

impl Cluster {
    /// Clears away what the last test has left, and adds these nodes.
    async fn with_nodes(nodes: &[&str]) -> Self {
        let api = Api::connect("admin").await;
        api.clear().await;
        api.create_all(nodes.iter().map(|name| node(name))).await;
        Self { observed: kubelet::start(&api), api }
    }

    fn pods(&self) -> Pods {
        self.observed.lock().unwrap().pods.clone()
    }

    async fn until(&self, what: &str, holds: impl Fn(&Pods) -> bool) -> Pods {
        let check = async || {
            let pods = &self.observed.lock().unwrap().pods;
            holds(pods).then(|| pods.clone())
        };
        eventually(what, check).await
    }

    async fn until_running(&self, job: &str, count: usize) -> Pods {
        self.until(&format!("{count} of {job} run"), |pods| pods.running(job) == count).await
    }

    async fn until_told(&self, job: &str, words: &str) -> Pods {
        self.until(&format!("{job} is told {words:?}"), |pods| pods.why(job).contains(words)).await
    }

    /// Deletes pods as a user would, and waits for the kubelet.
    async fn delete(&self, job: &str) {
        for pod in self.pods().of(job) {
            self.api.delete(pod, json!({})).await;
        }
        self.until(&format!("{job} is gone"), |pods| pods.of(job).next().is_none()).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let observed = self.observed.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if std::thread::panicking() {
            for (name, pod) in &observed.pods.0 {
                eprintln!("{name} on {}: {}", pod["spec"]["nodeName"], observed.pods.why(name));
            }
        } else {
            assert_eq!(observed.overcommitted, [""; 0], "nodes were overcommitted");
        }
    }
}

/// A Job of `count` pods like `pod`, with its name. Evictions do not count as its failures.
fn job(pod: Value, count: u64) -> Value {
    let evictions = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let metadata = &pod["metadata"];
    let template =
        json!({"metadata": {"annotations": metadata["annotations"]}, "spec": pod["spec"]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}).spec(json!({
        "parallelism": count,
        "completions": count,
        "podFailurePolicy": {"rules": [evictions]},
        "template": template,
    }))
}
