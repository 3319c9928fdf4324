//! ONNX's tensors, with their elements inline or in a file beside the model.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::Message;

use super::proto;
use crate::error::{Error, Result, ensure, fault, list};
use crate::tensor::{DType, Tensor};

pub(in crate::format) fn read_tensor_file(
    bytes: &[u8],
    folder: Option<&Path>,
) -> Result<(String, Tensor<'static>)> {
    let proto = proto::Tensor::decode(bytes).map_err(|cause| fault!(Parse, "not an ONNX tensor: {cause}"))?;
    ensure!(proto.data_type != 0, Parse, "not an ONNX tensor: it has no data type");
    Ok((proto.name.clone(), read_tensor(&proto, folder)?))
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

pub(super) fn read_tensor(proto: &proto::Tensor, folder: Option<&Path>) -> Result<Tensor<'static>> {
    let read = || {
        let dtype = read_dtype(proto.data_type)?;
        let shape: Result<Vec<usize>, _> = proto.dims.iter().map(|&size| size.try_into()).collect();
        let shape = shape.map_err(|_| fault!(Parse, "shape {} has a negative size", list(&proto.dims)))?;
        match &proto.raw_data {
            _ if proto.data_location == proto::Tensor::EXTERNAL => {
                read_external(proto, dtype, &shape, folder)
            }
            Some(bytes) if !bytes.is_empty() => Tensor::from_little_endian(dtype, &shape, bytes),
            _ => Tensor::from_little_endian(dtype, &shape, &typed_bytes(proto, dtype)),
        }
    };
    read().map_err(|error| {
        if proto.name.is_empty() { error } else { error.context(format!("tensor `{}`", proto.name)) }
    })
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

fn read_external(
    proto: &proto::Tensor,
    dtype: DType,
    shape: &[usize],
    folder: Option<&Path>,
) -> Result<Tensor<'static>> {
    let field = |key: &str| {
        proto.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let number = |key: &str| {
        field(key)
            .map(|text| {
                text.parse::<u64>()
                    .map_err(|_| fault!(Parse, "its external `{key}` is `{text}`, but must be a size"))
            })
            .transpose()
    };
    let location =
        field("location").ok_or_else(|| fault!(Parse, "its data is external, but has no `location`"))?;
    let folder = folder.filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let outside =
        || fault!(Io, "its data is in `{location}`, but must be in a file inside the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let path = folder.join(location);
    let failed = |cause| Error::io(&path, cause);
    // A link may lead out of the folder too.
    let real = path.canonicalize().map_err(failed)?;
    if !real.starts_with(folder.canonicalize().map_err(failed)?) || !real.is_file() {
        return Err(outside());
    }
    let mut file = File::open(real).map_err(failed)?;
    let offset = number("offset")?.unwrap_or(0);
    let rest = file.metadata().map_err(failed)?.len().saturating_sub(offset);
    let needed = (crate::limits::element_count(shape)? as u64).saturating_mul(dtype.size() as u64);
    let available = number("length")?.filter(|&length| length > 0).unwrap_or(needed).min(rest);
    let read = |bytes: &mut [u8]| {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes)).map_err(failed)
    };
    Tensor::from_raw(dtype, shape, available, true, read)
        .map_err(|error| error.context(format!("in `{location}`")))
}
