//! ONNX's tensors, with their elements inline or in a file beside the model.

use std::path::Path;

use prost::Message;

use super::external::read_external;
use super::proto;
use crate::error::{Result, ensure, fault, list};
use crate::tensor::{DType, Tensor};

pub(in crate::format) fn read_tensor_file(bytes: &[u8], path: &Path) -> Result<(String, Tensor<'static>)> {
    let proto = proto::Tensor::decode(bytes).map_err(|cause| proto::undecodable("tensor", &cause))?;
    ensure!(proto.data_type != 0, Parse, "not an ONNX tensor: it has no data type");
    Ok((proto.name.clone(), read_tensor(&proto, Some(path))?))
}

pub(in crate::format) fn write_tensor_file(name: &str, tensor: &Tensor) -> Vec<u8> {
    write_tensor(name, tensor).encode_to_vec()
}

pub(super) fn write_tensor(name: &str, tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: tensor.dtype().onnx(),
        raw_data: Some(tensor.little_endian_bytes().into_owned()),
        ..Default::default()
    }
}

pub(super) fn read_dtype(number: i32) -> Result<DType> {
    DType::from_onnx(number.into()).ok_or_else(|| {
        fault!(Unsupported, "ONNX's data type {number} is none of strew's dtypes {}", list(DType::ALL))
    })
}

/// `owner` is the file that holds `proto`, unless that came from memory.
pub(super) fn read_tensor(proto: &proto::Tensor, owner: Option<&Path>) -> Result<Tensor<'static>> {
    let tensor = read_elements(proto, owner);
    if proto.name.is_empty() {
        return tensor;
    }
    tensor.map_err(|error| error.context(format!("tensor `{}`", proto.name)))
}

fn read_elements(proto: &proto::Tensor, owner: Option<&Path>) -> Result<Tensor<'static>> {
    let dtype = read_dtype(proto.data_type)?;
    let shape: Result<Vec<usize>, _> = proto.dims.iter().map(|&size| size.try_into()).collect();
    let shape = shape.map_err(|_| fault!(Parse, "shape {} has a negative size", list(&proto.dims)))?;
    if proto.data_location == proto::Tensor::EXTERNAL {
        return read_external(proto, dtype, &shape, owner);
    }
    match &proto.raw_data {
        Some(bytes) if !bytes.is_empty() => Tensor::from_little_endian(dtype, &shape, bytes),
        _ => Tensor::from_little_endian(dtype, &shape, &typed_bytes(proto, dtype)),
    }
}

/// Small integers, and the bits of 16-bit floats, are stored in wider fields.
fn typed_bytes(proto: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let size = dtype.size();
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => proto.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}
