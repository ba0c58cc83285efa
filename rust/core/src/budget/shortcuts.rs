//! Two ways round small random reads, which get a tenth of a disk's rate: a warm-up for data that will stay in memory,
//! and a sweep for data that will not.

use super::{
    Io, MIB, Planner,
    memory::{Batches, LEAST_STAGING},
    routes::Routes,
};
use crate::{
    fetch::{FieldRoutes, Route, SweepShape, SweptData},
    memory::HUGE_PAGE,
    pipeline::{SweepSettings, WarmUp},
    view::View,
};
use std::sync::Arc;

/// Less data than this is loaded at once.
const WORTH_WARMING: f64 = 64.0 * MIB;
/// From this size on, loading a sample's huge page on demand wastes little.
const WARMED_SAMPLE: f64 = HUGE_PAGE as f64 / 8.0;
/// The most staging that a warm-up adds.
const WARMING_STAGING: f64 = 32.0 * MIB;
/// Fields up to this share of the data are not worth a read for each sample.
const SMALL_FIELDS: f64 = 0.01;

impl Planner<'_> {
    /// Whether a warm-up could be of use, if direct reads work.
    pub(super) fn may_warm_up(&self) -> bool {
        self.options.io == Io::Auto
            && self.is_random
            && self.sample_bytes < WARMED_SAMPLE
            && self.window.is_none()
            && self.footprint.is_dense
            && self.data_bytes >= WORTH_WARMING
    }

    /// `resident` has each group's bytes. If that is less than half, a sweep is likely to want their memory.
    pub(super) fn warm_up(&self, batches: &Batches, routes: Routes, resident: &[f64], staging: f64) -> Option<WarmUp> {
        let bytes: f64 = resident.iter().sum();
        let staging = staging.max(((self.room_beside(batches) - bytes) / self.ranks()).min(WARMING_STAGING));
        let can = (routes.resident, routes.streamed) == (Route::Mapped, Route::Direct) && staging >= LEAST_STAGING;
        let large =
            self.footprint.groups.iter().zip(resident).filter(|(_, bytes)| **bytes > SMALL_FIELDS * self.data_bytes);
        (self.may_warm_up() && can && bytes >= self.data_bytes / 2.0).then(|| WarmUp {
            fields: large.flat_map(|(group, _)| group.fields.clone()).collect(),
            staging: staging as usize,
            spacing: ((HUGE_PAGE / 2) as f64 * self.samples as f64 / self.data_bytes).max(1.0) as u64,
        })
    }

    /// Whether the order is known far ahead, and its samples are such that a sweep can beat a read for each.
    pub(super) fn may_sweep(&self) -> bool {
        // Workers choose one by one. Some would keep the whole resident part, and the others take its memory.
        let may_choose = self.options.processes < 2 || self.options.memory.is_none();
        (self.options.io == Io::Sweep || self.options.io == Io::Auto && may_choose)
            && self.has_small_reads()
            && self.window.is_none()
            && !self.is_listed
    }

    /// A sweep with the memory of `staging`, and of all but the smallest `resident` groups.
    pub(super) fn sweep(
        &self,
        view: &View,
        batches: &Batches,
        routes: Routes,
        (by_field, resident): (&[FieldRoutes], &[f64]),
        staging: f64,
    ) -> Option<SweepSettings> {
        let (mut swept, mut kept, mut dropped) = (by_field.to_vec(), 0.0, 0.0);
        let mut data = SweptData { bytes: 0.0, sample_bytes: self.sample_bytes, is_remote: self.is_remote };
        for (group, &bytes) in self.footprint.groups.iter().zip(resident) {
            let is_small = kept + bytes <= (SMALL_FIELDS * self.data_bytes).min(self.own_memory(0.0) / 4.0);
            if bytes >= group.bytes && (is_small || self.is_remote) {
                kept += bytes;
                continue;
            }
            let all = FieldRoutes { resident_samples: 0, ..FieldRoutes::all(routes.streamed) };
            group.fields.iter().for_each(|&field| swept[field] = all);
            // What lies between scattered samples is read too.
            data.bytes +=
                if self.footprint.is_scattered { view.stored_bytes(group.fields[0]) as f64 } else { group.bytes };
            dropped += bytes;
        }
        let staging = (staging / 8.0).max(LEAST_STAGING);
        let memory = self.own_memory(kept) - self.buffers(batches) - staging;
        let fits = || SweepShape::within(memory, f64::INFINITY, &data, routes.alignment).is_some();
        (self.may_sweep() && data.bytes > 0.0 && fits()).then(|| SweepSettings {
            is_asked_for: self.options.io == Io::Sweep,
            routes: swept.into(),
            data,
            memory,
            staging,
            resident_share: (dropped / (self.data_bytes - kept)).min(0.99),
            evicts: self.options.memory.is_some() && dropped > 0.0,
            sweepers: self.ranks(),
            gauge: self.gauge.clone(),
            is_running: Arc::default(),
        })
    }
}
