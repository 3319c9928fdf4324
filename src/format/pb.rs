//! A file of one ONNX tensor.

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::InputFile;
use super::onnx;
use crate::error::Result;
use crate::ir::Type;
use crate::tensor::Tensor;

pub(super) struct Pb {
    name: Option<String>,
    tensor: Tensor<'static>,
}

impl Pb {
    pub fn open(file: &InputFile, allowance: &mut Allowance) -> Result<Pb> {
        let bytes = file.bytes(allowance)?;
        // The decoded message holds the elements once more.
        allowance.take(bytes.len() as u128)?;
        let (name, tensor) = onnx::read_tensor_file(&bytes, file.path)?;
        allowance.give_back(2 * bytes.len());
        Ok(Pb { name: (!name.is_empty()).then_some(name), tensor })
    }
}

impl Contents for Pb {
    fn names(&self) -> Vec<Option<String>> {
        vec![self.name.clone()]
    }

    fn read(&mut self, _: usize, _: Option<&Type>, allowance: &mut Allowance) -> Result<Tensor<'static>> {
        allowance.take_tensor(self.tensor.dtype(), self.tensor.shape())?;
        Ok(self.tensor.clone())
    }
}
