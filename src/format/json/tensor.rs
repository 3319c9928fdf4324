//! Reads tensors from JSON.

use super::tree::{Json, Kind, read};
use crate::error::{Result, ensure, fault, list};
use crate::format::tensors::{Named, Selection};
use crate::ir::{Dim, Type, non_finite};
use crate::limits;
use crate::tensor::{DType, Scalar, Tensor};

impl Tensor<'static> {
    /// Reads `{"dtype": "f32", "shape": [2, 2], "data": [1, 2, 3, 4]}`. Nested data needs no `shape`.
    pub fn from_json(text: &str) -> Result<Self> {
        read(text, |json| read_tensor(json, None))
    }
}

/// One tensor, which is called `stem`, or an object of named ones.
pub(in crate::format) fn read_tensors(json: &Json, stem: &str, selection: &Selection) -> Result<Vec<Named>> {
    let read = |picked: Option<(String, Option<&Type>)>, json: &Json| {
        picked.map(|(name, declared)| Ok((name, read_tensor(json, declared)?))).transpose()
    };
    match &json.kind {
        Kind::Object(fields) if json.get("dtype").is_none_or(|dtype| dtype.text().is_err()) => {
            let tensors = json.fields(|name, json| {
                if name == "$schema" { Ok(None) } else { read(selection.pick(name, fields.len() == 1), json) }
            });
            Ok(tensors?.into_iter().flatten().collect())
        }
        _ => Ok(read(selection.pick_unnamed(stem), json)?.into_iter().collect()),
    }
}

/// Where a type is `declared`, a bare number or nested array will do.
pub(crate) fn read_tensor(json: &Json, declared: Option<&Type>) -> Result<Tensor<'static>> {
    if !matches!(json.kind, Kind::Object(_)) {
        let declared =
            declared.ok_or_else(|| json.unexpected("a tensor: an object with `dtype` and `data`"))?;
        return read_data(json, declared.dtype, None, &declared.shape);
    }
    json.check_keys(&["$schema", "description", "dtype", "shape", "data"])?;
    let dtype = match declared.filter(|_| json.get("dtype").is_none()) {
        Some(declared) => declared.dtype,
        None => json.required("dtype", |dtype| dtype.text()?.parse())?,
    };
    let shape = json.optional("shape", |shape| shape.items(Json::size))?;
    json.required("data", |data| {
        read_data(data, dtype, shape, declared.map_or(&[], |declared| &declared.shape))
    })
}

fn read_data(
    data: &Json,
    dtype: DType,
    shape: Option<Vec<usize>>,
    declared: &[Dim],
) -> Result<Tensor<'static>> {
    let mut nested = Vec::new();
    let mut first = Some(data);
    while let Some(Kind::List(items)) = first.map(|json| &json.kind) {
        nested.push(items.len());
        first = items.first();
    }
    limits::check_rank(nested.len())?;
    let mut values = Vec::new();
    flatten(data, &nested, dtype, &mut values)?;
    let Some(shape) = shape else {
        // An empty array cannot show the sizes of the dimensions inside it.
        if values.is_empty() {
            nested.extend(
                declared.iter().skip(nested.len()).map(|dim| dim.size().unwrap_or(0)).collect::<Vec<_>>(),
            );
        }
        return Tensor::from_scalars(dtype, &nested, values);
    };
    let count = limits::element_count(&shape)?;
    ensure!(
        count == values.len(),
        Parse,
        "shape {} has {count} elements, but there are {}",
        list(&shape),
        values.len()
    );
    ensure!(
        nested.len() <= 1 || shape.starts_with(&nested),
        Parse,
        "the data is nested as {}, but the shape is {}",
        list(&nested),
        list(&shape)
    );
    Tensor::from_scalars(dtype, &shape, values)
}

fn flatten(data: &Json, shape: &[usize], dtype: DType, values: &mut Vec<Scalar>) -> Result<()> {
    match (&data.kind, shape) {
        (_, []) => values.push(read_element(data, dtype)?),
        (Kind::List(items), [len, inner @ ..]) => {
            ensure!(
                items.len() == *len,
                Parse,
                "this array has {} items, but the first like it has {len}",
                items.len()
            );
            for (position, item) in items.iter().enumerate() {
                flatten(item, inner, dtype, values).map_err(|error| error.under(position))?;
            }
        }
        _ => return Err(data.unexpected("an array")),
    }
    Ok(())
}

fn read_element(json: &Json, dtype: DType) -> Result<Scalar> {
    let value = match &json.kind {
        Kind::Flag(flag) => Scalar::Int((*flag).into()),
        Kind::Text(text) => Scalar::Float(non_finite(text).ok_or_else(|| json.unexpected("a number"))?),
        Kind::Number(text) if dtype == DType::F32 => {
            return Ok(Scalar::Float(text.parse::<f32>().map_err(|_| json.unexpected("a number"))?.into()));
        }
        _ => json.number()?,
    };
    // Past 2^53, a number with a fraction has been rounded to a whole one.
    let exact = |_: &Scalar| matches!(value, Scalar::Int(_)) || value.to_f64().abs() <= (1u64 << 53) as f64;
    let fitted = if dtype.is_float() { Some(value) } else { value.fit(dtype).filter(exact) };
    fitted.ok_or_else(|| {
        let (least, greatest) = dtype.integer_range();
        fault!(
            Parse,
            "{value} does not fit {dtype}, which holds the whole numbers from {least} to {greatest}"
        )
    })
}
