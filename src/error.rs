//! The one error type, and the stable codes that it carries.

use std::borrow::Cow;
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
    /// A lowered program breaks a rule of its steps or tiles.
    Program,
}

impl Code {
    pub(crate) const ALL: &[Code] = &[
        Code::Parse,
        Code::UnknownOp,
        Code::Attribute,
        Code::Arity,
        Code::Dtype,
        Code::Shape,
        Code::Graph,
        Code::Input,
        Code::IndexOutOfRange,
        Code::DuplicateIndex,
        Code::DivisionByZero,
        Code::NotDifferentiable,
        Code::Unsupported,
        Code::TileMemory,
        Code::Limit,
        Code::Io,
        Code::Program,
    ];

    /// The stable name, such as `index_out_of_range`.
    pub fn name(self) -> &'static str {
        match self {
            Code::Parse => "parse",
            Code::UnknownOp => "unknown_op",
            Code::Attribute => "attribute",
            Code::Arity => "arity",
            Code::Dtype => "dtype",
            Code::Shape => "shape",
            Code::Graph => "graph",
            Code::Input => "input",
            Code::IndexOutOfRange => "index_out_of_range",
            Code::DuplicateIndex => "duplicate_index",
            Code::DivisionByZero => "division_by_zero",
            Code::NotDifferentiable => "not_differentiable",
            Code::Unsupported => "unsupported",
            Code::TileMemory => "tile_memory",
            Code::Limit => "limit",
            Code::Io => "io",
            Code::Program => "program",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A fault, with its code, node and place. Checking gathers independent faults: see [`Error::faults`].
#[derive(Clone)]
pub struct Error(Box<Fault>);

#[derive(Clone)]
struct Fault {
    code: Code,
    message: String,
    node: Option<String>,
    help: Option<String>,
    file: Option<PathBuf>,
    position: Option<Position>,
    /// The way from the root of a JSON document to the fault.
    path: Vec<Key>,
    others: Vec<Error>,
}

/// A place in a text. Both count from 1.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub line: usize,
    pub column: usize,
}

/// One step of a JSON path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
        Error(Box::new(Fault {
            code,
            message: message.into(),
            node: None,
            help: None,
            file: None,
            position: None,
            path: Vec::new(),
            others: Vec::new(),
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
        self.0.position.map(|position| (position.line, position.column))
    }

    /// The way to the fault in a JSON text, such as `$.nodes[0].op`. It is `$` if there is none.
    pub fn json_path(&self) -> String {
        let mut path = "$".to_owned();
        for key in &self.0.path {
            match key {
                Key::Field(name) => path += &format!(".{name}"),
                Key::Item(position) => path += &format!("[{position}]"),
            }
        }
        path
    }

    /// This fault, then the independent ones that were found with it.
    pub fn faults(&self) -> impl Iterator<Item = &Error> {
        std::iter::once(self).chain(&self.0.others)
    }

    /// Fails with all of `faults`, if there are any.
    pub(crate) fn gather(faults: Vec<Error>) -> Result<()> {
        let mut flat = Vec::new();
        for mut fault in faults {
            let others = std::mem::take(&mut fault.0.others);
            flat.push(fault);
            flat.extend(others);
        }
        if flat.is_empty() {
            return Ok(());
        }
        let mut first = flat.remove(0);
        first.0.others = flat;
        Err(first)
    }

    /// All the values, or all the faults.
    pub(crate) fn collect<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        let mut faults = Vec::new();
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(fault) => faults.push(fault),
            }
        }
        Error::gather(faults)?;
        Ok(values)
    }

    /// Both values, or the faults of both.
    pub(crate) fn both<A, B>(first: Result<A>, second: Result<B>) -> Result<(A, B)> {
        match (first, second) {
            (Ok(first), Ok(second)) => Ok((first, second)),
            (Ok(_), Err(fault)) => Err(fault),
            (Err(fault), second) => Err(fault.and(second)),
        }
    }

    /// With the faults of `other` too, if it has any.
    pub(crate) fn and<T>(mut self, other: Result<T>) -> Self {
        if let Err(mut other) = other {
            let rest = std::mem::take(&mut other.0.others);
            self.0.others.push(other);
            self.0.others.extend(rest);
        }
        self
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
        // These bounds keep the check of a huge graph full of faults linear.
        const MOST_COMPARED: usize = 500;
        const LONGEST_NAME: usize = 100;
        const MOST_LISTED: usize = 16;
        const LEAST_LIKENESS: f64 = 0.8;

        let mut known: Vec<&str> = known.into_iter().take(MOST_COMPARED).collect();
        known.retain(|known| known.len() < LONGEST_NAME);
        let name: String = name.chars().take(LONGEST_NAME).flat_map(char::to_lowercase).collect();
        let mut nearest = None;
        let mut best_likeness = LEAST_LIKENESS;
        for candidate in &known {
            let likeness = strsim::jaro_winkler(&name, &candidate.to_lowercase());
            if likeness > best_likeness {
                nearest = Some(candidate);
                best_likeness = likeness;
            }
        }
        match nearest {
            Some(nearest) => self.with_help(format!("did you mean `{nearest}`?")),
            None if known.is_empty() || known.len() > MOST_LISTED => self,
            None => self.with_help(format!("expected one of: {}", known.join(", "))),
        }
    }

    pub(crate) fn in_node(self, name: &str) -> Self {
        self.edit(&|fault| {
            if fault.node.is_none() {
                fault.node = Some(name.to_owned());
            }
        })
    }

    /// The fault as a caller sees it who wrote no graph.
    pub(crate) fn without_node(mut self) -> Self {
        self.0.node = None;
        self.0.path.clear();
        self
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        self.edit(&|fault| {
            if fault.file.is_none() {
                fault.file = Some(file.to_owned());
            }
        })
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

    /// The JSON path of each fault.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &[Key]> {
        self.faults().map(|fault| fault.0.path.as_slice())
    }

    /// Gives each fault the position of its JSON path, unless it lies in another file.
    pub(crate) fn locate(self, position: impl Fn(&[Key]) -> Position) -> Self {
        self.edit(&|fault| {
            if fault.file.is_none() {
                fault.position = Some(position(&fault.path));
            }
        })
    }

    fn edit(mut self, change: &dyn Fn(&mut Fault)) -> Self {
        change(&mut self.0);
        for other in &mut self.0.others {
            change(&mut other.0);
        }
        self
    }

    /// The first fault alone.
    fn describe(&self) -> String {
        let mut text = format!("error[{}]: ", self.code());
        if let Some(node) = self.node() {
            text += &format!("node `{node}`: ");
        }
        text += self.message();
        if let Some(place) = self.place() {
            text += &format!("\n  {place}");
        }
        if let Some(help) = self.help() {
            text += &format!("\n  help: {help}");
        }
        text
    }

    fn place(&self) -> Option<String> {
        let path = if self.0.path.is_empty() { String::new() } else { format!(" ({})", self.json_path()) };
        match (self.file(), self.position()) {
            (Some(file), Some((line, column))) => {
                Some(format!("at {}:{line}:{column}{path}", file.display()))
            }
            (None, Some((line, column))) => Some(format!("at line {line}, column {column}{path}")),
            // The message of an `io` error begins with its file.
            (Some(file), None) if self.code() != Code::Io => Some(format!("in {}", file.display())),
            (_, None) => None,
        }
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, fault) in self.faults().enumerate() {
            if position > 0 {
                writeln!(f)?;
            }
            f.write_str(&printable(&fault.describe()))?;
        }
        Ok(())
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
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// Such as `1 slot` or `2 slots`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

/// Spells out the control characters other than line feeds. Names come from files, and must not steer a terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| character.is_control() && character != '\n';
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut spelled = String::new();
    for character in text.chars() {
        if steers(character) {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    Cow::Owned(spelled)
}

/// Keeps the faults of steps that do not depend on each other, so that all of them are reported.
#[derive(Default)]
pub(crate) struct Faults(Vec<Error>);

impl Faults {
    /// The value, or `None` once its fault is kept.
    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(fault) => {
                self.0.push(fault);
                None
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        Error::gather(self.0)
    }
}
