//! Electing one of several copies with a Lease. No two clocks are ever compared.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::metrics::Metrics;
use super::{OWN_NAME, Options};

pub struct Election {
    leases: Api<Lease>,
    seconds: u16,
}

/// One stretch of leading.
pub struct Term<'a> {
    election: &'a Election,
    holder: String,
    renewed: Instant,
}

/// A version of the Lease, and when this copy first saw it.
struct Sighting {
    version: Option<String>,
    since: Instant,
}

impl Election {
    pub fn new(client: &Client, options: &Options) -> Self {
        let leases = Api::namespaced(client.clone(), &options.namespace);
        Self { leases, seconds: options.lease_seconds }
    }

    /// Waits until the Lease is free, and takes it. Even its last holder waits for it to run out, by
    /// when the writes of that term have landed.
    pub async fn win(&self, metrics: &Metrics) -> Term<'_> {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| OWN_NAME.into());
        let holder = format!("{host}_{}_{}", std::process::id(), Timestamp::now().as_nanosecond());
        let mut sighting = Sighting { version: None, since: Instant::now() };
        loop {
            let began = Instant::now();
            let attempt = timeout(self.validity(), self.take_if_free(&holder, &mut sighting)).await;
            metrics.set_ready(matches!(attempt, Ok(Ok(_))));
            match attempt {
                Ok(Ok(true)) => {
                    tracing::info!("has won the lease");
                    return Term { election: self, holder, renewed: began };
                }
                Ok(Ok(false)) => {}
                Ok(Err(error)) => tracing::warn!("cannot take the lease: {error}"),
                Err(_) => tracing::warn!("taking the lease has timed out"),
            }
            sleep(self.period()).await;
        }
    }

    async fn take_if_free(&self, holder: &str, sighting: &mut Sighting) -> kube::Result<bool> {
        let Some(Lease { metadata, spec }) = self.leases.get_opt(OWN_NAME).await? else {
            // The holder of a Lease that has been deleted may not have noticed yet.
            if sighting.version.is_some() && sighting.since.elapsed() < self.duration() {
                return Ok(false);
            }
            let metadata = ObjectMeta { name: Some(OWN_NAME.into()), ..ObjectMeta::default() };
            self.leases.create(&PostParams::default(), &self.lease(metadata, holder)).await?;
            return Ok(true);
        };
        if sighting.version != metadata.resource_version {
            *sighting =
                Sighting { version: metadata.resource_version.clone(), since: Instant::now() };
        }
        let seconds = spec.and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        if sighting.since.elapsed() < Duration::from_secs(seconds.unsigned_abs().into()) {
            return Ok(false);
        }
        self.write(metadata, holder).await.map(|()| true)
    }

    /// Says whether the Lease was still the holder's.
    async fn renew(&self, holder: &str) -> kube::Result<bool> {
        match self.leases.get_opt(OWN_NAME).await? {
            Some(Lease { metadata, spec: Some(spec) })
                if spec.holder_identity.as_deref() == Some(holder) =>
            {
                self.write(metadata, holder).await.map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// This fails if the Lease has changed since it had this `metadata`.
    async fn write(&self, metadata: ObjectMeta, holder: &str) -> kube::Result<()> {
        let lease = self.lease(metadata, holder);
        self.leases.replace(OWN_NAME, &PostParams::default(), &lease).await.map(drop)
    }

    fn lease(&self, metadata: ObjectMeta, holder: &str) -> Lease {
        let spec = LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(self.seconds.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        };
        Lease { metadata, spec: Some(spec) }
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    /// A leader stops this long after its last renewal, well before another copy may start.
    fn validity(&self) -> Duration {
        self.duration() * 2 / 3
    }

    /// How often the Lease is renewed, or looked at.
    fn period(&self) -> Duration {
        (self.duration() / 8).min(Duration::from_secs(2))
    }
}

impl Term<'_> {
    /// Runs `work` for as long as the Lease is certain to be held.
    pub async fn lead(self, work: impl Future<Output = ()>) {
        let election = self.election;
        let ends = Cell::new(self.renewed + election.validity());
        let mut renewals = pin!(async {
            loop {
                sleep(election.period()).await;
                let began = Instant::now();
                match timeout_at(ends.get(), election.renew(&self.holder)).await {
                    Ok(Ok(true)) => ends.set(began + election.validity()),
                    Ok(Err(error)) => tracing::warn!("cannot renew the lease: {error}"),
                    Ok(Ok(false)) | Err(_) => return,
                }
            }
        });
        let mut work = pin!(work);
        poll_fn(|context| {
            // The clock is read before every step, since the process may have been paused.
            if Instant::now() >= ends.get() || renewals.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
            work.as_mut().poll(context)
        })
        .await;
    }
}
