//! How a slot's updates are combined. Each question about a reduction is one exhaustive match here.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, ensure, fault};
use crate::tensor::{DType, Scalar};

/// How the updates that reach one slot are combined, from the initial value `x` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// `(x + u1) + u2 ...`
    Sum,
    /// `(x - u1) - u2 ...`
    Sub,
    /// `(x * u1) * u2 ...`
    Mul,
    /// `(x / u1) / u2 ...`, for floats.
    Div,
    /// The greatest. NaN propagates.
    Max,
    /// The least. NaN propagates.
    Min,
    /// The last update overwrites.
    None,
    /// `(x + u1 + ... + un) / (n + 1)`, or the mean of the updates where there is no `x`.
    Mean,
    /// `x + (u1 + ... + un) / n`
    AddMean,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Reduction] = {
        use Reduction::*;
        &[Sum, Sub, Mul, Div, Max, Min, None, Mean, AddMean]
    };

    /// Our name first, then its aliases.
    pub(crate) fn spellings(self) -> &'static [&'static str] {
        match self {
            Reduction::Sum => &["sum", "add"],
            Reduction::Sub => &["sub"],
            Reduction::Mul => &["mul", "prod"],
            Reduction::Div => &["div"],
            Reduction::Max => &["max", "amax"],
            Reduction::Min => &["min", "amin"],
            Reduction::None => &["none"],
            Reduction::Mean => &["mean"],
            Reduction::AddMean => &["add_mean"],
        }
    }

    /// The name used in graphs, such as `add_mean`.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    pub(crate) fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reduction::Max => Scalar::lowest(dtype),
            Reduction::Min => Scalar::highest(dtype),
            Reduction::Mul | Reduction::Div => Scalar::one(dtype),
            Reduction::Sum | Reduction::Sub | Reduction::None | Reduction::Mean | Reduction::AddMean => {
                Scalar::zero(dtype)
            }
        }
    }

    /// A slot with neither initial value nor update.
    pub(crate) fn empty(self, dtype: DType) -> Scalar {
        if self.selects() { Scalar::zero(dtype) } else { self.identity(dtype) }
    }

    /// Whether a slot ends up holding one of its candidates.
    pub(crate) fn selects(self) -> bool {
        match self {
            Reduction::Max | Reduction::Min | Reduction::None => true,
            Reduction::Sum
            | Reduction::Sub
            | Reduction::Mul
            | Reduction::Div
            | Reduction::Mean
            | Reduction::AddMean => false,
        }
    }

    pub(crate) fn averages(self) -> bool {
        match self {
            Reduction::Mean | Reduction::AddMean => true,
            Reduction::Sum
            | Reduction::Sub
            | Reduction::Mul
            | Reduction::Div
            | Reduction::Max
            | Reduction::Min
            | Reduction::None => false,
        }
    }

    pub(crate) fn check_dtype(self, dtype: DType) -> Result<()> {
        let has_bool = self.on(DType::Bool).selects();
        ensure!(
            dtype != DType::Bool || has_bool,
            Dtype,
            "bool has sum, mul, max, min and none, but not {self}"
        );
        ensure!(self != Reduction::Div || dtype.is_float(), Dtype, "div takes floats, not {dtype}");
        Ok(())
    }

    pub(crate) fn check_has_winners(self) -> Result<()> {
        ensure!(self.selects(), Attribute, "`winners` exist for max, min and none, not for {self}");
        Ok(())
    }

    /// The same on `bool`, where a sum is an or and a product an and.
    pub(crate) fn on(self, dtype: DType) -> Reduction {
        match (self, dtype) {
            (Reduction::Sum, DType::Bool) => Reduction::Max,
            (Reduction::Mul, DType::Bool) => Reduction::Min,
            _ => self,
        }
    }

    /// How a later run of split updates is folded, and from what. Merging an empty run changes no bit.
    pub(crate) fn later_part(self, dtype: DType) -> (Reduction, Scalar) {
        match self {
            Reduction::Sum | Reduction::Mean | Reduction::AddMean => (self, Scalar::Float(-0.0).cast(dtype)),
            Reduction::Sub => (Reduction::Sum, Scalar::zero(dtype)),
            Reduction::Div => (Reduction::Mul, Scalar::one(dtype)),
            Reduction::Mul | Reduction::Max | Reduction::Min | Reduction::None => {
                (self, self.identity(dtype))
            }
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads a name or an alias, in any letter case.
impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let spells =
            |known: &Reduction| known.spellings().iter().any(|known| known.eq_ignore_ascii_case(name));
        Reduction::ALL.iter().copied().find(spells).ok_or_else(|| {
            fault!(Attribute, "unknown reduction `{name}`")
                .suggest(name, Reduction::ALL.iter().map(|r| r.name()))
        })
    }
}

