//! A JSON value as the text that it is written in.
//!
//! There is no tree: a list is split only while it is read, so a tensor or a million nodes take no memory
//! beside their text. Numbers stay text too, so that each is rounded once, to the dtype that it is meant for.

use std::borrow::Cow;
use std::collections::HashSet;

use jiter::Jiter;

use crate::error::{Error, Result, fault};
use crate::limits;
use crate::tensor::Scalar;

/// One value, which is known to be valid JSON, without space around it.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    pub(super) written: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Null,
    Flag,
    Number,
    Text,
    List,
    Object,
}

impl<'a> Json<'a> {
    pub fn kind(self) -> Kind {
        match self.written.as_bytes().first() {
            Some(b'n') => Kind::Null,
            Some(b't' | b'f') => Kind::Flag,
            Some(b'"') => Kind::Text,
            Some(b'[') => Kind::List,
            Some(b'{') => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub fn unexpected(self, expected: &str) -> Error {
        const MOST_SHOWN: usize = 50;
        let found = match self.kind() {
            Kind::List => "an array".to_owned(),
            Kind::Object => "an object".to_owned(),
            _ => self.written.chars().take(MOST_SHOWN).collect(),
        };
        fault!(Parse, "expected {expected}, but found {found}")
    }

    pub fn text(self) -> Result<Cow<'a, str>> {
        self.expect(Kind::Text, "a string")?;
        if !self.written.contains('\\') {
            return Ok(Cow::Borrowed(self.inside()));
        }
        match Jiter::new(self.written.as_bytes()).next_str() {
            Ok(text) => Ok(Cow::Owned(text.to_owned())),
            Err(_) => Err(self.unexpected("a string")),
        }
    }

    pub fn string(self) -> Result<String> {
        self.text().map(Cow::into_owned)
    }

    pub fn flag(self) -> Result<bool> {
        self.expect(Kind::Flag, "true or false")?;
        Ok(self.written == "true")
    }

    /// Exact for an integer, with or without `.0`.
    pub fn number(self) -> Result<Scalar> {
        self.expect(Kind::Number, "a number")?;
        if let Some(integer) = whole_number(self.written) {
            return Ok(Scalar::Int(integer));
        }
        self.written.parse().map(Scalar::Float).map_err(|_| self.unexpected("a number"))
    }

    pub fn size(self) -> Result<usize> {
        let not_a_size = || self.unexpected("a whole number of at least 0");
        let number = self.number().map_err(|_| not_a_size())?;
        match number.to_integer() {
            Some(size) if (0..=limits::ELEMENTS as i128).contains(&size) => Ok(size as usize),
            _ if number.to_f64() >= limits::ELEMENTS as f64 => {
                Err(fault!(Limit, "the size {} is above the limit of 2^63 - 1", number.to_f64()))
            }
            _ => Err(not_a_size()),
        }
    }

    pub fn integer(self) -> Result<isize> {
        let integer = self.number()?.to_integer().and_then(|integer| isize::try_from(integer).ok());
        integer.ok_or_else(|| self.unexpected("a whole number of at most 64 bits"))
    }

    /// The items of an array.
    pub fn list(self) -> Result<impl Iterator<Item = Json<'a>> + Clone> {
        self.expect(Kind::List, "an array")?;
        Ok(Parts { rest: self.inside() })
    }

    /// Interprets each item of an array. All their faults are reported.
    pub fn items<T>(self, mut interpret: impl FnMut(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
        let place =
            |(position, item): (usize, Json<'a>)| interpret(item).map_err(|error| error.under(position));
        Error::collect(self.list()?.enumerate().map(place))
    }

    /// Interprets each field of an object. All their faults are reported.
    pub fn fields<T>(self, mut interpret: impl FnMut(&str, Json<'a>) -> Result<T>) -> Result<Vec<T>> {
        let place =
            |Field { key, value }: Field<'a>| interpret(&key, value).map_err(|error| error.under(&*key));
        Error::collect(self.object()?.fields.into_iter().map(place))
    }

    pub fn object(self) -> Result<Object<'a>> {
        let object = Object { fields: self.all_fields()? };
        match object.repeated_key() {
            Some(key) => Err(fault!(Parse, "the key `{key}` is repeated").under(key)),
            None => Ok(object),
        }
    }

    /// An object that has no keys but these.
    pub fn object_with(self, known_keys: &[&str]) -> Result<Object<'a>> {
        let object = self.object()?;
        object.check_keys(known_keys)?;
        Ok(object)
    }

    pub(super) fn all_fields(self) -> Result<Vec<Field<'a>>> {
        self.expect(Kind::Object, "an object")?;
        let mut parts = Parts { rest: self.inside() };
        let mut fields = Vec::new();
        while let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            fields.push(Field { key: key.text()?, value });
        }
        Ok(fields)
    }

    fn expect(self, kind: Kind, expected: &str) -> Result<()> {
        if self.kind() == kind { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    /// What stands between the brackets or quotes.
    fn inside(self) -> &'a str {
        &self.written[1..self.written.len() - 1]
    }
}

