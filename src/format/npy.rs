//! NumPy's `.npy`, versions 1 to 3. Elements stream straight into their tensor.

use std::io::{self, Read, Write};

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::Reader;
use crate::error::{Error, Result, ensure, fault};
use crate::ir::Type;
use crate::tensor::{DType, Tensor, with_word};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// NumPy itself refuses any above 10,000 bytes unless it is told to trust the file.
const LONGEST_HEADER: usize = 1 << 16;

pub(super) struct Npy<'a>(pub Reader<'a>);

impl Contents for Npy<'_> {
    fn names(&self) -> Vec<Option<String>> {
        vec![None]
    }

    fn read(&mut self, _: usize, _: Option<&Type>, allowance: &mut Allowance) -> Result<Tensor<'static>> {
        read(self.0.bytes, self.0.len, allowance)
    }
}

/// Reads an array that takes `len` bytes, with its header.
pub(super) fn read(reader: &mut dyn Read, len: u64, allowance: &mut Allowance) -> Result<Tensor<'static>> {
    let mut reader = reader.take(len);
    let header = Header::read(&mut reader)?;
    let mut stored_shape = header.shape;
    if header.is_fortran_order {
        stored_shape.reverse();
    }
    allowance.take_tensor(header.dtype, &stored_shape)?;
    let available = reader.limit();
    let stored =
        Tensor::from_raw(header.dtype, &stored_shape, available, header.is_little_endian, |bytes| {
            reader.read_exact(bytes).map_err(cut_short)
        })?;
    if !header.is_fortran_order {
        return Ok(stored);
    }
    allowance.take_tensor(header.dtype, &stored_shape)?;
    allowance.give_back(stored.bytes().len());
    with_axes_reversed(&stored)
}

pub(super) fn cut_short(cause: io::Error) -> Error {
    fault!(Parse, "the .npy data is damaged or cut short: {cause}")
}

fn with_axes_reversed(tensor: &Tensor) -> Result<Tensor<'static>> {
    let dtype = tensor.dtype();
    let shape: Vec<usize> = tensor.shape().iter().rev().copied().collect();
    Tensor::from_raw(dtype, &shape, tensor.bytes().len() as u64, cfg!(target_endian = "little"), |bytes| {
        with_word!(dtype, W => {
            let view = ndarray::ArrayViewD::from_shape(tensor.shape(), tensor.numbers::<W>());
            let reversed = view.map_err(|cause| fault!(Limit, "{cause}"))?.reversed_axes();
            for (place, word) in bytemuck::cast_slice_mut::<u8, W>(bytes).iter_mut().zip(reversed) {
                *place = *word;
            }
        });
        Ok(())
    })
}

