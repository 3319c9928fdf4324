//! Sizes as text. What is printed reads back as the same size.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Dim, Factor, Term};
use crate::error::{Error, Result, ensure};

/// Deeper brackets make a text a mere name.
const MOST_NESTING: usize = 32;

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write_expression(self, f),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn write_expression(dim: &Dim, f: &mut fmt::Formatter) -> fmt::Result {
    if let Some(value) = dim.integer() {
        return write!(f, "{value}");
    }
    let Some(mut terms) = dim.terms() else { return f.write_str("?") };
    terms.sort_by_key(|term| term.factors.is_empty());
    for (position, term) in terms.iter().enumerate() {
        let sign = match (position == 0, term.coefficient < 0) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        f.write_str(sign)?;
        write_magnitude(term, f)?;
    }
    Ok(())
}

fn write_magnitude(term: &Term, f: &mut fmt::Formatter) -> fmt::Result {
    let scale = term.coefficient.unsigned_abs();
    let mut separator = "";
    if scale != 1 || term.factors.is_empty() {
        write!(f, "{scale}")?;
        separator = "*";
    }
    let stands_alone = term.coefficient == 1 && term.factors.len() == 1;
    for factor in &term.factors {
        f.write_str(separator)?;
        separator = "*";
        match factor {
            Factor::Name { name, .. } if as_identifier(name) == **name => f.write_str(name)?,
            Factor::Name { name, .. } => write!(f, "\"{}\"", name.replace('"', "\"\""))?,
            Factor::Quotient(a, b) if stands_alone => write!(f, "{} // {}", Operand(a), Operand(b))?,
            Factor::Quotient(a, b) => write!(f, "({} // {})", Operand(a), Operand(b))?,
            Factor::Min(a, b) => write!(f, "min({}, {})", Argument(a), Argument(b))?,
            Factor::Max(a, b) => write!(f, "max({}, {})", Argument(a), Argument(b))?,
        }
    }
    Ok(())
}

/// A size inside an expression, where a name that is no identifier needs quotes.
struct Argument<'a>(&'a Dim);

impl fmt::Display for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_expression(self.0, f)
    }
}

/// The same, in brackets unless it is a name or a size.
struct Operand<'a>(&'a Dim);

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.name().is_some() || self.0.size().is_some() {
            return write_expression(self.0, f);
        }
        f.write_char('(')?;
        write_expression(self.0, f)?;
        f.write_char(')')
    }
}

fn is_identifier_char(next: char) -> bool {
    !next.is_whitespace() && !"+-*(),[]\"?".contains(next)
}

/// `text`, changed as far as it must be to stand in an expression without quotes.
pub(crate) fn as_identifier(text: &str) -> String {
    let mut name: String =
        text.chars().map(|next| if is_identifier_char(next) { next } else { '_' }).collect();
    if name.is_empty() || name.bytes().all(|byte| byte.is_ascii_digit()) {
        name.insert(0, '_');
    }
    name.replace("//", "__")
}

/// Cuts the text of a shape at the commas that no bracket or quote encloses.
pub(crate) fn split_dims(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let mut is_quoted = false;
    text.split(move |next| {
        match next {
            '"' => is_quoted = !is_quoted,
            '(' if !is_quoted => depth += 1,
            ')' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        next == ',' && depth == 0 && !is_quoted
    })
}

impl Dim {
    /// The expression that a text spells, if it does. `?` and `-1` are unknown.
    pub(crate) fn expression(text: &str) -> Option<Dim> {
        if matches!(text.trim(), "?" | "-1" | "null") {
            return Some(Dim::UNKNOWN);
        }
        let mut parser = Parser { rest: text, depth: 0 };
        let dim = parser.sum()?;
        (parser.rest.trim().is_empty() && !dim.is_unknown()).then_some(dim)
    }
}

/// Reads a number, an expression (`+ - * //`, `min`, `max`, brackets) or `?`. Any other text is a name, and
/// so are words joined by hyphens, such as `batch-size`. Digits and spaces alone are a `parse` error.
impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Dim> {
        let text = text.trim();
        let is_word =
            |word: &str| word.starts_with(char::is_alphabetic) && word.chars().all(is_identifier_char);
        if let Some(dim) =
            Dim::expression(text).filter(|_| !text.contains('-') || !text.split('-').all(is_word))
        {
            return Ok(dim);
        }
        let is_name = text.contains(|next: char| !next.is_ascii_digit() && !next.is_whitespace());
        ensure!(is_name, Parse, "`{text}` is no size: it must be one number, a name, an expression or `?`");
        Ok(text.into())
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn sum(&mut self) -> Option<Dim> {
        let mut sum = self.product()?;
        loop {
            if self.eat("+") {
                sum = &sum + &self.product()?;
            } else if self.eat("-") {
                sum = &sum - &self.product()?;
            } else {
                return Some(sum);
            }
        }
    }

    fn product(&mut self) -> Option<Dim> {
        let mut product = self.factor()?;
        loop {
            if self.eat("*") {
                product = &product * &self.factor()?;
            } else if self.eat("//") {
                product = product.quotient(&self.factor()?);
            } else {
                return Some(product);
            }
        }
    }

    fn factor(&mut self) -> Option<Dim> {
        if self.depth == MOST_NESTING {
            return None;
        }
        self.depth += 1;
        let factor = if self.eat("-") {
            &Dim::ZERO - &self.factor()?
        } else if self.eat("(") {
            let inner = self.sum()?;
            self.eat(")").then_some(inner)?
        } else if self.eat("\"") {
            self.quoted()?
        } else {
            self.word()?
        };
        self.depth -= 1;
        Some(factor)
    }

    /// A quote inside the name is doubled.
    fn quoted(&mut self) -> Option<Dim> {
        let mut name = String::new();
        loop {
            let (piece, rest) = self.rest.split_once('"')?;
            name.push_str(piece);
            self.rest = rest.strip_prefix('"').unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Some(name.as_str().into());
            }
            name.push('"');
        }
    }

    fn word(&mut self) -> Option<Dim> {
        let text = self.rest.trim_start();
        let ends_word =
            |&(at, next): &(usize, char)| !is_identifier_char(next) || text[at..].starts_with("//");
        let len = text.char_indices().find(ends_word).map_or(text.len(), |(at, _)| at);
        let word = &text[..len];
        self.rest = &text[len..];
        if word.bytes().all(|byte| byte.is_ascii_digit()) {
            return word.parse().ok().map(Dim::fixed);
        }
        if !self.eat("(") {
            return Some(word.into());
        }
        let combine = match word {
            "min" | "Min" => Dim::minimum,
            "max" | "Max" => Dim::maximum,
            _ => return None,
        };
        let mut best = self.sum()?;
        while self.eat(",") {
            best = combine(&best, &self.sum()?);
        }
        self.eat(")").then_some(best)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}
