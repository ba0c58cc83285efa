//! Arithmetic over flat runs of elements, which may be unaligned.

mod cast;
mod moments;
mod scale;

pub use cast::Cast;
pub use moments::{Moments, add_by_channel};
pub use scale::{Scale, ScaleSpec};

/// A primitive number, read from and written to little-endian bytes.
trait Number: bytemuck::Pod {
    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8]) {
        bytes.copy_from_slice(bytemuck::bytes_of(&self));
    }
}

impl<T: bytemuck::Pod> Number for T {}

/// Applies `function` to each element of `from`.
#[inline(always)]
fn map<A: Number, B: Number>(from: &[u8], to: &mut [u8], function: impl Fn(A) -> B) {
    for (from, to) in from.chunks_exact(size_of::<A>()).zip(to.chunks_exact_mut(size_of::<B>())) {
        function(A::read(from)).write(to);
    }
}
