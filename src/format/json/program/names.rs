//! What a program file calls each choice.

use crate::error::{Result, fault};
use crate::format::json::value::Json;
use crate::program::{Binary, Encoding, IndexLayout, Record, Unary};
use crate::tile::Order;

pub(super) trait Named: Copy + 'static {
    const ALL: &[Self];

    fn name(self) -> &'static str;

    fn names() -> impl Iterator<Item = &'static str> {
        Self::ALL.iter().map(|choice| choice.name())
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|choice| choice.name() == name)
    }

    fn read(json: Json) -> Result<Self> {
        let name = json.text()?;
        Self::named(&name)
            .ok_or_else(|| fault!(Parse, "unknown choice `{name}`").suggest(&name, Self::names()))
    }
}

/// The `match` makes a variant without a name a compile error.
macro_rules! names {
    ($type:ident { $($variant:ident: $name:literal),* $(,)? }) => {
        impl Named for $type {
            const ALL: &[Self] = &[$($type::$variant),*];

            fn name(self) -> &'static str {
                match self {
                    $($type::$variant => $name,)*
                }
            }
        }
    };
}

names!(Order { Accurate: "accurate", Exact: "exact", Tiled: "tiled" });

names!(IndexLayout { Shared: "shared", PerRow: "per_row", PerElement: "per_element" });

names!(Encoding { Tuples: "tuples", Offsets: "offsets" });

names!(Record { Nothing: "nothing", Winners: "winners", Trail: "trail" });

names!(Unary {
    Neg: "neg",
    Abs: "abs",
    Floor: "floor",
    Ceil: "ceil",
    Round: "round",
    Sqrt: "sqrt",
    Exp: "exp",
    Expm1: "expm1",
    Log: "log",
    Log1p: "log1p",
    Sin: "sin",
    Cos: "cos",
    Tan: "tan",
    Asin: "asin",
    Acos: "acos",
    Atan: "atan",
    Sinh: "sinh",
    Cosh: "cosh",
    Tanh: "tanh",
    Erf: "erf",
});

names!(Binary {
    Add: "add",
    Sub: "sub",
    Mul: "mul",
    AbsorbingMul: "absorbing_mul",
    Div: "div",
    Mod: "mod",
    Rem: "rem",
    Pow: "pow",
    Max: "max",
    Min: "min",
    Equal: "equal",
    Less: "less",
    LessOrEqual: "less_or_equal",
});
