//! Draws sizes, indices and data that aim at where kernels break.

use fastrand::Rng;

use super::sample::{IndexRule, Sample, Sizes, Template};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Scalar, Tensor};

/// Of any one tensor, unless the graph itself says more.
const MOST_ELEMENTS: usize = 1 << 21;

/// `number` counts the cases, and decides which size this one is about.
pub(super) fn draw(template: &Template, number: usize, random: &mut Rng) -> Result<Sample> {
    let sizes = draw_sizes(template.size_names(), number, random);
    let graph = template.at(&sizes)?;
    for (name, ty) in graph.inputs().chain(graph.outputs()) {
        let len = ty.sizes().unwrap_or_default().iter().fold(1usize, |len, &size| len.saturating_mul(size));
        let is_small = len <= MOST_ELEMENTS || sizes.values().all(|&size| size <= 8);
        ensure!(is_small, Limit, "`{name}` is {ty}, which is too large to draw");
    }
    let rule = IndexRule::of(&graph)?;
    let palette = [Palette::Ties, Palette::Plain, Palette::Mixed, Palette::Special, Palette::Special]
        [random.usize(..5)];
    let mut inputs = Vec::new();
    for (position, (_, ty)) in graph.inputs().enumerate() {
        let shape = ty.sizes().unwrap_or_default();
        inputs.push(match template.index_input == Some(position) {
            true => draw_indices(ty.dtype, &shape, &rule, random)?,
            false => Tensor::from_scalars(
                ty.dtype,
                &shape,
                std::iter::repeat_with(|| palette.draw(ty.dtype, random)),
            )?,
        });
    }
    Sample::new(template, sizes, graph, inputs)
}

/// The names take turns at being large, so that every run of cases tries each at each scale.
fn draw_sizes(names: Vec<String>, number: usize, random: &mut Rng) -> Sizes {
    let count = names.len().max(1);
    let near_a_vector =
        |random: &mut Rng| (1usize << random.u32(1..=7)) * random.usize(1..=3) + random.usize(..3) - 1;
    let mut sizes = Sizes::new();
    for (position, name) in names.into_iter().enumerate() {
        let size = match (position == number % count, number / count % 5) {
            (true, 1 | 3) => near_a_vector(random),
            // Beyond what an index of 8 or of 16 bits can name.
            (true, 2) => random.usize(257..1200),
            (true, 4) => random.usize(66_000..140_000),
            _ if random.usize(..16) == 0 => 0,
            _ if random.usize(..5) == 0 => near_a_vector(random).min(33),
            _ => random.usize(1..=8),
        };
        sizes.insert(name, size);
    }
    sizes
}

#[derive(Clone, Copy)]
enum Pattern {
    Even,
    /// A few slots get most updates, and most get none.
    Skewed,
    /// The same, from the last slot down.
    High,
    OneSlot(f64),
}

fn draw_indices(
    dtype: DType,
    shape: &[usize],
    rule: &IndexRule,
    random: &mut Rng,
) -> Result<Tensor<'static>> {
    let pattern =
        [Pattern::Even, Pattern::Even, Pattern::Skewed, Pattern::High, Pattern::OneSlot(random.f64())]
            [random.usize(..5)];
    let strays = random.bool();
    let (least, most) = Scalar::finite_range(dtype);
    let [least, most] = [least, most].map(|end| end.to_integer().unwrap_or_default());
    let mut indices = Vec::new();
    for position in 0..shape.iter().product() {
        let bound = rule.bound_at(position) as i128;
        let share = match pattern {
            Pattern::Even => random.f64(),
            Pattern::Skewed => random.f64().powi(6),
            Pattern::High => 1.0 - random.f64().powi(6),
            Pattern::OneSlot(share) => share,
        };
        let reach = bound.min(most + 1);
        let inside = ((share * reach as f64) as i128).min(reach - 1);
        let index = match random.usize(..8) {
            0 if strays && rule.may_be_outside => {
                [-1 - bound, -1, bound, bound + 1, least, most][random.usize(..6)]
            }
            1 | 2 if strays && rule.may_be_negative => inside - bound,
            _ => inside,
        };
        indices.push(index.clamp(least, most));
    }
    if rule.are_offsets || (rule.bounds.len() == 1 && random.usize(..6) == 0) {
        indices.sort_unstable();
    }
    Tensor::from_scalars(dtype, shape, indices.into_iter().map(Scalar::Int))
}

/// What kind of numbers the data of one case are.
#[derive(Clone, Copy)]
enum Palette {
    /// A few small integers, with both zeros.
    Ties,
    Plain,
    /// Floats of many magnitudes, and integers of their whole range.
    Mixed,
    /// Plain ones, and now and then a zero, an infinity, NaN or an end of the range.
    Special,
}

impl Palette {
    fn draw(self, dtype: DType, random: &mut Rng) -> Scalar {
        if !dtype.is_float() {
            let (least, most) = Scalar::finite_range(dtype);
            return match self {
                Palette::Mixed if dtype != DType::Bool => Scalar::Int(random.i64(..).into()).cast(dtype),
                Palette::Special if random.usize(..4) == 0 => [least, most][random.usize(..2)],
                _ if dtype == DType::Bool => Scalar::Int(random.bool().into()),
                _ => Scalar::Int(random.i128(-3..=3)).cast(dtype),
            };
        }
        let plain = 4.0 * random.f64() - 2.0;
        let value = match self {
            Palette::Ties => [-2.0, -1.0, -0.0, 0.0, 1.0, 2.0][random.usize(..6)],
            Palette::Mixed => plain * 2f64.powi(random.i32(-10..=10)),
            Palette::Special if random.usize(..5) == 0 => {
                [0.0, -0.0, f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][random.usize(..6)]
            }
            Palette::Plain | Palette::Special => plain,
        };
        Scalar::Float(value).cast(dtype)
    }
}
