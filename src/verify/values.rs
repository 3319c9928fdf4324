//! The named tensors that a lowered program's steps read and write.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::error::{Result, ensure, fault};
use crate::ir::Type;
use crate::limits;
use crate::program::{Reg, Step, StepKind, Storage};

/// A value's register is its position here.
#[derive(Clone, Debug, Default)]
pub(crate) struct Values {
    types: IndexMap<String, Type>,
    /// A value whose size the data decides has the length 0 here.
    storage: Vec<Storage>,
    /// For each value that holds checked slots, how many slots there are.
    slot_counts: HashMap<Reg, usize>,
}

impl Values {
    pub fn define(&mut self, name: &str, ty: Type) -> Result<Reg> {
        ensure!(!name.is_empty(), Program, "a value needs a name");
        ensure!(!self.has(name), Program, "the value `{name}` is defined twice");
        let len = match ty.sizes() {
            Some(shape) => limits::element_count(&shape)?,
            None => 0,
        };
        self.storage.push(Storage { dtype: ty.dtype, len });
        self.types.insert(name.to_owned(), ty);
        Ok(Reg(self.types.len() - 1))
    }

    pub fn has(&self, name: &str) -> bool {
        self.types.contains_key(name)
    }

    pub fn type_of(&self, name: &str) -> Option<&Type> {
        self.types.get(name)
    }

    pub fn find(&self, name: &str) -> Result<Reg> {
        self.types.get_index_of(name).map(Reg).ok_or_else(|| {
            let error = fault!(
                Program,
                "the operand `{name}` is undefined: no input, constant or earlier step gives it"
            );
            error.suggest(name, self.types.keys().map(String::as_str))
        })
    }

    /// As [`Values::find`], for a step that is planned.
    pub fn find_fixed(&self, name: &str) -> Result<Reg> {
        let value = self.find(name)?;
        let ty = self.ty(value);
        ensure!(
            ty.sizes().is_some(),
            Program,
            "`{name}` is {ty}, and only an `unplanned` step can read sizes that are no numbers"
        );
        Ok(value)
    }

    pub fn name(&self, value: Reg) -> &str {
        self.types.get_index(value.0).map_or("", |(name, _)| name)
    }

    pub fn ty(&self, value: Reg) -> &Type {
        &self.types[value.0]
    }

    /// As "`x` is f32[3]".
    pub fn describe(&self, value: Reg) -> String {
        format!("`{}` is {}", self.name(value), self.ty(value))
    }

    pub fn storage(&self, value: Reg) -> Storage {
        self.storage[value.0]
    }

    pub fn all_storage(&self) -> &[Storage] {
        &self.storage
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.types.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// Takes note of the checked slots that a step gives, if it does.
    pub fn note(&mut self, step: &Step) {
        if let (StepKind::Slots(indices), [(value, _), ..]) = (&step.kind, &step.outputs[..]) {
            self.slot_counts.insert(*value, indices.bounds.iter().product());
        }
    }

    pub fn slot_count(&self, value: Reg) -> Option<usize> {
        self.slot_counts.get(&value).copied()
    }
}
