//! Reads tensors from JSON. Each number goes from the text straight to its place in the tensor.

use super::document::read;
use super::value::{Field, Json, Kind};
use crate::error::{Result, ensure, fault, list};
use crate::format::allowance::Allowance;
use crate::format::contents::Contents;
use crate::ir::{Dim, Type, non_finite};
use crate::limits;
use crate::tensor::{Buffer, DType, Number, Scalar, Tensor, with_number};

impl Tensor<'static> {
    /// Reads `{"dtype": "f32", "shape": [2, 2], "data": [1, 2, 3, 4]}`. Nested data needs no `shape`.
    pub fn from_json(text: &str) -> Result<Self> {
        read(text, |json| read_tensor(json, None))
    }
}

/// A file of tensors.
pub(in crate::format) struct JsonTensors<'a>(Layout<'a>);

enum Layout<'a> {
    One(Json<'a>),
    Named(Vec<Field<'a>>),
}

impl<'a> JsonTensors<'a> {
    pub fn open(json: Json<'a>) -> Result<JsonTensors<'a>> {
        if json.kind() != Kind::Object {
            return Ok(JsonTensors(Layout::One(json)));
        }
        let object = json.object()?;
        if object.get("dtype").is_some_and(|dtype| dtype.kind() == Kind::Text) {
            return Ok(JsonTensors(Layout::One(json)));
        }
        let mut fields = object.fields;
        fields.retain(|field| field.key != "$schema");
        Ok(JsonTensors(Layout::Named(fields)))
    }
}

impl Contents for JsonTensors<'_> {
    fn names(&self) -> Vec<Option<String>> {
        match &self.0 {
            Layout::One(_) => vec![None],
            Layout::Named(fields) => fields.iter().map(|field| Some(field.key.to_string())).collect(),
        }
    }

    fn read(
        &mut self,
        position: usize,
        declared: Option<&Type>,
        allowance: &mut Allowance,
    ) -> Result<Tensor<'static>> {
        match &self.0 {
            Layout::One(json) => read_within(*json, declared, allowance),
            Layout::Named(fields) => {
                let Field { key, value } = &fields[position];
                read_within(*value, declared, allowance).map_err(|error| error.under(&**key))
            }
        }
    }
}

/// Where a type is `declared`, a bare number or nested array will do.
pub(crate) fn read_tensor(json: Json, declared: Option<&Type>) -> Result<Tensor<'static>> {
    read_within(json, declared, &mut Allowance::of_the_machine())
}

pub(super) fn read_dtype(json: Json) -> Result<DType> {
    json.text()?.parse()
}

fn read_within(json: Json, declared: Option<&Type>, allowance: &mut Allowance) -> Result<Tensor<'static>> {
    let declared_shape = declared.map_or(&[][..], Type::shape);
    if json.kind() != Kind::Object {
        let declared =
            declared.ok_or_else(|| json.unexpected("a tensor: an object with `dtype` and `data`"))?;
        let nested = read_nested(json, declared.dtype, allowance)?;
        return with_inner_sizes(nested, declared_shape);
    }
    let tensor = json.object_with(&["$schema", "description", "dtype", "shape", "data"])?;
    let dtype = match declared {
        Some(declared) if !tensor.has("dtype") => declared.dtype,
        _ => tensor.required("dtype", read_dtype)?,
    };
    let shape = tensor.optional("shape", |shape| shape.items(Json::size))?;
    tensor.required("data", |data| {
        let nested = read_nested(data, dtype, allowance)?;
        match shape {
            Some(shape) => with_shape(nested, &shape),
            None => with_inner_sizes(nested, declared_shape),
        }
    })
}

