//! What is known of a value before it is computed.

use std::fmt;

use crate::error::{Result, ensure, list};
use crate::limits;
use crate::size::{Dim, Sizes, split_dims};
use crate::tensor::{DType, Scalar, Tensor};

/// A dtype and a shape, shown as `f32[edges, 2]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<Dim>,
}

impl Type {
    /// A type from sizes, names or [`Dim`]s. `"f32[edges, 2]".parse()` gives one too.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Type {
        Type { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[Dim] {
        &self.shape
    }

    pub(crate) fn of(tensor: &Tensor) -> Type {
        Type::new(tensor.dtype(), tensor.shape().iter().copied())
    }

    /// The shape, if all of it is numbers.
    pub(crate) fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::size).collect()
    }

    /// The type with the sizes that are known in place of their names.
    pub(crate) fn substitute(&self, sizes: &Sizes) -> Type {
        Type { dtype: self.dtype, shape: self.shape.iter().map(|dim| dim.substitute(sizes)).collect() }
    }

    pub(crate) fn element_count(&self) -> Option<usize> {
        let mut count = 1usize;
        for dim in &self.shape {
            match dim.size() {
                Some(size) => count = count.saturating_mul(size),
                None => return self.shape.iter().any(|dim| dim.is(0)).then_some(0),
            }
        }
        Some(count)
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        limits::check_rank(self.shape.len())?;
        let known = || self.shape.iter().filter_map(Dim::integer);
        ensure!(known().all(|size| size >= 0), Shape, "shape {} has a negative size", list(&self.shape));
        let bound = known().fold(1i128, |count, size| count.saturating_mul(size.max(1)));
        ensure!(bound <= limits::ELEMENTS as i128, Limit, "{self} has more than 2^63 - 1 elements");
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A name is quoted only where it would not read back as it is.
        let text = |dim: &Dim| match dim.name() {
            Some(name)
                if name.contains([',', '"', '(', ')']) && !split_dims(&format!("{name},")).eq([name, ""]) =>
            {
                format!("\"{}\"", name.replace('"', "\"\""))
            }
            _ => dim.to_string(),
        };
        write!(f, "{}{}", self.dtype, list(self.shape.iter().map(text)))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads what `Display` writes, such as `f32[edges, 2]`. A dimension is read as a [`Dim`] is.
impl std::str::FromStr for Type {
    type Err = crate::error::Error;

    fn from_str(text: &str) -> Result<Type> {
        let parts = text.trim().strip_suffix(']').and_then(|text| text.split_once('['));
        let (dtype, dims) = parts
            .ok_or_else(|| crate::error::fault!(Parse, "`{text}` is not a type such as `f32[edges, 2]`"))?;
        let dims = split_dims(dims).filter(|dim| !dim.trim().is_empty());
        let ty = Type { dtype: dtype.trim().parse()?, shape: dims.map(str::parse).collect::<Result<_>>()? };
        ty.check_limits().map(|()| ty)
    }
}

/// A type, and whatever is known of the elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fact {
    pub ty: Type,
    pub constant: Option<Tensor<'static>>,
    /// The elements of a small integer or bool tensor, which is how shapes pass through a graph.
    symbolic: Option<Vec<Dim>>,
}

impl Fact {
    /// The most elements that are carried symbolically.
    pub const SMALL: usize = 2 * limits::RANK;

    pub fn new(dtype: DType, shape: impl Into<Vec<Dim>>) -> Fact {
        Type { dtype, shape: shape.into() }.into()
    }

    pub fn constant(tensor: Tensor<'static>) -> Fact {
        Fact { ty: Type::of(&tensor), constant: Some(tensor), symbolic: None }
    }

    pub fn with_elements(mut self, elements: Option<Vec<Dim>>) -> Fact {
        let small = !self.ty.dtype.is_float() && self.ty.element_count() == elements.as_ref().map(Vec::len);
        self.symbolic = elements.filter(|elements| small && elements.len() <= Self::SMALL);
        self
    }

    /// The elements of a small integer or bool tensor. Some or all may be unknown.
    pub fn elements(&self) -> Option<Vec<Dim>> {
        self.ty.element_count().filter(|&count| count <= Self::SMALL).and_then(|_| self.all_elements())
    }

    /// As [`Fact::elements`], for a constant of any size too.
    pub fn all_elements(&self) -> Option<Vec<Dim>> {
        match (&self.constant, &self.symbolic) {
            _ if self.ty.dtype.is_float() => None,
            (Some(tensor), _) => tensor.scalars().map(|value| value.to_integer().map(Dim::fixed)).collect(),
            (_, Some(elements)) => Some(elements.clone()),
            _ => self
                .ty
                .element_count()
                .filter(|&count| count <= Self::SMALL)
                .map(|count| vec![Dim::UNKNOWN; count]),
        }
    }

    /// Whether every element is a number, or follows from sizes.
    pub fn is_known(&self) -> bool {
        self.constant.is_some()
            || self.symbolic.as_ref().is_some_and(|elements| !elements.iter().any(Dim::is_unknown))
    }

    pub fn substitute(&self, sizes: &Sizes) -> Fact {
        let substitute =
            |elements: &Vec<Dim>| elements.iter().map(|element| element.substitute(sizes)).collect();
        Fact {
            ty: self.ty.substitute(sizes),
            constant: self.constant.clone(),
            symbolic: self.symbolic.as_ref().map(substitute),
        }
    }

    pub fn integers(&self) -> Option<Vec<i128>> {
        self.all_elements()?.iter().map(Dim::integer).collect()
    }

    /// The value, if all of it is known.
    pub fn tensor(&self) -> Option<Tensor<'static>> {
        self.constant.clone().or_else(|| {
            let elements = self.symbolic.as_ref().and_then(|_| self.integers())?;
            Tensor::from_scalars(self.ty.dtype, &self.ty.sizes()?, elements.into_iter().map(Scalar::Int)).ok()
        })
    }
}

impl From<Type> for Fact {
    fn from(ty: Type) -> Fact {
        Fact { ty, constant: None, symbolic: None }
    }
}
