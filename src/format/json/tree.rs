//! A JSON document that remembers where each value stands, and keeps numbers as text, so that each is
//! rounded once, to the dtype that it is meant for.

use indexmap::IndexMap;
use jiter::{Jiter, JiterError, Peek};

use crate::error::{Error, Key, Result, fault};
use crate::limits;
use crate::tensor::Scalar;

pub(crate) struct Json<'a> {
    offset: usize,
    pub(super) kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    Null,
    Flag(bool),
    Number(&'a str),
    Text(String),
    List(Vec<Json<'a>>),
    Object(Box<IndexMap<String, Json<'a>>>),
}

/// Parses `text` and hands it to `interpret`, whose faults get their line and column.
pub(crate) fn read<T>(text: &str, interpret: impl FnOnce(&Json) -> Result<T>) -> Result<T> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser = Parser { text, jiter: Jiter::new(text.as_bytes()).with_allow_inf_nan() };
    let root = parser
        .document()
        .map_err(|Failure(offset, error)| error.locate(|_| position(text, &line_starts(text), offset)))?;
    interpret(&root).map_err(|error| {
        let lines = line_starts(text);
        error.locate(|path| position(text, &lines, root.nearest(path).offset))
    })
}

fn line_starts(text: &str) -> Vec<usize> {
    std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect()
}

fn position(text: &str, line_starts: &[usize], offset: usize) -> (usize, usize) {
    let line = line_starts.partition_point(|&start| start <= offset);
    let before = &text.as_bytes()[line_starts[line - 1]..offset.min(text.len())];
    // Counting characters for each of many faults on one endless line would take quadratic time.
    (
        line,
        1 + if before.len() > 1 << 12 {
            before.len()
        } else {
            String::from_utf8_lossy(before).chars().count()
        },
    )
}

struct Failure(usize, Error);

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Failure {
        Failure(error.index, fault!(Parse, "not valid JSON: {}", error.error_type))
    }
}

struct Parser<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
}

impl<'a> Parser<'a> {
    fn document(&mut self) -> Result<Json<'a>, Failure> {
        let peek = self.jiter.peek()?;
        let root = self.value(peek, 0)?;
        self.jiter.finish()?;
        Ok(root)
    }

    fn value(&mut self, peek: Peek, depth: usize) -> Result<Json<'a>, Failure> {
        let offset = self.jiter.current_index();
        let kind = match peek {
            Peek::Array | Peek::Object if depth == limits::JSON_NESTING => {
                return Err(Failure(
                    offset,
                    fault!(Limit, "JSON is nested deeper than the limit of {depth}"),
                ));
            }
            Peek::Null => self.jiter.known_null().map(|()| Kind::Null)?,
            Peek::True | Peek::False => Kind::Flag(self.jiter.known_bool(peek)?),
            Peek::String => Kind::Text(self.jiter.known_str()?.to_owned()),
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = self.jiter.known_array()?;
                while let Some(peek) = next {
                    if items.try_reserve(1).is_err() {
                        return Err(Failure(offset, fault!(Limit, "the array does not fit in memory")));
                    }
                    items.push(self.value(peek, depth + 1)?);
                    next = self.jiter.array_step()?;
                }
                Kind::List(items)
            }
            Peek::Object => {
                let mut fields = IndexMap::new();
                let mut next = self.jiter.known_object()?.map(str::to_owned);
                while let Some(key) = next {
                    let peek = self.jiter.peek()?;
                    if fields.contains_key(&key) {
                        return Err(Failure(
                            self.jiter.current_index(),
                            fault!(Parse, "the key `{key}` is repeated"),
                        ));
                    }
                    fields.insert(key, self.value(peek, depth + 1)?);
                    next = self.jiter.next_key()?.map(str::to_owned);
                }
                Kind::Object(Box::new(fields))
            }
            _ => {
                self.jiter.known_skip(peek)?;
                Kind::Number(&self.text[offset..self.jiter.current_index()])
            }
        };
        Ok(Json { offset, kind })
    }
}

