//! The `.safetensors` format.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::tensors::{Named, Selection};
use crate::error::{Result, ensure, fault};
use crate::tensor::{DType, Tensor};

fn their_dtype(dtype: DType) -> Dtype {
    use Dtype::*;
    [BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64][dtype as usize]
}

pub(super) fn read(bytes: &[u8], selection: &Selection) -> Result<Vec<Named>> {
    let file =
        SafeTensors::deserialize(bytes).map_err(|cause| fault!(Parse, "not a .safetensors file: {cause}"))?;
    let mut views = file.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let picked =
        views.iter().filter_map(|(name, view)| Some((selection.pick(name, views.len() == 1)?.0, view)));
    let read = |(name, view): (String, &TensorView)| {
        let dtype = DType::ALL.iter().copied().find(|&dtype| their_dtype(dtype) == view.dtype());
        let dtype = dtype.ok_or_else(|| {
            fault!(Unsupported, "`{name}` has the dtype {}, which strew lacks", view.dtype())
        })?;
        Ok((name, Tensor::from_little_endian(dtype, view.shape(), view.data())?))
    };
    picked.map(read).collect()
}

pub(super) fn write(tensors: &[(&str, &Tensor)]) -> Result<Vec<u8>> {
    ensure!(
        tensors.iter().all(|(name, _)| *name != "__metadata__"),
        Unsupported,
        "the format reserves the name `__metadata__`"
    );
    let bytes: Vec<_> = tensors.iter().map(|(_, tensor)| tensor.little_endian_bytes()).collect();
    let views = tensors.iter().zip(&bytes).map(|((name, tensor), bytes)| {
        TensorView::new(their_dtype(tensor.dtype()), tensor.shape().to_vec(), bytes).map(|view| (*name, view))
    });
    let written = views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, None));
    written.map_err(|cause| fault!(Unsupported, "the tensors cannot be written as .safetensors: {cause}"))
}
