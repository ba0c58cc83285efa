//! The stages that Python's compiler makes of a selection and its transforms.

use crate::error::{Result, named};
use pyo3::prelude::*;
use shardfeed_core::{
    numeric::ScaleSpec,
    transform::{self, Jitter, Presentation, Resampling, Size},
    view,
};
use std::sync::Arc;

#[pyclass(frozen)]
pub struct Run(view::Run);

#[pymethods]
impl Run {
    #[new]
    fn new(start: u64, len: u64, step: i64) -> Self {
        Self(view::Run { start: Some(start), len, step })
    }
}

#[pyclass(frozen)]
pub struct Move(view::Move);

#[pymethods]
impl Move {
    #[staticmethod]
    fn take(runs: Vec<PyRef<'_, Run>>) -> Self {
        Self(view::Move::Take(runs.iter().map(|run| run.0).collect()))
    }

    #[staticmethod]
    fn window(size: u64, boundary: &str, first: u64, stride: u64, count: u64, radix: u64) -> Result<Self> {
        Ok(Self(view::Move::Window { size, boundary: named(boundary)?, first, stride, count, radix }))
    }

    #[staticmethod]
    fn center_crop(size: u64, short: &str) -> Result<Self> {
        Ok(Self(view::Move::CenterCrop { size, short: named(short)? }))
    }

    #[staticmethod]
    fn random_crop(size: u64, pad: u64, short: &str, key: u64) -> Result<Self> {
        Ok(Self(view::Move::RandomCrop { size, pad, short: named(short)?, key }))
    }

    #[staticmethod]
    fn flip(chance: f64, key: u64) -> Self {
        Self(view::Move::Flip { chance, key })
    }
}

#[pyclass(frozen)]
pub struct AxisCut(view::AxisCut);

#[pymethods]
impl AxisCut {
    #[new]
    fn new(source: usize, moves: Vec<PyRef<'_, Move>>) -> Self {
        Self(view::AxisCut { source, moves: moves.iter().map(|each| each.0.clone()).collect() })
    }
}

#[pyclass(frozen)]
pub struct Cut(Arc<view::Cut>);

#[pymethods]
impl Cut {
    #[new]
    fn new(axes: Vec<PyRef<'_, AxisCut>>, fill: Vec<u8>) -> Self {
        Self(view::Cut { axes: axes.iter().map(|axis| axis.0.clone()).collect(), fill }.into())
    }
}

#[pyclass(frozen)]
pub struct Region(transform::Region);

#[pymethods]
impl Region {
    #[staticmethod]
    fn exact(size: [u64; 2], crop: Option<[u64; 2]>) -> Self {
        Self(transform::Region::Whole { size: Size::Exact(size), crop })
    }

    #[staticmethod]
    fn shorter(size: u64, crop: Option<[u64; 2]>) -> Self {
        Self(transform::Region::Whole { size: Size::Shorter(size), crop })
    }

    #[staticmethod]
    fn random(size: [u64; 2], scale: [f64; 2], ratio: [f64; 2], key: u64) -> Self {
        Self(transform::Region::Random { size, scale, ratio, key })
    }
}

#[pyclass(frozen)]
pub struct Stage(transform::Stage);

#[pymethods]
impl Stage {
    #[staticmethod]
    fn cut(cut: &Cut) -> Self {
        Self(transform::Stage::Cut(cut.0.clone()))
    }

    #[staticmethod]
    fn choice(cuts: Vec<PyRef<'_, Cut>>, key: u64) -> Self {
        Self(transform::Stage::Choice { cuts: cuts.iter().map(|cut| cut.0.clone()).collect(), key })
    }

    #[staticmethod]
    fn resample(axis: usize, region: &Region, interpolation: &str) -> Result<Self> {
        let (region, interpolation) = (region.0.clone(), named(interpolation)?);
        Ok(Self(transform::Stage::Resample(Resampling { axis, region, interpolation })))
    }

    #[staticmethod]
    fn jitter(ranges: [Option<[f64; 2]>; 4], key: u64) -> Self {
        Self(transform::Stage::Jitter(Jitter { ranges, key }))
    }

    #[staticmethod]
    fn cast(dtype: &str) -> Result<Self> {
        Ok(Self(transform::Stage::Cast(named(dtype)?)))
    }

    #[staticmethod]
    fn scale(axis_after: usize, subtract: Vec<f64>, multiply: Vec<f64>, add: Vec<f64>, nan: Option<f64>) -> Self {
        Self(transform::Stage::Scale(ScaleSpec { axis_after, subtract, multiply, add, nan }))
    }
}

#[pyclass(frozen)]
pub struct Transform(pub Arc<transform::Transform>);

#[pymethods]
impl Transform {
    #[new]
    #[pyo3(signature = (dtype, stages, *, varying, hidden, pad))]
    fn new(
        dtype: &str,
        stages: Vec<PyRef<'_, Stage>>,
        varying: Vec<usize>,
        hidden: Vec<usize>,
        pad: Vec<u8>,
    ) -> Result<Self> {
        let stages: Vec<_> = stages.iter().map(|stage| stage.0.clone()).collect();
        Ok(Self(transform::Transform::new(named(dtype)?, &stages, Presentation { varying, hidden, pad })?.into()))
    }
}
