//! Checks gradient rules against central differences.

use super::failure::Failure;
use crate::error::{Result, list};
use crate::ir::Graph;
use crate::runtime::{Options, Outputs, Program};
use crate::tensor::{DType, Scalar, Tensor, coordinates};

/// Of a larger input, this many elements are tried, evenly spaced.
const MOST_PROBES: usize = 64;

impl Graph {
    /// Checks the gradient of every float input among `inputs` against finite differences at that point.
    ///
    /// The outputs are weighed with fixed, uneven seeds. A derivative may be off by `tolerance` times its
    /// magnitude, or by `tolerance` itself. Use `f64`, where 1e-6 is a fair demand, and a point that is not
    /// at a tie or a kink.
    pub fn check_gradients(&self, inputs: &[(&str, Tensor)], tolerance: f64) -> Result<(), Failure> {
        let is_float = |name: &str| self.type_of(name).is_ok_and(|ty| ty.dtype.is_float());
        let wrt: Vec<&str> = inputs.iter().map(|(name, _)| *name).filter(|name| is_float(name)).collect();
        let derived = self.grad(&wrt)?;
        let point = Point::new(self, inputs)?;

        // The seeds follow the inputs, in the order of the float outputs.
        let mut seeded = inputs.to_vec();
        for ((name, _), seed) in derived.inputs().skip(self.inputs.len()).zip(&point.seeds) {
            seeded.push((name, seed.weights.clone()));
        }
        let gradients = derived.compile(&Options::default())?.run(seeded)?;

        // Likewise the gradients follow the outputs.
        let gradient_names = derived.outputs().skip(self.outputs.len()).map(|(name, _)| name);
        let float_inputs = inputs.iter().enumerate().filter(|(_, (name, _))| is_float(name));
        for ((position, (name, tensor)), gradient_name) in float_inputs.zip(gradient_names) {
            let gradient = gradients.get(gradient_name)?;
            let spacing = tensor.len().div_ceil(MOST_PROBES).max(1);
            for element in (0..tensor.len()).step_by(spacing) {
                let claimed = gradient.get(element).to_f64();
                let slope = point.slope(position, element)?;
                if !slope.admits(claimed, tolerance) {
                    let place = list(coordinates(element, tensor.shape()));
                    let measured = slope.value;
                    return Err(Failure(format!(
                        "the gradient of `{name}` at {place} is {claimed}, but finite differences give {measured}"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// A graph's inputs, around which the weighted sum of its outputs is probed.
struct Point<'a> {
    program: Program,
    inputs: &'a [(&'a str, Tensor<'a>)],
    seeds: Vec<Seed>,
}

struct Seed {
    output: String,
    weights: Tensor<'static>,
}

impl<'a> Point<'a> {
    fn new(graph: &Graph, inputs: &'a [(&'a str, Tensor<'a>)]) -> Result<Point<'a>> {
        let program = graph.compile(&Options::default())?;
        let outputs = program.run(inputs.iter().cloned())?;
        let mut seeds = Vec::new();
        for (name, output) in outputs.iter().filter(|(_, output)| output.dtype().is_float()) {
            let uneven = (seeds.len() * 7..).map(|at| Scalar::Float((at * 5 % 11) as f64 / 4.0 - 0.875));
            let weights = Tensor::from_scalars(output.dtype(), output.shape(), uneven)?;
            seeds.push(Seed { output: name.to_owned(), weights });
        }
        Ok(Point { program, inputs, seeds })
    }

    /// Along one element of one input.
    fn slope(&self, input: usize, element: usize) -> Result<Slope> {
        let (name, tensor) = &self.inputs[input];
        let dtype = self.program.graph().type_of(name)?.dtype;
        let value = tensor.get(element).to_f64();
        let relative_step = if dtype == DType::F64 { 1e-6 } else { 1e-2 };
        let step = relative_step * value.abs().max(1.0);
        let above = Scalar::Float(value + step).cast(dtype);
        let below = Scalar::Float(value - step).cast(dtype);
        let outputs_at = |moved: Scalar| -> Result<Outputs> {
            let elements = (0..tensor.len()).map(|at| if at == element { moved } else { tensor.get(at) });
            let mut inputs = self.inputs.to_vec();
            inputs[input] = (name, Tensor::from_scalars(dtype, tensor.shape(), elements)?);
            self.program.run(inputs)
        };
        let outputs_above = outputs_at(above)?;
        let outputs_below = outputs_at(below)?;

        let mut change = 0.0;
        let mut rounding = 0.0;
        for seed in &self.seeds {
            let highs = outputs_above.get(&seed.output)?.scalars();
            let lows = outputs_below.get(&seed.output)?.scalars();
            for ((high, low), weight) in highs.zip(lows).zip(seed.weights.scalars()) {
                // An infinite output that stays as it is has not changed.
                if high != low {
                    change += (high.to_f64() - low.to_f64()) * weight.to_f64();
                    rounding += (high.to_f64() * weight.to_f64()).abs() * f64::EPSILON;
                }
            }
        }
        let distance = above.to_f64() - below.to_f64();
        Ok(Slope { value: change / distance, resolution: rounding / distance })
    }
}

struct Slope {
    value: f64,
    /// A small step in a large output is measured no finer than that output's last place.
    resolution: f64,
}

impl Slope {
    fn admits(&self, claimed: f64, tolerance: f64) -> bool {
        let allowed = tolerance * self.value.abs().max(1.0) + self.resolution;
        self.value.is_finite() && (claimed - self.value).abs() <= allowed
    }
}
