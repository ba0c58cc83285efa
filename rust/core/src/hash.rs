//! Keyed hashing, from which all randomness derives. Saved loader states depend on these exact values.

/// What a key is for, so that equal seeds give unrelated streams.
#[derive(Clone, Copy)]
pub enum Purpose {
    Samples = 1,
    Blocks = 2,
    Window = 3,
    Weights = 4,
    Draws = 5,
    Split = 6,
    Part = 7,
    Functions = 8,
    Documents = 9,
    Buckets = 10,
}

/// The `n`-th number of the stream named by `key` (SplitMix64).
#[inline]
pub fn nth(key: u64, n: u64) -> u64 {
    let mut x = key.wrapping_add(n.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// Hashes the words one after another: adding a seed to an epoch would make neighbouring seeds replay each other.
pub fn key(purpose: Purpose, words: &[u64]) -> u64 {
    words.iter().fold(nth(0, purpose as u64), |key, &word| nth(key, word))
}

/// Fills `state` with random bytes for one of the generators of a user's function, each of which has a `number`.
pub fn fill_state(state: &mut [u8], number: u64, draw: u64) {
    let key = key(Purpose::Functions, &[number, draw]);
    for (n, word) in state.as_chunks_mut().0.iter_mut().enumerate() {
        *word = nth(key, n as u64).to_le_bytes();
    }
}

/// Scales a uniform 64-bit number to `0..bound`.
#[inline]
pub fn below(random: u64, bound: u64) -> u64 {
    ((u128::from(random) * u128::from(bound)) >> 64) as u64
}

/// Scales a uniform 64-bit number to `[0, 1)`.
#[inline]
pub fn unit(random: u64) -> f64 {
    (random >> 11) as f64 / (1u64 << 53) as f64
}
