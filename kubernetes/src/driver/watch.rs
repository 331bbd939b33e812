//! Listing and watching each kind of object, as one stream of changes.

use std::collections::HashSet;
use std::fmt::Debug;
use std::mem::take;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt, future};
use k8s_openapi::api::core::v1 as api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::metrics::Metrics;
use super::{OWN_NAME, Options};
use crate::objects::{
    Change, Group, GroupKind, Node, NodeName, ObjectName, Pod, VolumeName, bound_volume,
    volume_filter,
};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How often to look for a kind of gang whose CRD is not installed.
const CRD_DELAY: Duration = Duration::from_secs(20);

/// Lists everything. The stream's first batch is then the whole cluster.
pub async fn cluster<'a>(
    client: &Client,
    options: &'a Options,
    metrics: &'a Metrics,
) -> impl Stream<Item = Vec<Change>> + use<'a> {
    let all = watcher::Config::default;
    let policies = Api::<api::ConfigMap>::namespaced(client.clone(), &options.namespace);
    let mut kinds = vec![
        watch(policies, all().fields(&format!("metadata.name={OWN_NAME}")), metrics, |_, map| {
            Change::Policy(map.map(policy_text))
        }),
        watch(Api::all(client.clone()), all(), metrics, |name, node| {
            Change::Node(NodeName(name.name), node.map(|it| Node::read(it, &options.nodes)))
        }),
        watch(
            Api::all(client.clone()),
            all().fields("status.phase!=Failed"),
            metrics,
            |name, pod| {
                Change::Pod(
                    name,
                    pod.and_then(|it| Pod::read(it, &options.scheduler_name)).map(Box::new),
                )
            },
        ),
        watch(Api::all(client.clone()), all(), metrics, |name, claim| {
            Change::Claim(name, claim.map(bound_volume))
        }),
        watch(Api::all(client.clone()), all(), metrics, |name, volume| {
            Change::Volume(VolumeName(name.name), volume.map(volume_filter))
        }),
    ];
    for kind in GroupKind::ALL {
        let api =
            Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind.api()));
        kinds.push(watch(api, all(), metrics, move |name, object| {
            Change::Group(
                kind.name(&name),
                object.and_then(|it| Group::read(kind, &it.data["spec"])),
            )
        }));
    }
    let lists = future::join_all(kinds.iter_mut().map(StreamExt::next)).await;
    stream::iter([lists.into_iter().flatten().flatten().collect()]).chain(stream::select_all(kinds))
}

/// The policy is the ConfigMap's entries together, so that a misspelt key cannot hide it.
fn policy_text(map: api::ConfigMap) -> String {
    Vec::from_iter(map.data.into_iter().flat_map(|data| data.into_values())).join("\n")
}

/// One kind's changes. A list comes as one batch, so that no round sees half of it.
fn watch<'a, K>(
    api: Api<K>,
    config: watcher::Config,
    metrics: &'a Metrics,
    read: impl Fn(ObjectName, Option<K>) -> Change + 'a,
) -> LocalBoxStream<'a, Vec<Change>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let events = watcher(api, config).flat_map(move |event| {
        let (event, delay) = match event {
            Ok(event) => return stream::iter(Some(event)).left_stream(),
            // A kind that is not installed has no objects.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(it))) if it.code == 404 => {
                (Some(Event::InitDone), CRD_DELAY)
            }
            Err(error) => {
                tracing::warn!("watching {url}: {error}");
                if matches!(&error, watcher::Error::WatchError(status) if status.code == 410) {
                    metrics.count_expired_watch();
                }
                (None, RETRY_DELAY)
            }
        };
        let pause = stream::once(tokio::time::sleep(delay)).filter_map(|()| future::ready(None));
        stream::iter(event).chain(pause).right_stream()
    });

    let (mut known, mut listed, mut list) = (HashSet::new(), HashSet::new(), Vec::new());
    let batches = events.filter_map(move |event| {
        future::ready(match event {
            Event::Init => {
                (listed, list) = Default::default();
                None
            }
            Event::InitApply(object) => {
                let name = ObjectName::of(object.meta());
                listed.insert(name.clone());
                list.push(read(name, Some(object)));
                None
            }
            Event::InitDone => {
                let gone = known.difference(&listed).map(|name| read(name.clone(), None));
                let batch = gone.chain(take(&mut list)).collect();
                known = take(&mut listed);
                Some(batch)
            }
            Event::Apply(object) => {
                let name = ObjectName::of(object.meta());
                known.insert(name.clone());
                Some(vec![read(name, Some(object))])
            }
            Event::Delete(object) => {
                let name = ObjectName::of(object.meta());
                known.remove(&name);
                Some(vec![read(name, None)])
            }
        })
    });
    batches.boxed_local()
}
