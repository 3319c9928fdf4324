//! Tensors while a program runs.

use std::sync::Arc;

use crate::kernel::Operands;
use crate::machine::Span;
use crate::program::{Reg, Storage};
use crate::tensor::{Memo, Tensor};

/// What a register holds.
#[derive(Clone)]
pub(crate) struct Held<'a> {
    /// `None` while the only copy is on a GPU, which the memo then holds.
    pub host: Option<Tensor<'a>>,
    pub memo: Arc<Memo>,
}

impl<'a> Held<'a> {
    pub fn new(tensor: Tensor<'a>) -> Held<'a> {
        Held { memo: tensor.memo().cloned().unwrap_or_default(), host: Some(tensor) }
    }

    pub fn tensor(&self) -> &Tensor<'a> {
        self.host.as_ref().expect("a value is fetched before the host reads it")
    }
}

/// The registers of some steps. A tensor's own shape means nothing here.
pub(crate) struct Registers<'a> {
    pub storage: Arc<[Storage]>,
    pub values: Vec<Option<Held<'a>>>,
}

impl<'a> Registers<'a> {
    pub fn value(&self, register: Reg) -> &Held<'a> {
        self.values[register.0].as_ref().expect("a register is written before it is read")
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
        self[register].bytes().into()
    }
}