/// Who gets the gradient of a maximum or minimum that several candidates attain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ties {
    /// Each gets all of it, as in PopART and NNlib.
    All,
    /// They get equal shares, as in PyTorch and JAX.
    Split,
    /// The earliest gets it, as in Futhark. An initial value is the earliest.
    First,
}

impl Ties {
    /// The name used in graphs.
    pub fn name(self) -> &'static str {
        match self {
            Ties::All => "all",
            Ties::Split => "split",
            Ties::First => "first",
        }
    }
}

impl fmt::Display for Ties {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Ties {
    type Err = Error;

    fn from_str(name: &str) -> Result<Ties> {
        let all = [Ties::All, Ties::Split, Ties::First];
        let found = all.into_iter().find(|ties| ties.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| fault!(Attribute, "the tie rule is `{name}`, but must be all, split or first"))
    }
}

/// Before its first update, a slot is combined with `value`. `by` is max, min or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reset {
    pub by: Reduction,
    pub value: Scalar,
}

impl Reset {
    /// The reset that leaves the initial value out.
    pub fn forgetting(reduction: Reduction, dtype: DType) -> Reset {
        Reset { by: Reduction::None, value: reduction.identity(dtype) }
    }

    /// Whether it is that one.
    pub fn forgets(self, reduction: Reduction, dtype: DType) -> bool {
        let forgetting = Reset::forgetting(reduction, dtype);
        self.by == forgetting.by && self.value.same_number(forgetting.value)
    }
}

/// What a scatter does in each slot, in its simplest equal form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Folding {
    pub reduction: Reduction,
    pub reset: Option<Reset>,
    /// Whether the initial value counts in a mean, and wins its ties.
    pub initial_takes_part: bool,
}

impl Folding {
    /// Whether the updates that reach each slot must be counted.
    pub fn counts(self) -> bool {
        self.reset.is_some() || self.reduction.averages()
    }

    /// The bytes of an element's accumulator, if an output of `dtype` cannot serve as that.
    pub fn separate_accumulator(self, dtype: DType) -> Option<usize> {
        match self.reduction {
            Reduction::Mean | Reduction::AddMean if dtype.is_integer() => Some(size_of::<i128>()),
            Reduction::AddMean => Some(dtype.accumulator().size()),
            Reduction::None => None,
            _ => (dtype.accumulator() != dtype).then(|| dtype.accumulator().size()),
        }
    }

    /// `fill` is what every slot starts from, unless a tensor says that.
    pub fn new(
        reduction: Reduction,
        dtype: DType,
        has_initial: bool,
        fill: Option<Scalar>,
        reset: Option<Reset>,
    ) -> Folding {
        let initial_takes_part = has_initial && reset.is_none();
        let reduction = match reduction.on(dtype) {
            Reduction::AddMean if !initial_takes_part => Reduction::Mean,
            reduction => reduction,
        };
        let reset = if has_initial { reset } else { Some(Reset::forgetting(reduction, dtype)) };
        let matters = |reset: &Reset| reduction != Reduction::None && Some(reset.value) != fill;
        Folding { reduction, reset: reset.filter(matters), initial_takes_part }
    }
}
