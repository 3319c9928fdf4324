//! The `.safetensors` format: the header's length, a JSON header, and the elements. Those stream between
//! the file and their tensors, where the crate's own functions would hold the whole file in memory.

use std::cmp::Reverse;
use std::fmt::Display;
use std::io::SeekFrom;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::Reader;
use super::output_file::OutputFile;
use crate::error::{Error, Result, ensure, fault};
use crate::ir::Type;
use crate::tensor::{DType, Tensor};

const LENGTH_BYTES: usize = size_of::<u64>();

pub(super) struct Safetensors<'a> {
    reader: Reader<'a>,
    elements_start: u64,
    /// In order of name.
    tensors: Vec<(String, TensorInfo)>,
}

impl<'a> Safetensors<'a> {
    pub fn open(reader: Reader<'a>, allowance: &mut Allowance) -> Result<Safetensors<'a>> {
        let mut header_len = [0; LENGTH_BYTES];
        reader.bytes.read_exact(&mut header_len).map_err(broken)?;
        let header_len = u64::from_le_bytes(header_len);
        let elements_start = header_len.saturating_add(LENGTH_BYTES as u64);
        let Some(elements_len) = reader.len.checked_sub(elements_start) else {
            return Err(broken(format!("its header of {header_len} bytes is longer than the file")));
        };
        allowance.take(header_len.into())?;
        let mut header = vec![0; header_len as usize];
        reader.bytes.read_exact(&mut header).map_err(broken)?;
        let metadata: Metadata = serde_json::from_slice(&header).map_err(broken)?;
        allowance.give_back(header.len());
        let promised = metadata.data_len();
        if promised as u64 != elements_len {
            return Err(broken(format!("its tensors need {promised} bytes, but there are {elements_len}")));
        }
        let mut tensors: Vec<_> =
            metadata.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        tensors.sort_by(|(name, _), (other, _)| name.cmp(other));
        Ok(Safetensors { reader, elements_start, tensors })
    }
}

impl Contents for Safetensors<'_> {
    fn names(&self) -> Vec<Option<String>> {
        self.tensors.iter().map(|(name, _)| Some(name.clone())).collect()
    }

    fn read(
        &mut self,
        position: usize,
        _: Option<&Type>,
        allowance: &mut Allowance,
    ) -> Result<Tensor<'static>> {
        let (name, info) = &self.tensors[position];
        let Some(&dtype) = DType::ALL.iter().find(|&&dtype| their_dtype(dtype) == info.dtype) else {
            return Err(fault!(Unsupported, "`{name}` has the dtype {}, which strew lacks", info.dtype));
        };
        allowance.take_tensor(dtype, &info.shape)?;
        let (start, end) = info.data_offsets;
        let file = &mut *self.reader.bytes;
        file.seek(SeekFrom::Start(self.elements_start + start as u64)).map_err(broken)?;
        Tensor::from_raw(dtype, &info.shape, (end - start) as u64, true, |bytes| {
            file.read_exact(bytes).map_err(broken)
        })
    }
}

fn broken(cause: impl Display) -> Error {
    fault!(Parse, "not a .safetensors file: {cause}")
}

pub(super) fn save(file: &OutputFile, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut tensors = tensors.to_vec();
    // With the widest elements first, every tensor is aligned.
    tensors.sort_by_key(|(name, tensor)| (Reverse(tensor.dtype().size()), *name));
    let header = header(&tensors)?;
    file.write(|out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        for (_, tensor) in tensors {
            out.write_all(&tensor.little_endian_bytes())?;
        }
        Ok(())
    })
}

fn header(tensors: &[(&str, &Tensor)]) -> Result<Vec<u8>> {
    let mut infos = Vec::new();
    let mut start = 0;
    for &(name, tensor) in tensors {
        ensure!(name != "__metadata__", Unsupported, "the format reserves the name `{name}`");
        let end = start + tensor.bytes().len();
        let dtype = their_dtype(tensor.dtype());
        infos.push((
            name.to_owned(),
            TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets: (start, end) },
        ));
        start = end;
    }
    let metadata = Metadata::new(None, infos).map_err(unwritable)?;
    let mut header = serde_json::to_vec(&metadata).map_err(unwritable)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    Ok(header)
}

fn unwritable(cause: impl Display) -> Error {
    fault!(Unsupported, "the tensors cannot be written as .safetensors: {cause}")
}

fn their_dtype(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}
