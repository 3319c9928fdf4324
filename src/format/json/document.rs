//! Checks that a text is JSON, and finds the line and column of each fault in it.

use std::collections::{BTreeSet, HashMap};

use jiter::{Jiter, JiterError, Peek};

use super::value::{Json, Kind};
use crate::error::{Error, Key, Position, Result, fault};
use crate::limits;

/// Hands the value that `text` holds to `interpret`, whose faults get their line and column.
pub(crate) fn read<T>(text: &str, interpret: impl FnOnce(Json) -> Result<T>) -> Result<T> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if let Err(Invalid { offset, error }) = check_document(text) {
        let position = positions(text, BTreeSet::from([offset]))[&offset];
        return Err(error.locate(|_| position));
    }
    let root = Json { written: text.trim_ascii() };
    interpret(root).map_err(|error| locate(error, text, root))
}

struct Invalid {
    offset: usize,
    error: Error,
}

impl From<JiterError> for Invalid {
    fn from(cause: JiterError) -> Invalid {
        Invalid { offset: cause.index, error: fault!(Parse, "not valid JSON: {}", cause.error_type) }
    }
}

fn check_document(text: &str) -> Result<(), Invalid> {
    let mut jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let root = jiter.peek()?;
    check_value(&mut jiter, root, 0)?;
    Ok(jiter.finish()?)
}

fn check_value(jiter: &mut Jiter, peek: Peek, depth: usize) -> Result<(), Invalid> {
    match peek {
        Peek::Array | Peek::Object if depth == limits::JSON_NESTING => {
            let error = fault!(Limit, "JSON is nested deeper than the limit of {depth}");
            return Err(Invalid { offset: jiter.current_index(), error });
        }
        Peek::Array => {
            let mut next = jiter.known_array()?;
            while let Some(item) = next {
                check_value(jiter, item, depth + 1)?;
                next = jiter.array_step()?;
            }
        }
        Peek::Object => {
            let mut has_next = jiter.known_object()?.is_some();
            while has_next {
                let value = jiter.peek()?;
                check_value(jiter, value, depth + 1)?;
                has_next = jiter.next_key()?.is_some();
            }
        }
        Peek::String => _ = jiter.known_str()?,
        _ => jiter.known_skip(peek)?,
    }
    Ok(())
}

/// Places each fault at the value of its path, or at the last one on the way there. However many faults
/// there are, the text is walked once.
fn locate(error: Error, text: &str, root: Json) -> Error {
    let mut search = Search { text, offsets: HashMap::new() };
    for path in error.paths() {
        for len in 0..=path.len() {
            search.offsets.insert(path[..len].to_vec(), None);
        }
    }
    search.visit(root, &mut Vec::new());
    let positions = positions(text, search.offsets.values().flatten().copied().collect());
    error.locate(|path| {
        let nearest = (0..=path.len()).rev().find_map(|len| search.offsets[&path[..len]]);
        nearest.map_or(Position { line: 1, column: 1 }, |offset| positions[&offset])
    })
}

struct Search<'a> {
    text: &'a str,
    /// For each path that is looked for, where its value begins.
    offsets: HashMap<Vec<Key>, Option<usize>>,
}

impl Search<'_> {
    fn visit(&mut self, json: Json, path: &mut Vec<Key>) {
        let Some(offset) = self.offsets.get_mut(path) else { return };
        *offset = Some(json.written.as_ptr().addr() - self.text.as_ptr().addr());
        let mut visit_child = |key: Key, child: Json| {
            path.push(key);
            self.visit(child, path);
            path.pop();
        };
        if json.kind() == Kind::List {
            for (position, item) in json.list().into_iter().flatten().enumerate() {
                visit_child(Key::Item(position), item);
            }
        } else {
            for field in json.all_fields().unwrap_or_default() {
                visit_child(Key::Field(field.key.into_owned()), field.value);
            }
        }
    }
}

fn positions(text: &str, offsets: BTreeSet<usize>) -> HashMap<usize, Position> {
    let mut found = HashMap::new();
    let mut position = Position { line: 1, column: 1 };
    let mut characters = text.char_indices().peekable();
    for offset in offsets {
        while let Some((_, character)) = characters.next_if(|&(start, _)| start < offset) {
            if character == '\n' {
                position.line += 1;
                position.column = 1;
            } else {
                position.column += 1;
            }
        }
        found.insert(offset, position);
    }
    found
}
