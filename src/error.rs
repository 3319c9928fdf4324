//! The one error type, and the stable codes that it carries.

use std::fmt;
use std::path::{Path, PathBuf};

/// The result of anything in strew that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of a fault. Its name, shown as `error[name]`, is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// A file is not in the format that it should be in.
    Parse,
    /// A node names an op that is not registered.
    UnknownOp,
    /// An attribute is unknown, missing or out of range.
    Attribute,
    /// A node has too many or too few inputs or outputs.
    Arity,
    /// A dtype breaks an op's rule or an assertion.
    Dtype,
    /// A shape breaks an op's rule or an assertion.
    Shape,
    /// A value is undefined, defined twice, or part of a cycle.
    Graph,
    /// A run's input is missing or does not match its declaration.
    Input,
    /// An index lies outside its range.
    IndexOutOfRange,
    /// Two updates overwrite one slot, and unique indices were asked for.
    DuplicateIndex,
    /// An integer is divided by zero.
    DivisionByZero,
    /// A gradient was asked for where there is none.
    NotDifferentiable,
    /// The request is well formed, but strew does not do it.
    Unsupported,
    /// No plan fits the target's tile memory.
    TileMemory,
    /// A stated limit is exceeded.
    Limit,
    /// A file cannot be read or written.
    Io,
}

impl Code {
    pub(crate) const NAMES: [(Code, &str); 16] = [
        (Code::Parse, "parse"),
        (Code::UnknownOp, "unknown_op"),
        (Code::Attribute, "attribute"),
        (Code::Arity, "arity"),
        (Code::Dtype, "dtype"),
        (Code::Shape, "shape"),
        (Code::Graph, "graph"),
        (Code::Input, "input"),
        (Code::IndexOutOfRange, "index_out_of_range"),
        (Code::DuplicateIndex, "duplicate_index"),
        (Code::DivisionByZero, "division_by_zero"),
        (Code::NotDifferentiable, "not_differentiable"),
        (Code::Unsupported, "unsupported"),
        (Code::TileMemory, "tile_memory"),
        (Code::Limit, "limit"),
        (Code::Io, "io"),
    ];

    /// The stable name, such as `index_out_of_range`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A fault, with its code, node and place. Checking gathers independent faults: see [`Error::faults`].
#[derive(Clone, thiserror::Error)]
#[error("{}", self.faults().map(Error::describe).collect::<Vec<_>>().join("\n"))]
pub struct Error(Box<Fault>);

#[derive(Clone)]
struct Fault {
    code: Code,
    message: String,
    node: Option<String>,
    help: Option<String>,
    file: Option<PathBuf>,
    position: Option<(usize, usize)>,
    /// The way from the root of a JSON document to the fault.
    path: Vec<Key>,
    others: Vec<Error>,
}

/// One step of a JSON path.
#[derive(Clone, Debug)]
pub(crate) enum Key {
    Field(String),
    Item(usize),
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Key::Field(name.to_owned())
    }
}

impl From<usize> for Key {
    fn from(position: usize) -> Self {
        Key::Item(position)
    }
}

