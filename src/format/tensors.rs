//! Files of tensors, in whichever format their name tells.

use std::path::Path;

use super::{extension, files, json, unknown_format};
use crate::error::{Result, ensure, fault, list};
use crate::ir::Type;
use crate::runtime::Program;
use crate::tensor::Tensor;
use crate::{limits, machine};

const FORMATS: &str = "tensors: it must end in .json, .npy, .npz, .safetensors or .pb";

pub(super) type Named = (String, Tensor<'static>);

/// Decides which of a file's tensors are read. The others need not even be valid.
pub(super) enum Selection<'a> {
    All,
    /// Those that are inputs of this program.
    Inputs(&'a Program),
    /// The one of this name and type, or the only one.
    One(&'a Program, &'a str, &'a Type),
}

/// What NumPy calls an array that was saved without a name.
const UNNAMED: &str = "arr_0";

impl Selection<'_> {
    /// The name to give a tensor that the file calls `name`, if it is to be read. `alone` says that the
    /// file has no other.
    pub fn pick(&self, name: &str, alone: bool) -> Option<(String, Option<&Type>)> {
        let (name, ty) = match *self {
            Selection::All => return Some((name.to_owned(), None)),
            Selection::One(_, wanted, ty) => Some((wanted, ty)).filter(|_| alone || name == wanted)?,
            Selection::Inputs(program) => input_for(program, name, alone)?,
        };
        Some((name.to_owned(), Some(ty)))
    }

    /// For a file that is one tensor without a name. It goes by the file's `stem`, if that will do.
    pub fn pick_unnamed(&self, stem: &str) -> Option<(String, Option<&Type>)> {
        let is_stranger = matches!(self, Selection::Inputs(program) if program.graph().inputs().all(|input| input.0 != stem));
        self.pick(if is_stranger { UNNAMED } else { stem }, true)
    }

    /// The most bytes that may be read.
    pub fn allowed_memory(&self) -> usize {
        match self {
            Selection::All => machine::memory(),
            Selection::Inputs(program) | Selection::One(program, ..) => program.allowed_memory(),
        }
    }
}

/// The input of this name, or the only required one for a file's only tensor.
fn input_for<'a>(program: &'a Program, name: &str, alone: bool) -> Option<(&'a str, &'a Type)> {
    let graph = program.graph();
    if let Some(input) = graph.inputs().find(|input| input.0 == name) {
        return Some(input);
    }
    let inputs = |optional: bool| {
        let all = graph.inputs().zip(&graph.inputs);
        all.filter(move |(_, input)| input.default.is_some() == optional).map(|(input, _)| input)
    };
    if let Some(only) = inputs(false).next().filter(|_| alone && inputs(false).count() == 1) {
        if name != UNNAMED {
            program.warn(format!("a file's only tensor, `{name}`, is taken for the input `{}`", only.0));
        }
        return Some(only);
    }
    // A missing input is an error, but a default would hide a misspelling.
    let is_near = |input: &str| (3..100).contains(&name.len()) && strsim::osa_distance(name, input) == 1;
    if let Some((near, _)) = inputs(true).find(|input| is_near(input.0)) {
        program.warn(format!("the tensor `{name}` is no input, and is ignored; did you mean `{near}`?"));
    }
    None
}

/// Reads every tensor of a `.json`, `.npy`, `.npz`, `.safetensors` or ONNX `.pb` file. One that has no
/// name is called after the file.
pub fn load_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor<'static>)>> {
    load(path.as_ref(), &Selection::All)
}

