//! The order is a permutation, is uniform, and shares each epoch out exactly.

use proptest::prelude::*;
use shardfeed_core::order::{
    Epoch, Interleaving, Mix, Order, Part, PartOrder, Permutation, RankProgress, Samples, Shuffle, Tail,
};

fn order(samples: u64, shuffle: Shuffle) -> Order {
    Order { samples, epoch_size: samples, seed: 7, shuffle, batch: 1, tail: Tail::Even, rank: 0, ranks: 1 }
}

fn indices(epoch: &Epoch, turns: std::ops::Range<u64>) -> Vec<u64> {
    let mut samples = Samples::default();
    epoch.samples(turns, &mut samples);
    samples.indices
}

/// How many standard deviations the chi-squared statistic of equally likely counts lies above its mean.
fn surprise(counts: &[u32]) -> f64 {
    let mean = counts.iter().map(|&count| f64::from(count)).sum::<f64>() / counts.len() as f64;
    let statistic: f64 = counts.iter().map(|&count| (f64::from(count) - mean).powi(2) / mean).sum();
    let freedom = (counts.len() - 1) as f64;
    (statistic - freedom) / (2.0 * freedom).sqrt()
}

#[test]
fn every_sample_is_as_likely_at_every_position() {
    for (samples, epochs) in [(3, 6000), (10, 20_000), (1000, 3000), (4097, 1500), (70_001, 60)] {
        let (order, bins) = (order(samples, Shuffle::Samples), samples.min(50));
        let (mut placed, mut following) = (vec![0; (bins * bins) as usize], vec![0; (bins * bins) as usize]);
        for number in 0..epochs {
            let drawn = indices(&Epoch::new(&order, number, &[]), 0..samples);
            let whole = samples / bins * bins;
            for (position, &index) in
                drawn.iter().enumerate().filter(|&(at, &index)| index < whole && (at as u64) < whole)
            {
                placed[(position as u64 / (samples / bins) * bins + index / (samples / bins)) as usize] += 1;
            }
            for pair in drawn.chunks_exact(2).filter(|pair| pair[0].max(pair[1]) < whole) {
                following[(pair[0] % bins * bins + pair[1] % bins) as usize] += 1;
            }
        }
        // A sample never follows itself, which makes the diagonal less likely.
        let pairs: Vec<u32> =
            following.iter().enumerate().filter(|(at, _)| at % (bins as usize + 1) != 0).map(|(_, &n)| n).collect();
        assert!(
            surprise(&placed) < 4.0 && surprise(&pairs) < 4.0,
            "{samples}: {} {}",
            surprise(&placed),
            surprise(&pairs)
        );
    }
}

#[test]
fn a_huge_permutation_stays_in_range_without_repeats() {
    for len in [10_000_000_000, (1 << 62) - 3, 1 << 62] {
        let mut values: Vec<u64> = (0..5000).chain(len - 5000..len).collect();
        Permutation::new(len, 1).apply(&mut values);
        values.sort_unstable();
        assert!(values.windows(2).all(|pair| pair[0] < pair[1]) && values[9999] < len);
        assert!(values[5000].abs_diff(len / 2) < len / 20);
    }
}

fn shuffles() -> impl Strategy<Value = Shuffle> {
    let blocks = (1..9u64, 1..70u64).prop_map(|(block, window)| Shuffle::Blocks { block, window });
    prop_oneof![Just(Shuffle::None), Just(Shuffle::Samples), blocks.clone(), blocks]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn a_permutation_hits_each_value_once(len in prop_oneof![0..50u64, 4000..9000u64], key: u64) {
        let mut values: Vec<u64> = (0..len).collect();
        Permutation::new(len, key).apply(&mut values);
        values.sort_unstable();
        prop_assert!(values.into_iter().eq(0..len));
    }

    #[test]
    fn a_mix_gives_each_part_its_count_of_steps_in_whole_cycles(
        parts in prop::collection::vec((1..60u64, 0.1..9.0f64, -99..99i64, 1..9u64, 1..30u64), 1..7),
        start in prop_oneof![0..999u64, 0..1u64 << 61],
    ) {
        let weights: Vec<f64> = parts.iter().map(|part| part.1).collect();
        let parts: Vec<Part> = (parts.into_iter().zip(0..))
            .map(|((samples, weight, lead, block, window), key)| {
                Part { samples, weight, key, lead, order: PartOrder::Blocks { block, window } }
            })
            .collect();
        let mix = Shuffle::Mixed(Mix::new(parts.clone(), Some(50)).unwrap().into());
        let order = Order { epoch_size: 400, batch: 7, ..order(parts.iter().map(|part| part.samples).sum(), mix) };
        let drawn = indices(&Epoch::new(&order, start, &[]), 0..400);
        let [before, after] = [start, start + 400].map(|steps| Interleaving::new(&weights).unwrap().counts(steps));
        let mut first = 0;
        for (number, part) in parts.iter().enumerate() {
            let own: Vec<u64> = drawn.iter().copied().filter(|index| index.wrapping_sub(first) < part.samples).collect();
            prop_assert_eq!(own.len() as u64, after[number] - before[number]);
            prop_assert!((own.len() as f64 - 400.0 * part.weight / weights.iter().sum::<f64>()).abs() < 3.0);
            let to_next_cycle = (-(before[number] as i64) - part.lead).rem_euclid(part.samples as i64) as usize;
            for cycle in own.get(to_next_cycle..).unwrap_or_default().chunks_exact(part.samples as usize) {
                let mut sorted = cycle.to_vec();
                sorted.sort_unstable();
                prop_assert!(sorted.into_iter().eq(first..first + part.samples));
            }
            first += part.samples;
        }
    }

    #[test]
    fn ranks_see_each_sample_once_through_any_changes_of_size(
        samples in 1..400u64,
        shuffle in shuffles(),
        stages in prop::collection::vec((1..10u64, 1..8u64, 0..6u64), 1..5),
    ) {
        let (mut past, mut seen) = (Vec::new(), Vec::new());
        for (stage, &(ranks, batch, steps)) in stages.iter().enumerate() {
            let mut taken = Vec::new();
            for rank in 0..ranks {
                let order = Order { batch, rank, ranks, ..order(samples, shuffle.clone()) };
                let epoch = Epoch::new(&order, 3, &past);
                let turns = if stage + 1 == stages.len() { epoch.turns() } else { epoch.turns().min(steps * batch) };
                let drawn = indices(&epoch, 0..turns);
                prop_assert!(drawn.iter().all(|&index| index < samples));
                seen.extend(drawn.into_iter().take(epoch.own_turns() as usize));
                taken.push(turns);
            }
            prop_assert!(taken.iter().all(|&turns| turns == taken[0]));
            past.push(RankProgress { ranks, turns: taken[0] });
        }
        seen.sort_unstable();
        prop_assert!(seen.into_iter().eq(0..samples));
    }
}
