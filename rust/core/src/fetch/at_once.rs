//! Fetches some samples without a pipeline. From a remote store that makes few requests, and makes them together.

use super::{FieldRoutes, Groups, ReadPlanner, Reads, StagedBytes, Staging};
use crate::{Result, order::Samples, view::View, waiting};
use std::sync::Arc;

/// Ranges this far apart are read together, which is faster than a request for each.
pub const REMOTE_GAP: u64 = 256 << 10;

/// Returns once all that the samples read on these `routes` is in memory.
pub fn fetch_at_once(view: &View, routes: &[FieldRoutes], verify: bool, samples: &Samples) -> Result<StagedBytes> {
    // It grows with the load, which holds all of it.
    let staging = Staging::new(0);
    let mut planner = ReadPlanner::new(view, routes.into(), verify, 1, REMOTE_GAP, &staging);
    planner.add(samples, false)?;
    let (sender, planned) = crossbeam_channel::unbounded();
    let load = planner.stage(&mut Groups::new(sender, 1));
    let reads = Reads::new(1, Arc::default());
    waiting::for_each(planned.try_iter().collect(), |group| {
        reads.perform(group, &mut None);
        load.failure()
    })?;
    Ok(load)
}
