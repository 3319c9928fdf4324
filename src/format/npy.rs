//! NumPy's `.npy`, versions 1 to 3, and `.npz`. Elements stream straight into their tensor.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::files;
use super::tensors::{Named, Selection};
use crate::error::{Error, Result, ensure, fault};
use crate::tensor::{DType, Tensor, with_word};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses any above 10,000 bytes unless it is told to trust the file.
const LONGEST_HEADER: usize = 1 << 16;

pub(super) fn load(path: &Path) -> Result<Tensor<'static>> {
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    let size = file.metadata().map_err(|cause| Error::io(path, cause))?.len();
    read(&mut BufReader::new(file), size)
}

pub(super) fn load_archive(path: &Path, selection: &Selection) -> Result<Vec<Named>> {
    let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
    let broken = |cause| fault!(Parse, "not an .npz archive: {cause}");
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    let count = archive.len();
    let mut tensors = Vec::new();
    // A small archive can unpack to any size, so all that is wanted of it must fit before any is unpacked.
    let mut wanted = Vec::new();
    for position in 0..count {
        let entry = archive.by_index_raw(position).map_err(broken)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let picked = name.strip_suffix(".npy").and_then(|name| selection.pick(name, count == 1));
        wanted.extend(picked.map(|(name, _)| (position, name, entry.size())));
    }
    crate::limits::check_memory(
        wanted.iter().map(|entry| u128::from(entry.2)).sum(),
        selection.allowed_memory(),
    )?;
    for (position, name, size) in wanted {
        let mut entry = archive.by_index(position).map_err(broken)?;
        // The checksum is verified when the end is reached.
        let tensor =
            read(&mut entry, size).and_then(|tensor| entry.read(&mut [0]).map(|_| tensor).map_err(cut_short));
        tensors.push((name.clone(), tensor.map_err(|error| error.context(format!("array `{name}`")))?));
    }
    Ok(tensors)
}

fn cut_short(cause: io::Error) -> Error {
    fault!(Parse, "the .npy data is damaged or cut short: {cause}")
}

fn read(reader: &mut dyn Read, size: u64) -> Result<Tensor<'static>> {
    let mut start = [0; 8];
    reader.read_exact(&mut start).map_err(cut_short)?;
    ensure!(start.starts_with(MAGIC), Parse, "not an .npy file: it does not begin with `\\x93NUMPY`");
    ensure!((1..=3).contains(&start[6]), Parse, "the .npy version is {}, but must be 1, 2 or 3", start[6]);
    let mut len = [0; 4];
    let len_bytes = if start[6] == 1 { 2 } else { 4 };
    reader.read_exact(&mut len[..len_bytes]).map_err(cut_short)?;
    let len = u32::from_le_bytes(len) as usize;
    ensure!(
        len <= LONGEST_HEADER,
        Limit,
        "the .npy header has {len} bytes, above the limit of {LONGEST_HEADER}"
    );
    let mut header = vec![0; len];
    reader.read_exact(&mut header).map_err(cut_short)?;

    let Header { dtype, little_endian, fortran, mut shape } =
        Header::parse(&String::from_utf8_lossy(&header))?;
    if fortran {
        shape.reverse();
    }
    let available = size.saturating_sub((start.len() + len_bytes + len) as u64);
    let tensor = Tensor::from_raw(dtype, &shape, available, little_endian, |bytes| {
        reader.read_exact(bytes).map_err(cut_short)
    })?;
    if !fortran {
        return Ok(tensor);
    }
    shape.reverse();
    Tensor::from_raw(dtype, &shape, available, cfg!(target_endian = "little"), |bytes| {
        with_word!(dtype, W => {
            let stored = ndarray::ArrayViewD::from_shape(tensor.shape(), tensor.numbers::<W>());
            let stored = stored.map_err(|cause| fault!(Limit, "{cause}"))?.reversed_axes();
            bytemuck::cast_slice_mut::<_, W>(bytes).iter_mut().zip(stored).for_each(|(out, word)| *out = *word);
        });
        Ok(())
    })
}

struct Header {
    dtype: DType,
    little_endian: bool,
    fortran: bool,
    shape: Vec<usize>,
}

impl Header {
    /// A Python dict of three flat fields. A general parser of literals would recurse on hostile nesting.
    fn parse(text: &str) -> Result<Header> {
        let compact: String =
            text.chars().filter(|c| !c.is_whitespace()).map(|c| if c == '"' { '\'' } else { c }).collect();
        let malformed = || {
            fault!(
                Parse,
                "the .npy header is not understood: {}",
                text.trim().chars().take(200).collect::<String>().escape_debug()
            )
        };
        let field = |name: &str| {
            compact.split_once(&format!("'{name}':")).map(|(_, rest)| rest).ok_or_else(malformed)
        };
        let between = |rest: &'_ str, open: char, close: char| {
            Some(rest.strip_prefix(open)?.split_once(close)?.0.to_owned())
        };

        let descr = between(field("descr")?, '\'', '\'').unwrap_or_else(|| "a structure".to_owned());
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let dtype = DType::ALL.iter().copied().find(|&dtype| type_code(dtype) == Some(code));
        let dtype = dtype.ok_or_else(|| {
            fault!(
                Unsupported,
                "its dtype is `{descr}`, but must be bool, an integer or a float of up to 64 bits"
            )
        })?;
        let fortran = field("fortran_order")?;
        if !fortran.starts_with("True") && !fortran.starts_with("False") {
            return Err(malformed());
        }
        let sizes = between(field("shape")?, '(', ')').ok_or_else(malformed)?;
        // Python 2 wrote its long integers with an L.
        let shape = sizes
            .split_terminator(',')
            .map(|size| size.trim_end_matches('L').parse().map_err(|_| malformed()));
        let little_endian =
            descr.starts_with('<') || (!descr.starts_with('>') && cfg!(target_endian = "little"));
        Ok(Header {
            dtype,
            little_endian,
            fortran: fortran.starts_with("True"),
            shape: shape.collect::<Result<_>>()?,
        })
    }
}

fn type_code(dtype: DType) -> Option<&'static str> {
    Some(["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"][dtype as usize])
        .filter(|code| !code.is_empty())
}

pub(super) fn save(path: &Path, tensors: &[(&str, &Tensor)], archive: bool) -> Result<()> {
    if let Some((name, _)) = tensors.iter().find(|(_, tensor)| type_code(tensor.dtype()).is_none()) {
        return Err(fault!(Unsupported, "`{name}` is bf16, which NumPy lacks")
            .with_help("write .safetensors or .json instead"));
    }
    files::write_whole(path, |file| {
        if !archive {
            return write(file, tensors[0].1);
        }
        let mut zip = ZipWriter::new(file);
        for (name, tensor) in tensors {
            let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            zip.start_file(format!("{name}.npy"), stored.large_file(tensor.bytes().len() >= 1 << 31))?;
            write(&mut zip, tensor)?;
        }
        zip.finish().map(drop).map_err(io::Error::from)
    })
}

fn write(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let sizes: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let fields = format!(
        "{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({sizes}), }}",
        type_code(tensor.dtype()).unwrap_or_default()
    );
    // The elements start at a multiple of 64.
    let before = MAGIC.len() + 4;
    let width = (before + fields.len() + 1).next_multiple_of(64) - before - 1;
    out.write_all(
        &[MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes(), format!("{fields:width$}\n").as_bytes()]
            .concat(),
    )?;
    out.write_all(&tensor.little_endian_bytes())
}