/// An empty array cannot show the sizes of the dimensions inside it, so those are the declared ones.
fn with_inner_sizes(nested: Tensor<'static>, declared: &[Dim]) -> Result<Tensor<'static>> {
    if !nested.is_empty() {
        return Ok(nested);
    }
    let mut shape = nested.shape().to_vec();
    let inner = declared.iter().skip(shape.len());
    shape.extend(inner.map(|dim| dim.size().unwrap_or(0)));
    with_shape(nested, &shape)
}

fn with_shape(nested: Tensor<'static>, shape: &[usize]) -> Result<Tensor<'static>> {
    let count = limits::element_count(shape)?;
    let given = nested.len();
    ensure!(count == given, Parse, "shape {} has {count} elements, but there are {given}", list(shape));
    let is_flat = nested.shape().len() <= 1;
    ensure!(
        is_flat || shape.starts_with(nested.shape()),
        Parse,
        "the data is nested as {}, but the shape is {}",
        list(nested.shape()),
        list(shape)
    );
    Ok(nested.reshaped(shape))
}

/// The tensor whose shape is the nesting of the arrays.
fn read_nested(data: Json, dtype: DType, allowance: &mut Allowance) -> Result<Tensor<'static>> {
    let shape = first_lengths(data)?;
    // An element takes at least a byte of text. A shape that promises more has a short row, which the walk finds.
    let promised = shape.iter().fold(1, |count: usize, &len| count.saturating_mul(len));
    let len = promised.min(data.written.len());
    allowance.take_tensor(dtype, &[len])?;
    let mut buffer = Buffer::zeroed(dtype, len)?;
    with_number!(dtype, T => {
        let mut places = buffer.as_mut_slice::<T>().iter_mut();
        walk(data, &shape, dtype, &mut |element| {
            if let Some(place) = places.next() {
                *place = T::from_scalar(element);
            }
        })?;
    });
    Ok(Tensor::from_buffer(dtype, &shape, buffer))
}

/// The length of the array, of its first item, of the first item of that, and so on.
fn first_lengths(data: Json) -> Result<Vec<usize>> {
    let mut lengths = Vec::new();
    let mut first = Some(data);
    while let Some(array) = first.filter(|json| json.kind() == Kind::List) {
        lengths.push(array.list()?.count());
        limits::check_rank(lengths.len())?;
        first = array.list()?.next();
    }
    Ok(lengths)
}

/// Hands each element to `store`, in row-major order.
fn walk(data: Json, shape: &[usize], dtype: DType, store: &mut dyn FnMut(Scalar)) -> Result<()> {
    let Some((&expected, inner)) = shape.split_first() else {
        store(read_element(data, dtype)?);
        return Ok(());
    };
    let mut len = 0;
    for item in data.list()? {
        walk(item, inner, dtype, store).map_err(|error| error.under(len))?;
        len += 1;
    }
    ensure!(len == expected, Parse, "this array has {len} items, but the first like it has {expected}");
    Ok(())
}

pub(super) fn read_element(json: Json, dtype: DType) -> Result<Scalar> {
    let not_a_number = || json.unexpected("a number");
    let value = match json.kind() {
        Kind::Flag => Scalar::Int(json.flag()?.into()),
        Kind::Text => Scalar::Float(non_finite(&json.text()?).ok_or_else(not_a_number)?),
        Kind::Number if dtype == DType::F32 => {
            let rounded_once: f32 = json.written.parse().map_err(|_| not_a_number())?;
            Scalar::Float(rounded_once.into())
        }
        _ => json.number()?,
    };
    if dtype.is_float() {
        return Ok(value);
    }
    // Past 2^53, a number with a fraction has been rounded to a whole one.
    let is_exact = matches!(value, Scalar::Int(_)) || value.to_f64().abs() <= (1u64 << 53) as f64;
    match value.fit(dtype) {
        Some(fitted) if is_exact => Ok(fitted),
        _ => {
            let (least, greatest) = dtype.integer_range();
            Err(fault!(
                Parse,
                "{value} does not fit {dtype}, which holds the whole numbers from {least} to {greatest}"
            ))
        }
    }
}
