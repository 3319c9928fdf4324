//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::io::{self, Read, Seek, SeekFrom, Write};

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::allowance::Allowance;
use super::contents::Contents;
use super::input_file::{ReadAndSeek, Reader};
use super::npy::{self, Array};
use super::output_file::{OutputFile, WriteAndSeek};
use crate::error::{Error, Result, fault};
use crate::ir::Type;
use crate::tensor::Tensor;

pub(super) struct Npz<'a> {
    archive: ZipArchive<&'a mut dyn ReadAndSeek>,
    arrays: Vec<Member>,
}

struct Member {
    name: String,
    /// Among all the files of the archive.
    position: usize,
}

impl<'a> Npz<'a> {
    pub fn open(reader: Reader<'a>) -> Result<Npz<'a>> {
        let mut archive = ZipArchive::new(reader.bytes).map_err(broken)?;
        let mut arrays = Vec::new();
        for position in 0..archive.len() {
            let file = archive.by_index_raw(position).map_err(broken)?;
            if let Some(name) = String::from_utf8_lossy(file.name_raw()).strip_suffix(".npy") {
                arrays.push(Member { name: name.to_owned(), position });
            }
        }
        Ok(Npz { archive, arrays })
    }

    fn unpack(&mut self, position: usize, allowance: &mut Allowance) -> Result<Tensor<'static>> {
        let mut file = self.archive.by_index(position).map_err(broken)?;
        let len = file.size();
        let tensor = npy::read(&mut file, len, allowance)?;
        // The checksum is verified when the end is reached.
        file.read(&mut [0]).map(|_| tensor).map_err(npy::cut_short)
    }
}

impl Contents for Npz<'_> {
    fn names(&self) -> Vec<Option<String>> {
        self.arrays.iter().map(|array| Some(array.name.clone())).collect()
    }

    fn read(
        &mut self,
        position: usize,
        _: Option<&Type>,
        allowance: &mut Allowance,
    ) -> Result<Tensor<'static>> {
        let tensor = self.unpack(self.arrays[position].position, allowance);
        tensor.map_err(|error| error.context(format!("array `{}`", self.arrays[position].name)))
    }
}

fn broken(cause: ZipError) -> Error {
    fault!(Parse, "not an .npz archive: {cause}")
}

pub(super) fn save(file: &OutputFile, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let arrays = Error::collect(tensors.iter().map(|(name, tensor)| Array::new(name, tensor)))?;
    file.write_and_seek(|out| {
        let mut out = FailsLater { out, position: 0, len: 0, failure: None };
        let written = write_archive(&mut out, &arrays);
        match out.failure {
            Some(failure) => Err(failure),
            None => written,
        }
    })
}

fn write_archive(out: &mut FailsLater, arrays: &[Array]) -> io::Result<()> {
    let mut archive = ZipWriter::new(out);
    for array in arrays {
        let is_large = array.tensor.bytes().len() >= 1 << 31;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{}.npy", array.name), options.large_file(is_large))?;
        array.write(&mut archive)?;
    }
    archive.finish()?;
    Ok(())
}

/// Keeps the first failure to itself, and from then on only pretends to write. A `ZipWriter` that has seen
/// a failure complains on standard error when it is dropped.
struct FailsLater<'a> {
    out: &'a mut dyn WriteAndSeek,
    position: u64,
    len: u64,
    failure: Option<io::Error>,
}

impl FailsLater<'_> {
    fn attempt(&mut self, action: impl FnOnce(&mut dyn WriteAndSeek) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = action(self.out).err();
        }
    }
}

impl Write for FailsLater<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|out| out.flush());
        Ok(())
    }
}

impl Seek for FailsLater<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.len.saturating_add_signed(offset),
        };
        if position != self.position {
            self.attempt(|out| out.seek(SeekFrom::Start(position)).map(drop));
            self.position = position;
        }
        Ok(position)
    }
}
