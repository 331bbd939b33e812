//! Carrying out actions on the API server.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{self, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::Status;
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::metrics::{Metrics, Write};
use super::{OWN_NAME, Options, Output};
use crate::objects::Condition;
use crate::scheduler::{Action, Binding, Failure, Target};

/// How many bindings and evictions are under way at once.
const WRITES: usize = 32;
/// The same for explanations and Events, which have their own limit so that they delay no binding.
const NOTES: usize = 4;
/// Past so many unfinished explanations, further ones are dropped. The scheduler repeats them.
const NOTE_BACKLOG: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(65);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Writer {
    server: Rc<Server>,
    writes: FuturesUnordered<LocalBoxFuture<'static, Option<Failure>>>,
    notes: FuturesUnordered<LocalBoxFuture<'static, ()>>,
}

struct Server {
    client: Client,
    namespace: String,
    metrics: Arc<Metrics>,
    write_slots: Semaphore,
    note_slots: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    DryRun,
    Real,
}

impl Writer {
    pub fn new(client: &Client, options: &Options, metrics: &Arc<Metrics>) -> Self {
        let server = Server {
            client: client.clone(),
            namespace: options.namespace.clone(),
            metrics: metrics.clone(),
            write_slots: Semaphore::new(WRITES),
            note_slots: Semaphore::new(NOTES),
        };
        Self { server: Rc::new(server), writes: Default::default(), notes: Default::default() }
    }
}

impl Output for Writer {
    fn start(&mut self, action: Action) {
        let server = self.server.clone();
        match action {
            Action::Bind(bindings) => {
                self.writes.push(async move { server.bind_all(&bindings).await }.boxed_local());
            }
            Action::Evict { pods, why } => {
                self.writes.push(async move { server.evict_all(pods, &why).await }.boxed_local());
            }
            Action::Tell { .. } if self.notes.len() > NOTE_BACKLOG => {}
            Action::Tell { pod, message, condition } => {
                self.notes
                    .push(async move { server.tell(&pod, message, condition).await }.boxed_local());
            }
            Action::RejectPolicy(fault) => {
                self.notes.push(async move { server.reject_policy(fault).await }.boxed_local());
            }
        }
    }

    async fn next_failure(&mut self) -> Failure {
        loop {
            tokio::select! {
                Some(outcome) = self.writes.next() => if let Some(failure) = outcome {
                    return failure;
                },
                Some(()) = self.notes.next() => {}
                else => future::pending().await,
            }
        }
    }
}

impl Server {
    /// Nothing binds several pods atomically, but a dry run finds most refusals before any is bound.
    async fn bind_all(&self, bindings: &[Binding]) -> Option<Failure> {
        let each = |mode| future::join_all(bindings.iter().map(move |it| self.bind(it, mode)));
        if bindings.len() > 1
            && let Some(why) = each(Mode::DryRun).await.into_iter().find_map(Result::err)
        {
            let pods = bindings.iter().map(|binding| binding.pod.clone()).collect();
            return Some(Failure::Unbound { pods, why });
        }
        let outcomes = bindings.iter().zip(each(Mode::Real).await);
        let refused = outcomes.filter_map(|(it, outcome)| Some((it.pod.clone(), outcome.err()?)));
        let (pods, mut reasons): (_, Vec<_>) = refused.unzip();
        Some(Failure::Unbound { pods, why: reasons.pop()? })
    }