impl Error {
    /// A new fault, for a custom op to report.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        let path = Vec::new();
        let others = Vec::new();
        Error(Box::new(Fault {
            code,
            message,
            node: None,
            help: None,
            file: None,
            position: None,
            path,
            others,
        }))
    }

    /// The kind of the first fault.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What is wrong, without code or place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The node at fault.
    pub fn node(&self) -> Option<&str> {
        self.0.node.as_deref()
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// The file at fault.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// Line and column in a JSON text, both from 1.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.0.position
    }

    /// The way to the fault in a JSON text, such as `$.nodes[0].op`. It is `$` if there is none.
    pub fn json_path(&self) -> String {
        self.0.path.iter().fold("$".to_owned(), |path, key| match key {
            Key::Field(name) => format!("{path}.{name}"),
            Key::Item(position) => format!("{path}[{position}]"),
        })
    }

    /// This fault, then the independent ones that were found with it.
    pub fn faults(&self) -> impl Iterator<Item = &Error> {
        std::iter::once(self).chain(&self.0.others)
    }

    /// Fails with all of `faults`, if there are any.
    pub(crate) fn gather(faults: Vec<Error>) -> Result<()> {
        let mut flat = faults.into_iter().flat_map(|mut fault| {
            let others = std::mem::take(&mut fault.0.others);
            std::iter::once(fault).chain(others)
        });
        let Some(mut first) = flat.next() else { return Ok(()) };
        first.0.others = flat.collect();
        Err(first)
    }

    /// All the values, or all the faults.
    pub(crate) fn collect<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        let mut faults = Vec::new();
        results
            .into_iter()
            .for_each(|result| result.map_or_else(|fault| faults.push(fault), |value| values.push(value)));
        Error::gather(faults).map(|()| values)
    }

    pub(crate) fn io(path: &Path, cause: impl fmt::Display) -> Self {
        Error::new(Code::Io, format!("{}: {cause}", path.display()))
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Suggests the known name nearest to `name`, or lists them if none is near and they are few.
    pub(crate) fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        // Bounded, so that a huge graph full of faults is still checked in linear time.
        let known: Vec<&str> = known.into_iter().take(500).filter(|known| known.len() < 100).collect();
        let name: String = name.to_lowercase().chars().take(100).collect();
        let likeness = |known: &str| strsim::jaro_winkler(&name, &known.to_lowercase());
        match known.iter().map(|known| (likeness(known), known)).min_by(|a, b| b.0.total_cmp(&a.0)) {
            Some((likeness, nearest)) if likeness > 0.8 => {
                self.with_help(format!("did you mean `{nearest}`?"))
            }
            Some(_) if known.len() <= 16 => self.with_help(format!("expected one of: {}", known.join(", "))),
            _ => self,
        }
    }

    pub(crate) fn in_node(self, name: &str) -> Self {
        self.edit(&|fault| _ = fault.node.get_or_insert_with(|| name.to_owned()))
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        self.edit(&|fault| _ = fault.file.get_or_insert_with(|| file.to_owned()))
    }

    /// Says that the fault lies below `key` of the enclosing JSON value.
    pub(crate) fn under(self, key: impl Into<Key>) -> Self {
        let key = key.into();
        self.edit(&|fault| {
            if fault.file.is_none() {
                fault.path.insert(0, key.clone());
            }
        })
    }

    pub(crate) fn in_attribute(self, name: &str) -> Self {
        self.under(name).under("attributes")
    }

    #[cfg(any(feature = "onnx", feature = "npy"))]
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.edit(&|fault| fault.message = format!("{context}: {}", fault.message))
    }

    /// Moves the name of a body's node into the message, to make room for the node that holds the body.
    pub(crate) fn inside_body(self) -> Self {
        self.edit(&|fault| {
            let node = fault.node.take().map(|node| format!(", node `{node}`")).unwrap_or_default();
            fault.message = format!("in its body{node}: {}", fault.message);
        })
    }

    /// Gives each fault the line and column of its JSON path.
    pub(crate) fn locate(self, position: impl Fn(&[Key]) -> (usize, usize)) -> Self {
        self.edit(&|fault| {
            if fault.file.is_none() {
                fault.position = Some(position(&fault.path));
            }
        })
    }

    fn edit(mut self, change: &dyn Fn(&mut Fault)) -> Self {
        change(&mut self.0);
        self.0.others.iter_mut().for_each(|other| change(&mut other.0));
        self
    }

    fn describe(&self) -> String {
        let Fault { code, message, node, help, file, position, path, .. } = &*self.0;
        let node = node.as_ref().map(|node| format!("node `{node}`: ")).unwrap_or_default();
        let mut text = format!("error[{code}]: {node}{message}");
        let path = if path.is_empty() { String::new() } else { format!(" ({})", self.json_path()) };
        match (file, position) {
            (Some(file), Some((line, column))) => {
                text += &format!("\n  at {}:{line}:{column}{path}", file.display())
            }
            (None, Some((line, column))) => text += &format!("\n  at line {line}, column {column}{path}"),
            (Some(file), None) if *code != Code::Io => text += &format!("\n  in {}", file.display()),
            _ => {}
        }
        if let Some(help) = help {
            text += &format!("\n  help: {help}");
        }
        text
    }
}

/// As `Display`, so that `unwrap` and `fn main() -> Result` print something readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An [`Error`] from a code and a format string.
macro_rules! fault {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Code::$code, format!($($message)+))
    };
}

/// Returns a `fault!` unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            return Err($crate::error::fault!($($fault)+));
        }
    };
}

pub(crate) use {ensure, fault};

/// Shows items as `[a, b, c]`.
pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}
