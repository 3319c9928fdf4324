//! Tensors while a program runs.

use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::kernel::Operands;
use crate::machine::Span;
use crate::program::{Opaque, OpaqueInput, Reg, Storage};
use crate::tensor::{Buffer, DType, Memo, Memory, Tensor, TensorView};

/// What a register holds.
#[derive(Clone)]
pub(crate) struct Held<'a> {
    /// `None` while the elements are only in a strided input, or only on a GPU, whose copy the memo then holds.
    pub host: Option<Tensor<'a>>,
    /// An input that is not dense, until a step needs it to be.
    pub strided: Option<Box<TensorView<'a>>>,
    pub memo: Arc<Memo>,
}

/// The key of a strided input's dense copy in its memo.
#[derive(PartialEq)]
struct DenseCopy;

impl<'a> Held<'a> {
    pub fn new(tensor: Tensor<'a>) -> Held<'a> {
        Held { host: Some(tensor), strided: None, memo: Arc::default() }
    }

    pub fn viewing(view: &TensorView<'a>) -> Held<'a> {
        let memo = view.memo.cloned().unwrap_or_default();
        match view.dense_bytes() {
            Some(bytes) => {
                Held { host: Some(Tensor::from_bytes(view.dtype, &view.shape, bytes)), strided: None, memo }
            }
            None => Held { host: None, strided: Some(Box::new(view.clone())), memo },
        }
    }

    pub fn tensor(&self) -> &Tensor<'a> {
        self.host.as_ref().expect("a value is fetched before the host reads it")
    }

    /// That of an input.
    pub fn dtype(&self) -> DType {
        self.strided.as_ref().map_or_else(|| self.tensor().dtype(), |view| view.dtype)
    }

    /// That of an input.
    pub fn shape(&self) -> &[usize] {
        self.strided.as_ref().map_or_else(|| self.tensor().shape(), |view| &view.shape)
    }

    /// Copies a strided input, once for all the steps that need it.
    pub fn make_dense(&mut self, memory: &Memory) -> Result<()> {
        let Some(view) = &self.strided else { return Ok(()) };
        let copy = || view.to_owned_in(memory);
        // A copy that the memo does not hold can be overwritten in place.
        let has_other_readers = Arc::strong_count(&self.memo) > 1;
        self.host = Some(if has_other_readers { self.memo.get_or(DenseCopy, copy)? } else { copy()? });
        self.strided = None;
        Ok(())
    }
}

/// The registers of some steps. A tensor's own shape means nothing here.
pub(crate) struct Registers<'a> {
    pub storage: Arc<[Storage]>,
    pub values: Vec<Option<Held<'a>>>,
}

impl<'a> Registers<'a> {
    /// The first hold the `inputs`, and the others are empty.
    pub fn new(storage: Arc<[Storage]>, mut inputs: Vec<Option<Held<'a>>>) -> Registers<'a> {
        inputs.resize(storage.len(), None);
        Registers { storage, values: inputs }
    }

    pub fn with_constants(mut self, constants: &[(Reg, Tensor<'static>)]) -> Registers<'a> {
        for (register, tensor) in constants {
            self.values[register.0] = Some(Held::new(tensor.clone()));
        }
        self
    }

    pub fn value(&self, register: Reg) -> &Held<'a> {
        self.values[register.0].as_ref().expect("a register is written before it is read")
    }

    /// Adds a register.
    pub fn push(&mut self, tensor: Tensor<'a>) -> Reg {
        let added = Storage { dtype: tensor.dtype(), len: tensor.len() };
        self.storage = self.storage.iter().copied().chain([added]).collect();
        self.values.push(Some(Held::new(tensor)));
        Reg(self.values.len() - 1)
    }

    /// What the step's procedure takes. They must have been fetched.
    pub fn inputs_of(&self, step: &Opaque) -> Vec<Tensor<'_>> {
        let shaped = |OpaqueInput { register, shape }: &OpaqueInput| {
            let tensor = &self[*register];
            tensor.borrowed().reshaped(shape.as_deref().unwrap_or(tensor.shape()))
        };
        step.inputs.iter().map(shaped).collect()
    }
}

impl<'a> std::ops::Index<Reg> for Registers<'a> {
    type Output = Tensor<'a>;

    fn index(&self, register: Reg) -> &Tensor<'a> {
        self.value(register).tensor()
    }
}

impl Operands for Registers<'_> {
    fn bytes(&self, register: Reg) -> Span<'_, u8> {
        let value = self.value(register);
        value.strided.as_ref().map_or_else(|| value.tensor().bytes().into(), |view| view.span)
    }

    fn identity(&self, register: Reg) -> Option<Weak<Buffer>> {
        self[register].identity()
    }
}