struct Header {
    dtype: DType,
    is_little_endian: bool,
    is_fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut dyn Read) -> Result<Header> {
        let magic = next_bytes(reader)?;
        ensure!(magic == *MAGIC, Parse, "not an .npy file: it does not begin with `\\x93NUMPY`");
        let [version, _minor_version] = next_bytes(reader)?;
        let len = match version {
            1 => u16::from_le_bytes(next_bytes(reader)?) as usize,
            2 | 3 => u32::from_le_bytes(next_bytes(reader)?) as usize,
            _ => return Err(fault!(Parse, "the .npy version is {version}, but must be 1, 2 or 3")),
        };
        ensure!(
            len <= LONGEST_HEADER,
            Limit,
            "the .npy header has {len} bytes, above the limit of {LONGEST_HEADER}"
        );
        let mut text = vec![0; len];
        reader.read_exact(&mut text).map_err(cut_short)?;
        Header::parse(&String::from_utf8_lossy(&text))
    }

    /// A Python dict of three flat fields. A general parser of literals would recurse on hostile nesting.
    fn parse(text: &str) -> Result<Header> {
        let compact = text.replace(char::is_whitespace, "").replace('"', "'");
        let malformed = || {
            let shown: String = text.trim().chars().take(200).collect();
            fault!(Parse, "the .npy header is not understood: {}", shown.escape_debug())
        };
        let text_after = |key: &str| match compact.split_once(&format!("'{key}':")) {
            Some((_, rest)) => Ok(rest),
            None => Err(malformed()),
        };

        let descr = enclosed(text_after("descr")?, '\'', '\'').unwrap_or("a structure");
        let dtype = parse_dtype(descr)?;
        let is_little_endian = match descr.chars().next() {
            Some('<') => true,
            Some('>') => false,
            _ => cfg!(target_endian = "little"),
        };
        let is_fortran_order = match text_after("fortran_order")? {
            rest if rest.starts_with("True") => true,
            rest if rest.starts_with("False") => false,
            _ => return Err(malformed()),
        };
        let sizes = enclosed(text_after("shape")?, '(', ')').ok_or_else(malformed)?;
        let mut shape = Vec::new();
        for size in sizes.split_terminator(',') {
            // Python 2 wrote its long integers with an L.
            let digits = size.trim_end_matches('L');
            shape.push(digits.parse().map_err(|_| malformed())?);
        }
        Ok(Header { dtype, is_little_endian, is_fortran_order, shape })
    }
}

fn next_bytes<const N: usize>(reader: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map_err(cut_short)?;
    Ok(bytes)
}

/// What stands between the `open` that `text` begins with and the next `close`.
fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    let (inside, _) = text.strip_prefix(open)?.split_once(close)?;
    Some(inside)
}

fn parse_dtype(descr: &str) -> Result<DType> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let dtype = DType::ALL.iter().copied().find(|&dtype| type_code(dtype) == Some(code));
    dtype.ok_or_else(|| {
        fault!(
            Unsupported,
            "its dtype is `{descr}`, but must be bool, an integer or a float of up to 64 bits"
        )
    })
}

fn type_code(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::Bool => Some("b1"),
        DType::U8 => Some("u1"),
        DType::U16 => Some("u2"),
        DType::U32 => Some("u4"),
        DType::U64 => Some("u8"),
        DType::I8 => Some("i1"),
        DType::I16 => Some("i2"),
        DType::I32 => Some("i4"),
        DType::I64 => Some("i8"),
        DType::F16 => Some("f2"),
        DType::BF16 => None,
        DType::F32 => Some("f4"),
        DType::F64 => Some("f8"),
    }
}

/// A tensor that NumPy can hold.
pub(super) struct Array<'a> {
    pub name: &'a str,
    pub tensor: &'a Tensor<'a>,
    type_code: &'static str,
}

impl<'a> Array<'a> {
    pub fn new(name: &'a str, tensor: &'a Tensor<'a>) -> Result<Array<'a>> {
        let Some(type_code) = type_code(tensor.dtype()) else {
            let error = fault!(Unsupported, "`{name}` is {}, which NumPy lacks", tensor.dtype());
            return Err(error.with_help("write .safetensors or .json instead"));
        };
        Ok(Array { name, tensor, type_code })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        const VERSION: [u8; 2] = [1, 0];
        const ALIGNMENT: usize = 64;
        let code = self.type_code;
        let order = if self.tensor.dtype().size() == 1 { '|' } else { '<' };
        let sizes: String = self.tensor.shape().iter().map(|size| format!("{size},")).collect();
        let fields = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
        let header_start = MAGIC.len() + VERSION.len() + size_of::<u16>();
        let elements_start = (header_start + fields.len() + "\n".len()).next_multiple_of(ALIGNMENT);
        let header_len = elements_start - header_start;

        out.write_all(MAGIC)?;
        out.write_all(&VERSION)?;
        out.write_all(&(header_len as u16).to_le_bytes())?;
        writeln!(out, "{fields:width$}", width = header_len - 1)?;
        out.write_all(&self.tensor.little_endian_bytes())
    }
}
