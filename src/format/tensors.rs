//! Files of tensors, in whichever format their name tells.

use std::collections::HashSet;
use std::path::Path;

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::InputFile;
use super::json::{self, Json};
use super::kind::{self, Format};
use super::output_file::OutputFile;
#[cfg(feature = "npy")]
use super::{npy, npz};
use crate::error::{Error, Result, ensure, fault, list};
use crate::ir::Graph;
use crate::tensor::Tensor;

pub(super) type NamedTensors = Vec<(String, Tensor<'static>)>;

/// Reads every tensor of a `.json`, `.npy`, `.npz`, `.safetensors` or ONNX `.pb` file. One that has no
/// name is called after the file.
pub fn load_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor<'static>)>> {
    read_all(&InputFile::new(path.as_ref()), &Graph::default())
}

/// Writes tensors in the format that the name tells, whole or not at all. `.npy` and `.pb` hold just one.
pub fn save_tensors<'a, 't: 'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor<'t>)>,
) -> Result<()> {
    write_tensors(&OutputFile::new(path.as_ref()), &Vec::from_iter(tensors))
}

impl Graph {
    /// [`Graph::with_weights`], with all the tensors of a file. In JSON, bare arrays will do.
    pub fn with_weights_from(&self, path: impl AsRef<Path>) -> Result<Graph> {
        self.with_weights_of(&InputFile::new(path.as_ref()))
    }

    pub(crate) fn with_weights_of(&self, file: &InputFile) -> Result<Graph> {
        let weights = read_all(file, self)?;
        if weights.is_empty() {
            return Err(
                fault!(Input, "the file holds no tensor, so it would replace no weight").in_file(file.path)
            );
        }
        self.with_weights(weights).map_err(|error| error.in_file(file.path))
    }
}

/// A tensor that is called as a value of the `graph` may leave its dtype out.
pub(crate) fn read_all(file: &InputFile, graph: &Graph) -> Result<NamedTensors> {
    with_contents(file, &mut Allowance::of_the_machine(), |contents, allowance| {
        read_each(contents, &file.stem(), graph, allowance)
    })
}

/// As [`read_all`], from a file that is already parsed.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) fn read_all_from_json(json: Json, stem: &str) -> Result<NamedTensors> {
    let contents = &mut json::JsonTensors::open(json)?;
    read_each(contents, stem, &Graph::default(), &mut Allowance::of_the_machine())
}

fn read_each(
    contents: &mut dyn Contents,
    stem: &str,
    graph: &Graph,
    allowance: &mut Allowance,
) -> Result<NamedTensors> {
    let names = contents.names();
    let read = |(position, name): (usize, Option<String>)| {
        let name = name.unwrap_or_else(|| stem.to_owned());
        let declared = graph.names.get(name.as_str()).map(|&value| graph.ty(value));
        let tensor = contents.read(position, declared, allowance).map_err(|error| match declared {
            None if !graph.names.is_empty() => error.with_help(format!("the graph has no value `{name}`")),
            _ => error,
        })?;
        Ok((name, tensor))
    };
    Error::collect(names.into_iter().enumerate().map(read))
}

/// Opens the file, and hands its tensors to `select`, which reads those that it wants.
pub(super) fn with_contents<T>(
    file: &InputFile,
    allowance: &mut Allowance,
    select: impl FnOnce(&mut dyn Contents, &mut Allowance) -> Result<T>,
) -> Result<T> {
    let selected = match file.format {
        Some(Format::Json) => file.with_text(allowance, |text, allowance| {
            json::read(text, |json| select(&mut json::JsonTensors::open(json)?, allowance))
        }),
        #[cfg(feature = "npy")]
        Some(Format::Npy) => {
            file.with_reader(allowance, |reader, allowance| select(&mut npy::Npy(reader), allowance))
        }
        #[cfg(feature = "npy")]
        Some(Format::Npz) => {
            file.with_reader(allowance, |reader, allowance| select(&mut npz::Npz::open(reader)?, allowance))
        }
        #[cfg(feature = "safetensors")]
        Some(Format::Safetensors) => file.with_reader(allowance, |reader, allowance| {
            select(&mut super::safetensors::Safetensors::open(reader, allowance)?, allowance)
        }),
        #[cfg(feature = "onnx")]
        Some(Format::Pb) => {
            super::pb::Pb::open(file, allowance).and_then(|mut pb| select(&mut pb, allowance))
        }
        _ => return Err(kind::unusable(file.path, "tensors", Format::OF_TENSORS)),
    };
    selected.map_err(|error| error.in_file(file.path))
}

pub(crate) fn write_tensors(file: &OutputFile, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let mut names = HashSet::new();
    for (name, _) in tensors {
        ensure!(names.insert(name), Unsupported, "two of the tensors have the same name, `{name}`");
    }
    if let Some(format @ (Format::Npy | Format::Pb)) = file.format
        && tensors.len() != 1
    {
        let count = tensors.len();
        let names = list(tensors.iter().map(|(name, _)| name));
        let error = fault!(Unsupported, "a {format} file holds one tensor, but there are {count}: {names}");
        return Err(error.with_help("write .npz, .safetensors or .json instead"));
    }
    match (file.format, tensors) {
        (Some(Format::Json), _) => file.write(|out| json::write_tensors(out, tensors)),
        #[cfg(feature = "npy")]
        (Some(Format::Npy), [(name, tensor)]) => {
            let array = npy::Array::new(name, tensor)?;
            file.write(|out| array.write(out))
        }
        #[cfg(feature = "npy")]
        (Some(Format::Npz), _) => npz::save(file, tensors),
        #[cfg(feature = "safetensors")]
        (Some(Format::Safetensors), _) => super::safetensors::save(file, tensors),
        #[cfg(feature = "onnx")]
        (Some(Format::Pb), [(name, tensor)]) => {
            file.write(|out| out.write_all(&super::onnx::write_tensor_file(name, tensor)))
        }
        _ => Err(kind::unusable(file.path, "tensors", Format::OF_TENSORS)),
    }
}
