//! Calls on the sandbox's API server, in plain JSON.

use std::path::PathBuf;

use futures::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::eventually;
use crate::objects::{name_of, object};

/// The kinds that tests make in the teams' namespaces. Those that make pods come before pods.
const NAMESPACED: [(&str, &str); 9] = [
    ("batch/v1", "Job"),
    ("policy/v1", "PodDisruptionBudget"),
    ("scheduling.volcano.sh/v1beta1", "PodGroup"),
    ("scheduling.x-k8s.io/v1alpha1", "PodGroup"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    ("v1", "Pod"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Event"),
];

/// A file in the sandbox's directory.
pub fn sandbox(file: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SANDBOX").expect("sandbox.sh runs this test")).join(file)
}

#[derive(Clone)]
pub struct Api(pub Client);

impl Api {
    pub async fn connect(user: &str) -> Self {
        let file = Kubeconfig::read_from(sandbox(user)).unwrap();
        let options = KubeConfigOptions::default();
        let mut config = Config::from_custom_kubeconfig(file, &options).await.unwrap();
        config.proxy_url = None;
        Self(Client::try_from(config).unwrap())
    }

    pub async fn call(&self, method: &str, url: &str, body: &Value) -> kube::Result<Value> {
        let format = if method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
        let request = hyper::Request::builder().method(method).uri(url);
        let request = request.header("content-type", format!("application/{format}"));
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        self.0.request(request.body(body).unwrap()).await
    }

    /// Repeats a call for as long as the server is not there to answer it.
    async fn insist(&self, method: &str, url: &str, body: &Value) -> Result<Value, u16> {
        let call = async || match self.call(method, url, body).await {
            Ok(answer) => Some(Ok(answer)),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                Some(Err(status.code))
            }
            Err(kube::Error::Api(status)) if status.code < 500 => {
                panic!("{method} {url}: {status}")
            }
            Err(_) => None,
        };
        eventually(&format!("{method} {url} is answered"), call).await
    }

    pub async fn create(&self, object: Value) -> Value {
        self.insist("POST", &collection_url(&object), &object).await.expect("the name is free")
    }

    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        stream::iter(objects).map(|object| self.create(object)).buffered(16).collect().await
    }

    pub async fn replace(&self, object: Value) {
        self.insist("PUT", &url(&object), &object).await.expect("the object exists");
    }

    pub async fn delete(&self, object: &Value, options: Value) {
        _ = self.insist("DELETE", &url(object), &options).await;
    }

    /// The objects of the same kind and namespace as `like`.
    pub async fn list(&self, like: &Value) -> Vec<Value> {
        let list =
            self.insist("GET", &collection_url(like), &Value::Null).await.unwrap_or_default();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    pub async fn bind(&self, pod: &Value, node: &str, query: &str) -> kube::Result<Value> {
        let binding = json!({"metadata": {"name": name_of(pod)}, "target": {"name": node}});
        self.call("POST", &format!("{}/binding?{query}", url(pod)), &binding).await
    }

    pub async fn clear_pods(&self) {
        for namespace in ["vision", "speech"] {
            self.clear_kind(&object("v1", "Pod", &format!("{namespace}/"))).await;
        }
    }

    pub async fn clear(&self) {
        for (api_version, kind) in NAMESPACED {
            for namespace in ["vision/", "speech/"] {
                self.clear_kind(&object(api_version, kind, namespace)).await;
            }
        }
        for (api_version, kind, namespace) in [
            ("v1", "Node", ""),
            ("v1", "PersistentVolume", ""),
            ("v1", "ConfigMap", "fairshard/"),
            ("v1", "Event", "fairshard/"),
            ("coordination.k8s.io/v1", "Lease", "fairshard/"),
            ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", ""),
        ] {
            self.clear_kind(&object(api_version, kind, namespace)).await;
        }
    }

    async fn clear_kind(&self, like: &Value) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        let all = collection_url(like);
        eventually(&format!("{all} is empty"), async || {
            _ = self.insist("DELETE", &all, &options).await;
            let left = self.list(like).await;
            for object in &left {
                let (url, patch) = (
                    format!("{all}/{}", name_of(object)),
                    json!({"metadata": {"finalizers": null}}),
                );
                _ = self.insist("PATCH", &url, &patch).await;
            }
            left.is_empty().then_some(())
        })
        .await;
    }
}

fn collection_url(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str();
    let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{version}{scope}/{}s", object["kind"].as_str().unwrap().to_lowercase())
}

pub fn url(object: &Value) -> String {
    format!("{}/{}", collection_url(object), name_of(object))
}

pub fn lease() -> Value {
    object("coordination.k8s.io/v1", "Lease", "fairshard/fairshard")
}
