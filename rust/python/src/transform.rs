//! The stages that Python's compiler makes of a selection and its transforms.

use crate::error::{Result, named};
use pyo3::prelude::*;
use shardfeed_core::{
    numeric::ScaleSpec,
    transform::{self, Presentation},
    view::{self, Cut},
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
    fn center_crop(size: u64) -> Self {
        Self(view::Move::CenterCrop { size })
    }

    #[staticmethod]
    fn random_crop(size: u64, pad: u64, key: u64) -> Self {
        Self(view::Move::RandomCrop { size, pad, key })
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
pub struct Stage(transform::Stage);

#[pymethods]
impl Stage {
    #[staticmethod]
    fn cut(axes: Vec<PyRef<'_, AxisCut>>) -> Self {
        Self(transform::Stage::Cut(Cut(axes.iter().map(|axis| axis.0.clone()).collect()).into()))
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
