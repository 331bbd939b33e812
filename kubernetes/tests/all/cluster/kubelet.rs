//! A kubelet for every node, which runs nothing, and a witness of every change to a pod.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::api::{Api, url};
use crate::objects::{GPUS_PER_NODE, Pods, holds, is_stopping, name_of, node_of};

#[derive(Default)]
pub struct Observed {
    pub pods: Pods,
    /// The nodes that have had too many GPUs taken, for however short a time.
    pub overcommitted: Vec<String>,
    pub ever_bound: HashSet<String>,
}

pub fn start(api: &Api) -> Arc<Mutex<Observed>> {
    let observed = Arc::<Mutex<Observed>>::default();
    tokio::spawn(observe(api.clone(), observed.clone()));
    tokio::spawn(run_pods(api.clone(), observed.clone()));
    observed
}

async fn observe(api: Api, observed: Arc<Mutex<Observed>>) {
    let mut events = pin!(watcher(kube::Api::<Pod>::all(api.0), watcher::Config::default()));
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => listed.push(pod),
            Ok(Event::InitDone) => {
                let mut observed = observed.lock().unwrap();
                observed.pods = Pods::default();
                listed.drain(..).for_each(|pod| observed.put(&pod));
            }
            Ok(Event::Apply(pod)) => observed.lock().unwrap().put(&pod),
            Ok(Event::Delete(pod)) => {
                observed.lock().unwrap().pods.0.remove(&pod.metadata.name.unwrap());
            }
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
}

impl Observed {
    fn put(&mut self, pod: &Pod) {
        let pod = serde_json::to_value(pod).unwrap();
        self.pods.0.insert(name_of(&pod).into(), pod.clone());
        if let Some(node) = holds(&pod) {
            self.ever_bound.insert(name_of(&pod).into());
            if self.pods.gpus_on(node) > GPUS_PER_NODE {
                self.overcommitted.push(node.into());
            }
        }
    }
}

/// Each pass moves a pod one step on. A call that fails is made again in the next.
async fn run_pods(api: Api, observed: Arc<Mutex<Observed>>) {
    loop {
        sleep(Duration::from_millis(200)).await;
        let mut calls: Vec<_> =
            observed.lock().unwrap().pods.0.values().filter_map(next_step).collect();
        // Brief pods end one at a time, so that their nodes never come free by chance.
        let mut ends = 0..;
        calls.retain(|call| call.2["status"]["phase"] != "Succeeded" || ends.next() == Some(0));
        for (method, url, body) in calls {
            _ = api.call(method, &url, &body).await;
        }
    }
}

fn next_step(pod: &Value) -> Option<(&'static str, String, Value)> {
    node_of(pod)?;
    let set_phase = |phase: &str, ready: &str| {
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}]});
        let version = json!({"resourceVersion": pod["metadata"]["resourceVersion"]});
        Some((
            "PATCH",
            format!("{}/status", url(pod)),
            json!({"metadata": version, "status": status}),
        ))
    };
    match pod["status"]["phase"].as_str()? {
        "Pending" | "Running" if is_stopping(pod) => set_phase("Failed", "False"),
        "Pending" => set_phase("Running", "True"),
        "Running" if pod["metadata"]["labels"]["brief"] == "true" => {
            set_phase("Succeeded", "False")
        }
        _ if is_stopping(pod) => Some(("DELETE", url(pod), json!({"gracePeriodSeconds": 0}))),
        _ => None,
    }
}