/// An object in which no key is repeated.
pub(crate) struct Object<'a> {
    pub(super) fields: Vec<Field<'a>>,
}

pub(super) struct Field<'a> {
    pub key: Cow<'a, str>,
    pub value: Json<'a>,
}

impl<'a> Object<'a> {
    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        let mut faults = Vec::new();
        for Field { key, .. } in &self.fields {
            if !known.contains(&&**key) {
                let unknown = fault!(Parse, "unknown key `{key}`").suggest(key, known.iter().copied());
                faults.push(unknown.under(&**key));
            }
        }
        Error::gather(faults)
    }

    /// A field that is there and not null.
    pub fn get(&self, key: &str) -> Option<Json<'a>> {
        let field = self.fields.iter().find(|field| field.key == key)?;
        (field.value.kind() != Kind::Null).then_some(field.value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn optional<T>(&self, key: &str, interpret: impl FnOnce(Json<'a>) -> Result<T>) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        interpret(value).map(Some).map_err(|error| error.under(key))
    }

    /// As [`Object::optional`], where a missing field is an empty or false one.
    pub fn or_default<T: Default>(
        &self,
        key: &str,
        interpret: impl FnOnce(Json<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, interpret).map(Option::unwrap_or_default)
    }

    pub fn required<T>(&self, key: &str, interpret: impl FnOnce(Json<'a>) -> Result<T>) -> Result<T> {
        self.optional(key, interpret)?.ok_or_else(|| fault!(Parse, "the key `{key}` is missing"))
    }

    fn repeated_key(&self) -> Option<&str> {
        /// Up to here, comparing every pair is quicker than hashing.
        const FEW: usize = 8;
        let mut keys = self.fields.iter().map(|field| &*field.key);
        if self.fields.len() <= FEW {
            return keys.find(|key| self.fields.iter().filter(|field| field.key == *key).count() > 1);
        }
        let mut seen = HashSet::new();
        keys.find(|key| !seen.insert(*key))
    }
}

/// The items of a valid array, or the keys and values of a valid object in turn.
#[derive(Clone)]
struct Parts<'a> {
    rest: &'a str,
}

impl<'a> Iterator for Parts<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let end = first_separator(self.rest.as_bytes());
        let written = self.rest[..end].trim_ascii();
        self.rest = self.rest.get(end + 1..).unwrap_or_default();
        (!written.is_empty()).then_some(Json { written })
    }
}

/// The position of the first comma or colon outside all brackets and strings, or else the length.
fn first_separator(text: &[u8]) -> usize {
    let mut depth = 0;
    let mut position = 0;
    while let Some(byte) = text.get(position) {
        match byte {
            b',' | b':' if depth == 0 => return position,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => position = closing_quote(text, position),
            _ => {}
        }
        position += 1;
    }
    text.len()
}

fn closing_quote(text: &[u8], opening_quote: usize) -> usize {
    let mut position = opening_quote + 1;
    loop {
        match text.get(position) {
            Some(b'"') | None => return position,
            Some(b'\\') => position += 2,
            Some(_) => position += 1,
        }
    }
}

/// The exact value of a whole number, also where it is written as `2.0` or `1.5e18`. Negative zero is none.
fn whole_number(text: &str) -> Option<i128> {
    /// No integer dtype has more digits.
    const MOST_DIGITS: u32 = 20;
    if let Ok(plain) = text.parse::<i64>()
        && text != "-0"
    {
        return Some(plain.into());
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let exponent: u32 = exponent.parse().ok()?;
    let zeros = exponent.checked_sub(fraction.len().try_into().ok()?)?;
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let value = digits.checked_mul(10i128.checked_pow(zeros)?)?;
    let is_short = zeros == 0 || value.unsigned_abs() < 10u128.pow(MOST_DIGITS);
    let is_negative_zero = value == 0 && text.starts_with('-');
    (is_short && !is_negative_zero).then_some(value)
}