impl Program {
    /// Reads this program's inputs from a file, in their declared dtypes, and ignores its other tensors.
    ///
    /// With a `name`, just that input is read. A file's only tensor then serves whatever it is called, as
    /// it does for a graph that needs only one input.
    pub fn load_inputs(
        &self,
        path: impl AsRef<Path>,
        name: Option<&str>,
    ) -> Result<Vec<(String, Tensor<'static>)>> {
        let path = path.as_ref();
        let graph = self.graph();
        let names = || graph.inputs().map(|input| input.0);
        let selection = match name.map(|name| graph.inputs().find(|input| input.0 == name).ok_or(name)) {
            None => Selection::Inputs(self),
            Some(Ok((name, ty))) => Selection::One(self, name, ty),
            Some(Err(name)) => {
                return Err(fault!(Input, "the graph has no input `{name}`").suggest(name, names()));
            }
        };
        let tensors = load(path, &selection)?;
        if tensors.is_empty() && names().next().is_some() {
            let wanted = name.map_or_else(|| list(names().take(20)), |name| list([name]));
            let error = fault!(Input, "the file has none of the inputs {wanted}").in_file(path);
            return Err(error.with_help("to say which input a file's only tensor is, give it as NAME=FILE"));
        }
        let convert = |(name, tensor): Named| {
            let tensor = self
                .convert_input(&name, tensor, graph.type_of(&name)?.dtype)
                .map_err(|error| error.in_file(path))?;
            Ok((name, tensor))
        };
        tensors.into_iter().map(convert).collect()
    }
}

fn load(path: &Path, selection: &Selection) -> Result<Vec<Named>> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let format = extension(path);
    // Of an archive, only what is picked gets read.
    if let Some(file) = std::fs::metadata(path).ok().filter(|_| format != "npz") {
        limits::check_memory(file.len().into(), selection.allowed_memory())
            .map_err(|error| error.in_file(path))?;
    }
    #[cfg(any(feature = "npy", feature = "onnx"))]
    let single = |name: &str, tensor| {
        let picked = if name.is_empty() { selection.pick_unnamed(&stem) } else { selection.pick(name, true) };
        Vec::from_iter(picked.map(|(name, _)| (name, tensor)))
    };
    let tensors = match format.as_str() {
        "json" => json::read(&files::read_text(path)?, |json| json::read_tensors(json, &stem, selection)),
        #[cfg(feature = "npy")]
        "npy" => super::npy::load(path).map(|tensor| single("", tensor)),
        #[cfg(feature = "npy")]
        "npz" => super::npy::load_archive(path, selection),
        #[cfg(feature = "safetensors")]
        "safetensors" => super::safetensors::read(&files::read_bytes(path)?, selection),
        #[cfg(feature = "onnx")]
        "pb" => super::onnx::read_tensor_file(&files::read_bytes(path)?, path)
            .map(|(name, tensor)| single(&name, tensor)),
        _ => return Err(unknown_format(path, FORMATS)),
    };
    tensors.map_err(|error| error.in_file(path))
}

/// Writes tensors in the format that the name tells, whole or not at all. `.npy` and `.pb` hold just one.
pub fn save_tensors<'a, 't: 'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor<'t>)>,
) -> Result<()> {
    let path = path.as_ref();
    let tensors = Vec::from_iter(tensors);
    let format = extension(path);
    let names: indexmap::IndexSet<&str> = tensors.iter().map(|(name, _)| *name).collect();
    ensure!(
        names.len() == tensors.len(),
        Unsupported,
        "two of the tensors {} have the same name",
        list(&names)
    );
    if matches!(format.as_str(), "npy" | "pb") && tensors.len() != 1 {
        let error = fault!(
            Unsupported,
            "a .{format} file holds one tensor, but there are {}: {}",
            tensors.len(),
            list(names)
        );
        return Err(error.with_help("write .npz, .safetensors or .json instead"));
    }
    match format.as_str() {
        "json" => files::write_whole(path, |file| json::write_tensors(file, &tensors)),
        #[cfg(feature = "npy")]
        "npy" | "npz" => super::npy::save(path, &tensors, format == "npz"),
        #[cfg(feature = "safetensors")]
        "safetensors" => {
            let bytes = super::safetensors::write(&tensors)?;
            files::write_whole(path, |file| std::io::Write::write_all(file, &bytes))
        }
        #[cfg(feature = "onnx")]
        "pb" => files::write_whole(path, |file| {
            std::io::Write::write_all(file, &super::onnx::write_tensor_file(tensors[0].0, tensors[0].1))
        }),
        _ => Err(unknown_format(path, FORMATS)),
    }
}
