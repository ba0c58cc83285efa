//! Drawing with replacement.

use crate::{
    Result,
    error::require,
    hash::{below, nth, unit},
};

/// A weight for each sample, or for each part of a view.
#[derive(Debug)]
pub struct Weights {
    cumulative: Vec<f64>,
    /// Where each weighted part starts, then where the last ends. Empty if each sample has a weight.
    bounds: Vec<u64>,
}

impl Weights {
    /// `bounds` says where each part starts and where the last ends, or is empty if each sample has a weight.
    pub fn new(mut weights: Vec<f64>, bounds: Vec<u64>) -> Result<Self> {
        require!(weights.iter().all(|&weight| weight >= 0.0), "weights must not be negative or NaN");
        let filled = |(pair, &weight): (&[u64], &f64)| pair[0] < pair[1] || (pair[0] == pair[1] && weight == 0.0);
        require!(
            bounds.is_empty() || (bounds.len() == weights.len() + 1 && bounds.windows(2).zip(&weights).all(filled)),
            "a part without samples must have the weight 0"
        );
        let mut total = 0.0;
        for weight in &mut weights {
            total += *weight;
            *weight = total;
        }
        require!(total.is_normal(), "weights must have a finite sum above 0");
        Ok(Self { cumulative: weights, bounds })
    }

    /// The number of samples weighted.
    pub fn samples(&self) -> u64 {
        self.bounds.last().copied().unwrap_or(self.cumulative.len() as u64)
    }

    /// The index that a uniform 64-bit number picks.
    pub fn draw(&self, random: u64) -> u64 {
        let total = self.cumulative[self.cumulative.len() - 1];
        let point = (unit(random) * total).min(total.next_down());
        let chosen = self.cumulative.partition_point(|&sum| sum <= point);
        match self.bounds.get(chosen..chosen + 2) {
            Some(&[start, end]) => start + below(nth(random, 0), end - start),
            _ => chosen as u64,
        }
    }
}
