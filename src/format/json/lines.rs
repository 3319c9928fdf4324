//! Writes a JSON object with a line for each field, and for each entry of its long fields.

use std::io::{self, Write};

use serde::Serialize;

pub(super) struct Lines<'a> {
    out: &'a mut dyn Write,
    /// How many brackets are open.
    depth: usize,
    /// Whether the innermost has nothing in it yet.
    is_empty: bool,
}

impl<'a> Lines<'a> {
    pub fn begin(out: &'a mut dyn Write) -> io::Result<Lines<'a>> {
        let mut lines = Lines { out, depth: 0, is_empty: true };
        lines.open("{")?;
        Ok(lines)
    }

    pub fn field(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        self.key(key)?;
        self.value(value)
    }

    /// A field that is an object. If that has no fields, it is left out.
    pub fn object<'k>(
        &mut self,
        key: &str,
        fields: impl IntoIterator<Item = (&'k str, impl Serialize)>,
    ) -> io::Result<()> {
        let mut fields = fields.into_iter().peekable();
        if fields.peek().is_none() {
            return Ok(());
        }
        self.key(key)?;
        self.open("{")?;
        for (key, value) in fields {
            self.field(key, &value)?;
        }
        self.close("}")
    }

    /// A field that is an array.
    pub fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl Serialize>) -> io::Result<()> {
        self.key(key)?;
        self.open("[")?;
        for item in items {
            self.next_entry()?;
            self.value(&item)?;
        }
        self.close("]")
    }

    pub fn end(mut self) -> io::Result<()> {
        self.close("}")?;
        self.put("\n")
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        self.next_entry()?;
        self.value(&key)?;
        self.put(": ")
    }

    fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        Ok(serde_json::to_writer(&mut *self.out, value)?)
    }

    fn open(&mut self, bracket: &str) -> io::Result<()> {
        self.depth += 1;
        self.is_empty = true;
        self.put(bracket)
    }

    fn close(&mut self, bracket: &str) -> io::Result<()> {
        self.depth -= 1;
        self.is_empty = false;
        self.new_line()?;
        self.put(bracket)
    }

    fn next_entry(&mut self) -> io::Result<()> {
        if !self.is_empty {
            self.put(",")?;
        }
        self.is_empty = false;
        self.new_line()
    }

    fn new_line(&mut self) -> io::Result<()> {
        self.put("\n")?;
        for _ in 0..self.depth {
            self.put("  ")?;
        }
        Ok(())
    }

    fn put(&mut self, text: &str) -> io::Result<()> {
        self.out.write_all(text.as_bytes())
    }
}

/// What `write` writes, as a string.
pub(in crate::format) fn to_string(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("memory takes every write, and all keys are strings");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}
