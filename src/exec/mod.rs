//! The back ends, which run lowered steps. They see slices and sizes, never a graph.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod reference;
mod registers;

use std::fmt;
use std::time::Duration;

pub(crate) use cpu::{reaches_more_than, softmax, sorted_slots};
pub(crate) use registers::{Held, Registers};

use crate::error::Result;
use crate::program::{Encoding, Scatter, Step, StepKind};
use crate::tensor::{Buffer, Memory, Tensor};
use crate::tile::Tiling;

/// What runs a program's steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The tuned, tiled executor.
    #[default]
    Cpu,
    /// Plain loops that share no kernel with it: slow, and the oracle for tests.
    Reference,
    /// A GPU, through wgpu. It needs the cargo feature `gpu`. Steps that it lacks run on the CPU.
    Gpu,
}

/// What a scatter of f16 or bf16 keeps its partial results in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulation {
    /// In f32, which is rounded once at the end.
    #[default]
    Wide,
    /// In the dtype itself, which rounds at every update, as PopART and XLA do. Such a step runs on the
    /// [reference](Backend::Reference) back end.
    Dtype,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Backend::Cpu => "cpu",
            Backend::Reference => "reference",
            Backend::Gpu => "gpu",
        })
    }
}

/// A back end, ready to run steps.
pub(crate) struct Engine {
    backend: Backend,
    accumulation: Accumulation,
    #[cfg(feature = "gpu")]
    gpu: Option<&'static gpu::Gpu>,
}

impl Engine {
    pub fn new(backend: Backend, accumulation: Accumulation) -> Result<Engine> {
        #[cfg(not(feature = "gpu"))]
        if backend == Backend::Gpu {
            let error = crate::error::fault!(Unsupported, "this build of strew has no GPU back end");
            return Err(error.with_help("build it with `--features gpu`, or use the back end `cpu`"));
        }
        Ok(Engine {
            backend,
            accumulation,
            #[cfg(feature = "gpu")]
            gpu: (backend == Backend::Gpu).then(gpu::Gpu::shared).transpose()?,
        })
    }

    /// The name of the GPU, if there is one.
    pub fn adapter(&self) -> Option<&str> {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = self.gpu {
            return Some(gpu.name());
        }
        None
    }

    /// Where this step runs.
    pub fn backend_for(&self, step: &Step) -> Backend {
        if self.rounds_every_update(step) {
            return Backend::Reference;
        }
        #[cfg(feature = "gpu")]
        if self.gpu.is_some_and(|gpu| !gpu.supports(step)) && !matches!(step.kind, StepKind::Sizes(_)) {
            return Backend::Cpu;
        }
        self.backend
    }

    fn rounds_every_update(&self, step: &Step) -> bool {
        let is_narrow = |scatter: &Scatter| {
            let dtype = scatter.updates.dtype();
            dtype != dtype.accumulator() && !scatter.reduction.selects()
        };
        self.accumulation == Accumulation::Dtype && step.kind.as_scatter().is_some_and(is_narrow)
    }

    /// The value, dense and in host memory. The time of a transfer from a GPU is added to `transfers`.
    pub fn fetch<'v, 'a>(
        &self,
        value: &'v mut Held<'a>,
        memory: &Memory,
        transfers: &mut Duration,
    ) -> Result<&'v Tensor<'a>> {
        value.make_dense(memory)?;
        #[cfg(feature = "gpu")]
        if let (Some(gpu), None) = (self.gpu, &value.host) {
            value.host = Some(gpu.download(value, transfers)?);
        }
        let _ = transfers;
        Ok(value.tensor())
    }

    /// Runs a step. `base` is the memory of [`StepKind::base`](crate::program::StepKind::base), where the
    /// CPU may write in place; its register is then empty.
    pub fn run(
        &self,
        cpu: &crate::kernel::Cpu,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &mut Registers,
        base: Option<Buffer>,
        transfers: &mut Duration,
    ) -> Result<Vec<Held<'static>>> {
        if let StepKind::Sizes(sizes) = &step.kind {
            return Ok(vec![Held::new(sizes.iter().map(|&size| size as i64).collect::<Vec<_>>().into())]);
        }
        let backend = self.backend_for(step);
        let is_empty = step.outputs.iter().all(|(_, storage)| storage.len == 0);
        #[cfg(feature = "gpu")]
        if let (Some(gpu), Backend::Gpu, false) = (self.gpu, backend, is_empty) {
            let sections =
                tiling.filter(|_| cpu.order.sums_accurately(step)).map(|tiling| tiling.parts().updates);
            return gpu.run(step, sections, registers, transfers);
        }
        if self.backend == Backend::Gpu {
            for input in step
                .kind
                .inputs()
                .into_iter()
                .filter(|&input| base.is_none() || step.kind.base() != Some(input))
            {
                registers.values[input.0]
                    .as_mut()
                    .map(|value| self.fetch(value, &cpu.memory, transfers))
                    .transpose()?;
            }
        }
        check_offsets(step, registers)?;
        let outputs = if let StepKind::Opaque(opaque) = &step.kind {
            opaque.procedure.run(&registers.inputs_of(opaque))
        } else if is_empty {
            // Loops over the other dimensions of an empty tensor could be endless.
            step.kind.indices().map_or(Ok(()), |indices| indices.check(&registers[indices.tensor]))?;
            step.outputs.iter().map(|(_, storage)| Tensor::from_scalars(storage.dtype, &[0], [])).collect()
        } else if backend == Backend::Reference {
            let accumulation =
                if self.rounds_every_update(step) { Accumulation::Dtype } else { Accumulation::Wide };
            reference::run(&cpu.memory, step, cpu.order, accumulation, tiling, registers)
        } else {
            cpu::run(cpu, step, tiling, registers, base)
        };
        Ok(outputs?.into_iter().map(Held::new).collect())
    }

    /// Runs a step of one output on the CPU, into memory that a bad index leaves unchanged. That holds what the
    /// step starts from if `in_place`.
    pub fn run_into(
        &self,
        cpu: &crate::kernel::Cpu,
        step: &Step,
        tiling: Option<&Tiling>,
        registers: &Registers,
        out: &mut [u8],
        in_place: bool,
    ) -> Result<()> {
        if let Some(indices) = step.kind.indices() {
            cpu::check_indices(indices, registers)?;
        }
        cpu::run_into(cpu, step, tiling, registers, vec![out], in_place)
    }

    /// Runs joined scatters on the CPU, and gives the outputs of all.
    pub fn run_joined<'a>(
        &self,
        cpu: &crate::kernel::Cpu,
        steps: &[Step],
        tiling: &Tiling,
        registers: &Registers<'a>,
    ) -> Result<Vec<Held<'a>>> {
        check_offsets(&steps[0], registers)?;
        Ok(cpu::run_joined(cpu, steps, tiling, registers)?.into_iter().map(Held::new).collect())
    }
}

/// Other indices are checked as they are read.
fn check_offsets(step: &Step, registers: &Registers) -> Result<()> {
    match step.kind.indices() {
        Some(indices) if indices.encoding == Encoding::Offsets => cpu::check_indices(indices, registers),
        _ => Ok(()),
    }
}
