//! Checks gradient rules against central differences.

use super::Failure;
use crate::error::{Result, list};
use crate::ir::Graph;
use crate::runtime::Options;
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
        let is_float = |name: &&str| self.type_of(name).is_ok_and(|ty| ty.dtype.is_float());
        let wrt: Vec<&str> = inputs.iter().map(|(name, _)| *name).filter(is_float).collect();
        let derived = self.grad(&wrt)?;
        let forward = self.compile(&Options::default())?;
        let mut seeds = Vec::new();
        for (name, output) in
            forward.run(inputs.iter().cloned())?.iter().filter(|(_, output)| output.dtype().is_float())
        {
            let weights = (seeds.len() * 7..).map(|at| Scalar::Float((at * 5 % 11) as f64 / 4.0 - 0.875));
            seeds.push((name.to_owned(), Tensor::from_scalars(output.dtype(), output.shape(), weights)?));
        }
        let named_seeds = derived
            .inputs()
            .skip(self.inputs.len())
            .zip(&seeds)
            .map(|((name, _), (_, seed))| (name, seed.clone()));
        let gradients =
            derived.compile(&Options::default())?.run(inputs.iter().cloned().chain(named_seeds))?;

        for (position, (name, tensor)) in inputs.iter().enumerate().filter(|(_, (name, _))| is_float(name)) {
            let dtype = self.type_of(name)?.dtype;
            let outputs_at = |element: usize, value: Scalar| {
                let moved =
                    tensor.scalars().enumerate().map(|(at, other)| if at == element { value } else { other });
                let mut inputs = inputs.to_vec();
                inputs[position].1 = Tensor::from_scalars(dtype, tensor.shape(), moved)?;
                forward.run(inputs)
            };
            for element in (0..tensor.len()).step_by(tensor.len().div_ceil(MOST_PROBES).max(1)) {
                let value = tensor.get(element).to_f64();
                let step = if dtype == DType::F64 { 1e-6 } else { 1e-2 } * value.abs().max(1.0);
                let [above, below] =
                    [value + step, value - step].map(|moved| Scalar::Float(moved).cast(dtype));
                let high = outputs_at(element, above)?;
                let low = outputs_at(element, below)?;
                let mut change = 0.0;
                let mut rounding = 0.0;
                for (output, seed) in &seeds {
                    let moved =
                        high.get(output)?.scalars().zip(low.get(output)?.scalars()).zip(seed.scalars());
                    // An infinite output that stays as it is has not changed.
                    for ((high, low), weight) in moved.filter(|((high, low), _)| high != low) {
                        change += (high.to_f64() - low.to_f64()) * weight.to_f64();
                        rounding += (high.to_f64() * weight.to_f64()).abs() * f64::EPSILON;
                    }
                }
                let distance = above.to_f64() - below.to_f64();
                let measured = change / distance;
                let claimed = gradients.get(&format!("{name}.grad"))?.get(element).to_f64();
                // A small step in a large output is measured no finer than that output's last place.
                let allowed = tolerance * measured.abs().max(1.0) + rounding / distance;
                let agrees = measured.is_finite() && (claimed - measured).abs() <= allowed;
                if !agrees {
                    let place = list(coordinates(element, tensor.shape()));
                    return Err(Failure(format!(
                        "the gradient of `{name}` at {place} is {claimed}, but finite differences give {measured}"
                    )));
                }
            }
        }
        Ok(())
    }
}
