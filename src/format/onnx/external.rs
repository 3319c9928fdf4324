//! The elements of a tensor that lie in a file beside the model.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use super::proto;
use crate::error::{Error, Result, fault};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// `owner` is the file that holds `proto`, unless that came from memory.
pub(super) fn read_external(
    proto: &proto::Tensor,
    dtype: DType,
    shape: &[usize],
    owner: Option<&Path>,
) -> Result<Tensor<'static>> {
    let Some(location) = field(proto, "location") else {
        return Err(fault!(Parse, "its data is external, but has no `location`"));
    };
    let Some(owner) = owner else {
        let error = fault!(Io, "its data is in `{location}`, but a model in memory has no folder");
        return Err(error.with_help("load the model from its file"));
    };
    let path = locate(location, owner)?;
    let failed = |cause| Error::io(&path, cause);
    let mut file = File::open(&path).map_err(failed)?;

    let offset = size_field(proto, "offset")?.unwrap_or(0);
    let rest_of_file = file.metadata().map_err(failed)?.len().saturating_sub(offset);
    let length = match size_field(proto, "length")? {
        Some(0) | None => (limits::element_count(shape)? as u64).saturating_mul(dtype.size() as u64),
        Some(length) => length,
    };
    let read = |bytes: &mut [u8]| {
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        file.read_exact(bytes).map_err(failed)
    };
    Tensor::from_raw(dtype, shape, length.min(rest_of_file), true, read)
        .map_err(|error| error.context(format!("in `{location}`")))
}

/// The real path of the file that `location` names, if the model may name it.
///
/// A link may lead out of the model's folder only to where the model's own link leads, which is how a model
/// cache stores both. The rest of that other folder stays out of reach, as no link leads to it.
fn locate(location: &str, owner: &Path) -> Result<PathBuf> {
    let outside =
        || fault!(Io, "its data is in `{location}`, but must be in a file inside the model's folder");
    let stays_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(location).components().all(stays_inside) {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
    let folder = owner.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let data = real(&folder.join(location))?;
    let is_inside = data.starts_with(real(folder)?);
    let is_beside_the_model = data.parent() == real(owner)?.parent();
    if data.is_file() && (is_inside || is_beside_the_model) { Ok(data) } else { Err(outside()) }
}

fn field<'a>(proto: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    let entry = proto.external_data.iter().find(|entry| entry.key == key)?;
    Some(&entry.value)
}

fn size_field(proto: &proto::Tensor, key: &str) -> Result<Option<u64>> {
    let Some(text) = field(proto, key) else { return Ok(None) };
    let size =
        text.parse().map_err(|_| fault!(Parse, "its external `{key}` is `{text}`, but must be a size"))?;
    Ok(Some(size))
}
