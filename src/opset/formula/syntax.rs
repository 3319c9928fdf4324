//! The text of a formula. `CONTRIBUTING.md` describes the language.

use crate::error::{Error, Result, fault};
use crate::ir::Attribute;
use crate::opset::BuiltIn;

/// `names = value`, or a call alone.
#[derive(Debug)]
pub(super) struct Statement {
    pub names: Vec<String>,
    pub value: Expression,
}

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Attribute),
    Name(String),
    List(Vec<Expression>),
    /// An op, called by name or written as an operator.
    Op {
        op: BuiltIn,
        inputs: Vec<Expression>,
        attributes: Vec<(String, Expression)>,
    },
    /// One of the language's own functions.
    Function {
        name: String,
        arguments: Vec<Expression>,
    },
    /// Decided before the run, so only one side becomes nodes.
    Conditional {
        condition: Box<Expression>,
        then: Box<Expression>,
        otherwise: Box<Expression>,
    },
}

/// From the loosest to the tightest. A longer symbol comes before one that it starts with.
const OPERATORS: &[&[(&str, BuiltIn)]] = &[
    &[("|", BuiltIn::Or)],
    &[("&", BuiltIn::And)],
    &[
        ("==", BuiltIn::Equal),
        ("<=", BuiltIn::LessOrEqual),
        (">=", BuiltIn::GreaterOrEqual),
        ("<", BuiltIn::Less),
        (">", BuiltIn::Greater),
    ],
    &[("+", BuiltIn::Add), ("-", BuiltIn::Sub)],
    &[("*", BuiltIn::Mul), ("/", BuiltIn::Div)],
];

pub(super) fn parse(text: &str) -> Result<Statement> {
    let mut parser = Parser { whole: text, rest: text };
    let names = parser.assigned_names();
    let value = parser.conditional()?;
    if parser.rest.trim().is_empty() {
        Ok(Statement { names, value })
    } else {
        Err(parser.expected("the end"))
    }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// The names before a `=`, if that is what comes next.
    fn assigned_names(&mut self) -> Vec<String> {
        let mut ahead = *self;
        let mut names = Vec::new();
        while let Some(name) = ahead.word() {
            names.push(name.to_owned());
            if !ahead.eat("==") && ahead.eat("=") {
                *self = ahead;
                return names;
            }
            if !ahead.eat(",") {
                break;
            }
        }
        Vec::new()
    }

    fn conditional(&mut self) -> Result<Expression> {
        let then = self.binary(0)?;
        if !self.eat("if ") {
            return Ok(then);
        }
        let condition = Box::new(self.binary(0)?);
        self.expect("else ")?;
        Ok(Expression::Conditional {
            condition,
            then: Box::new(then),
            otherwise: Box::new(self.conditional()?),
        })
    }

    fn binary(&mut self, level: usize) -> Result<Expression> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, op)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            left = applied(op, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        if self.eat("-") {
            Ok(applied(BuiltIn::Neg, vec![self.unary()?]))
        } else if self.eat("!") {
            Ok(applied(BuiltIn::Not, vec![self.unary()?]))
        } else {
            self.atom()
        }
    }

    fn atom(&mut self) -> Result<Expression> {
        if self.eat("(") {
            let inner = self.conditional()?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self.eat("[") {
            return Ok(Expression::List(self.separated("]", Parser::conditional)?));
        }
        if self.eat("'") {
            let (text, rest) = self.rest.split_once('\'').ok_or_else(|| self.expected("a closing quote"))?;
            self.rest = rest;
            return Ok(Expression::Literal(text.into()));
        }
        let word = self.word().ok_or_else(|| self.expected("a value"))?;
        if let Some(literal) = literal(word) {
            Ok(Expression::Literal(literal))
        } else if self.eat("(") {
            self.call(word)
        } else {
            Ok(Expression::Name(word.to_owned()))
        }
    }

    fn call(&mut self, name: &str) -> Result<Expression> {
        let Some(op) = BuiltIn::named(name) else {
            let arguments = self.separated(")", Parser::conditional)?;
            return Ok(Expression::Function { name: name.to_owned(), arguments });
        };
        let mut inputs = Vec::new();
        let mut attributes = Vec::new();
        self.separated(")", |parser| {
            let mut ahead = *parser;
            match ahead.word() {
                Some(name) if !ahead.eat("==") && ahead.eat("=") => {
                    *parser = ahead;
                    attributes.push((name.to_owned(), parser.conditional()?));
                }
                _ => inputs.push(parser.conditional()?),
            }
            Ok(())
        })?;
        Ok(Expression::Op { op, inputs, attributes })
    }

    fn separated<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A name such as `x.grad`, or a number such as `1e-5`.
    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let is_number = text.starts_with(|first: char| first.is_ascii_digit());
        let belongs = |(at, next): (usize, char)| {
            let signs_exponent = is_number && next == '-' && text[..at].ends_with('e');
            next.is_ascii_alphanumeric() || matches!(next, '_' | '.') || signs_exponent
        };
        let len = text.char_indices().take_while(|&next| belongs(next)).count();
        let (word, rest) = text.split_at(len);
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{}`", symbol.trim()))) }
    }

    fn expected(&self, what: &str) -> Error {
        fault!(Parse, "in `{}`: expected {what} before `{}`", self.whole, self.rest.trim())
    }
}

fn applied(op: BuiltIn, inputs: Vec<Expression>) -> Expression {
    Expression::Op { op, inputs, attributes: Vec::new() }
}

fn literal(word: &str) -> Option<Attribute> {
    if let Ok(flag) = word.parse::<bool>() {
        Some(flag.into())
    } else if let Ok(integer) = word.parse::<i64>() {
        Some(integer.into())
    } else {
        word.parse::<f64>().ok().map(Attribute::from)
    }
}