impl<'a> Json<'a> {
    /// The value at `path`, or the last one on the way to it.
    fn nearest(&self, path: &[Key]) -> &Json<'a> {
        let child = match (&self.kind, path.first()) {
            (Kind::Object(fields), Some(Key::Field(name))) => fields.get(name),
            (Kind::List(items), Some(Key::Item(position))) => items.get(*position),
            _ => None,
        };
        child.map_or(self, |child| child.nearest(&path[1..]))
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        let found = match &self.kind {
            Kind::Null => "null".to_owned(),
            Kind::Flag(flag) => flag.to_string(),
            Kind::Number(text) => text.chars().take(50).collect(),
            Kind::Text(text) => format!("{:?}", text.chars().take(50).collect::<String>()),
            Kind::List(_) => "an array".to_owned(),
            Kind::Object(_) => "an object".to_owned(),
        };
        fault!(Parse, "expected {expected}, but found {found}")
    }

    pub fn text(&self) -> Result<&str> {
        if let Kind::Text(text) = &self.kind { Ok(text) } else { Err(self.unexpected("a string")) }
    }

    pub fn flag(&self) -> Result<bool> {
        if let Kind::Flag(flag) = self.kind { Ok(flag) } else { Err(self.unexpected("true or false")) }
    }

    /// Exact for an integer, with or without `.0`.
    pub fn number(&self) -> Result<Scalar> {
        let Kind::Number(text) = self.kind else { return Err(self.unexpected("a number")) };
        let integer = whole_number(text).map(Scalar::Int);
        integer.or_else(|| text.parse().ok().map(Scalar::Float)).ok_or_else(|| self.unexpected("a number"))
    }

    pub fn size(&self) -> Result<usize> {
        match self.number().ok().map(|number| (number.to_integer(), number.to_f64())) {
            Some((Some(size @ 0..), _)) if size <= limits::ELEMENTS as i128 => Ok(size as usize),
            Some((_, size)) if size >= limits::ELEMENTS as f64 => {
                Err(fault!(Limit, "the size {size} is above the limit of 2^63 - 1"))
            }
            _ => Err(self.unexpected("a whole number of at least 0")),
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }

    /// Interprets each item of an array. All their faults are reported.
    pub fn items<'s, T>(&'s self, mut interpret: impl FnMut(&'s Json<'a>) -> Result<T>) -> Result<Vec<T>> {
        let Kind::List(items) = &self.kind else { return Err(self.unexpected("an array")) };
        Error::collect(
            items
                .iter()
                .enumerate()
                .map(|(position, item)| interpret(item).map_err(|error| error.under(position))),
        )
    }

    /// Interprets each field of an object. All their faults are reported.
    pub fn fields<'s, T>(
        &'s self,
        mut interpret: impl FnMut(&'s str, &'s Json<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Kind::Object(fields) = &self.kind else { return Err(self.unexpected("an object")) };
        Error::collect(
            fields
                .iter()
                .map(|(key, value)| interpret(key, value).map_err(|error| error.under(key.as_str()))),
        )
    }

    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        let unknown = |key: &str| fault!(Parse, "unknown key `{key}`").suggest(key, known.iter().copied());
        self.fields(|key, _| if known.contains(&key) { Ok(()) } else { Err(unknown(key)) }).map(drop)
    }

    /// A field that is there and not null.
    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        let Kind::Object(fields) = &self.kind else { return None };
        fields.get(key).filter(|value| !matches!(value.kind, Kind::Null))
    }

    pub fn optional<'s, T>(
        &'s self,
        key: &str,
        interpret: impl FnOnce(&'s Json<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(interpret).transpose().map_err(|error| error.under(key))
    }

    pub fn required<'s, T>(
        &'s self,
        key: &str,
        interpret: impl FnOnce(&'s Json<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, interpret)?.ok_or_else(|| fault!(Parse, "the key `{key}` is missing"))
    }
}

/// The exact value of a whole number, also where it is written as `2.0` or `1.5e18`. Negative zero is none.
fn whole_number(text: &str) -> Option<i128> {
    /// No integer dtype has more digits.
    const MOST_DIGITS: u32 = 20;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = exponent.parse::<u32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?;
    let digits: i128 =
        if fraction.is_empty() { whole.parse() } else { [whole, fraction].concat().parse() }.ok()?;
    let value = digits.checked_mul(10i128.checked_pow(zeros)?)?;
    let is_short = zeros == 0 || value.unsigned_abs() < 10u128.pow(MOST_DIGITS);
    (is_short && (value != 0 || !text.starts_with('-'))).then_some(value)
}