    /// Fails only if the pod is certain to be unbound, since its room is then given to another.
    async fn bind(&self, Binding { pod, node }: &Binding, mode: Mode) -> Result<(), String> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": *pod.name.name, "uid": *pod.uid.0},
            "target": {"kind": "Node", "name": *node.0},
        });
        // Any other error of the server's, such as a timeout in etcd, may hide a write that has landed.
        let is_final = |status: &Status| match status.code {
            408 | 429 => false,
            code => code < 500 || status.message.contains("failed calling webhook"),
        };
        let Err(refusal) = self.post(pod, "binding", &binding, mode, is_final).await else {
            self.metrics.count(Write::Binding, u64::from(mode == Mode::Real));
            return Ok(());
        };
        // An earlier try may be what has bound it. If so, the watch will show that.
        let pods = self.pods(pod);
        let current = self.until_answered(|_| false, || pods.get_opt(&pod.name.name)).await;
        let node_name = current.ok().flatten().and_then(|current| current.spec?.node_name);
        if mode == Mode::Real && node_name.is_some() {
            return Ok(());
        }
        tracing::warn!(pod = %pod.name, "a binding was refused: {}", refusal.message);
        self.metrics.count(Write::RefusedBinding, 1);
        Err(refusal.message)
    }

    /// Stops at the first refusal, so that a gang which cannot go whole loses as little as can be.
    async fn evict_all(&self, mut pods: Vec<Target>, why: &str) -> Option<Failure> {
        if pods.len() > 1 {
            let trials = future::join_all(pods.iter().map(|pod| self.evict(pod, Mode::DryRun)));
            if trials.await.contains(&false) {
                return Some(Failure::Spared { pods, some_went: false });
            }
        }
        for (gone, pod) in pods.iter().enumerate() {
            if !self.evict(pod, Mode::Real).await {
                return Some(Failure::Spared { pods: pods.split_off(gone), some_went: gone > 0 });
            }
            tracing::info!("evicted {} {why}", pod.name);
            self.metrics.count(Write::Eviction, 1);
        }
        let _slot = self.note_slots.acquire().await;
        for pod in &pods {
            self.publish(reference(pod), "Preempted", format!("evicted {why}")).await;
        }
        None
    }

    /// Whether the pod is on its way out, or gone.
    async fn evict(&self, pod: &Target, mode: Mode) -> bool {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": *pod.name.name},
            "deleteOptions": {"preconditions": {"uid": *pod.uid.0}},
        });
        match self.post(pod, "eviction", &eviction, mode, |status| status.code <= 500).await {
            Ok(()) => true,
            Err(status) if status.code == 404 => true,
            Err(status) => {
                tracing::warn!(pod = %pod.name, "an eviction was refused: {}", status.message);
                self.metrics.count(Write::RefusedEviction, 1);
                false
            }
        }
    }

    async fn post(
        &self,
        pod: &Target,
        subresource: &str,
        body: &serde_json::Value,
        mode: Mode,
        is_final: impl Fn(&Status) -> bool,
    ) -> Result<(), Box<Status>> {
        let params = PostParams { dry_run: mode == Mode::DryRun, field_manager: None };
        let pods = self.pods(pod);
        let call = || pods.create_subresource(subresource, &pod.name.name, &params, body);
        self.until_answered(is_final, call).await.map(|_: IgnoredAny| ())
    }

    /// Repeats a call until it succeeds, or fails in a way that `is_final`.
    async fn until_answered<T, F: Future<Output = kube::Result<T>>>(
        &self,
        is_final: impl Fn(&Status) -> bool,
        call: impl Fn() -> F,
    ) -> Result<T, Box<Status>> {
        // The slot is kept between tries, so a server in trouble gets no more calls than there are slots.
        let _slot = self.write_slots.acquire().await;
        loop {
            match timeout(TIMEOUT, Box::pin(call())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(kube::Error::Api(status))) if is_final(&status) => return Err(status),
                Ok(Err(error)) => tracing::warn!("a call will be repeated: {error}"),
                Err(_) => tracing::warn!("a call has timed out, and will be repeated"),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn tell(&self, pod: &Target, message: String, old: Condition) {
        let mut condition = json!({
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message,
        });
        if old.message.is_none() {
            condition["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        // The version keeps this from landing on a pod that has been bound meanwhile.
        let patch = Patch::Strategic(json!({
            "metadata": {"resourceVersion": old.resource_version},
            "status": {"conditions": [condition]},
        }));
        let _slot = self.note_slots.acquire().await;
        let (pods, params) = (self.pods(pod), PatchParams::default());
        match timeout(TIMEOUT, pods.patch_status(&pod.name.name, &params, &patch)).await {
            Ok(Ok(_)) => self.publish(reference(pod), "FailedScheduling", message).await,
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {}
            Ok(Err(error)) => tracing::warn!(pod = %pod.name, "cannot say why it waits: {error}"),
            Err(_) => tracing::warn!(pod = %pod.name, "saying why it waits has timed out"),
        }
    }

    async fn reject_policy(&self, fault: String) {
        tracing::error!("the policy is rejected: {fault}");
        let map = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("ConfigMap".into()),
            namespace: Some(self.namespace.clone()),
            name: Some(OWN_NAME.into()),
            ..ObjectReference::default()
        };
        self.publish(map, "BadPolicy", fault).await;
    }

    /// The recorder in `kube` is of no use here, since it takes a new note for a repeat of the old one.
    async fn publish(&self, object: ObjectReference, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(1024));
        let events =
            Api::namespaced(self.client.clone(), object.namespace.as_deref().unwrap_or(""));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{OWN_NAME}-")),
                ..Default::default()
            },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some("Warning".into()),
            action: Some("Scheduling".into()),
            reason: Some(reason.into()),
            note: Some(note),
            regarding: Some(object),
            reporting_controller: Some(OWN_NAME.into()),
            reporting_instance: Some(OWN_NAME.into()),
            ..Event::default()
        };
        if let Ok(Err(error)) =
            timeout(TIMEOUT, events.create(&PostParams::default(), &event)).await
        {
            tracing::warn!("cannot write an Event: {error}");
        }
    }

    fn pods(&self, pod: &Target) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.name.namespace)
    }
}

fn reference(pod: &Target) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.name.namespace.to_string()),
        name: Some(pod.name.name.to_string()),
        uid: Some(pod.uid.to_string()),
        ..ObjectReference::default()
    }
}
