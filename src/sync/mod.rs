//! The threads, channels, locks and clock that the library uses, in one place so that loom can
//! stand in for them under `--cfg fairshard_loom`.

#[cfg(fairshard_loom)]
#[path = "model.rs"]
mod primitives;

#[cfg(not(fairshard_loom))]
mod pool;

#[cfg(not(fairshard_loom))]
mod primitives {
    pub(crate) use std::sync::{Condvar, Mutex};
    #[cfg(feature = "store")]
    pub(crate) use std::thread;

    #[cfg(feature = "service")]
    pub(crate) use {
        arc_swap::ArcSwapOption,
        crossbeam_channel::{Receiver, Sender, bounded},
    };

    pub(crate) use super::pool::{ThreadPool, spin_until};

    #[cfg(feature = "service")]
    pub(crate) fn now() -> std::time::Instant {
        std::time::Instant::now()
    }
}

pub(crate) use primitives::*;
