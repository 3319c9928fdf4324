//! What a program is called with.

use std::borrow::Cow;

use super::Options;
use crate::exec::Held;
use crate::tensor::{Tensor, TensorView, TensorViewMut};

/// The inputs of a run, the sizes that no input tells, and memory of the caller's for its outputs.
///
/// A list of named tensors converts into one, and so does a list of named sizes.
///
/// ```
/// use ndarray::{array, s};
/// use strew::{Call, GraphBuilder, Options, Reduction, ScatterReduce};
///
/// let mut builder = GraphBuilder::new();
/// let data = builder.input("data", "f32[updates]".parse()?)?;
/// let indices = builder.input("indices", "i32[updates]".parse()?)?;
/// let initial = builder.input("initial", "f32[slots]".parse()?)?;
/// let sums = builder.node("sums", ScatterReduce::new(Reduction::Sum), [data, indices, initial])?;
/// let program = builder.finish([sums])?.compile(&Options::default())?;
///
/// let pairs = array![[1f32, 10.0], [2.0, 20.0]];
/// let mut totals = array![100f32, 200.0];
/// program.run(Call::new().input(&pairs.slice(s![.., 1])).input(&array![1, 1]).update(0, &mut totals))?;
/// assert_eq!(totals, array![100.0, 230.0]);
/// # Ok::<(), strew::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Call<'a> {
    pub(super) inputs: Vec<(Place<'a>, Held<'a>)>,
    /// How many inputs have been given by position.
    positions: usize,
    pub(super) sizes: Vec<(&'a str, usize)>,
    pub(super) destinations: Vec<Destination<'a>>,
    pub(super) options: Option<&'a Options>,
}

/// Which input of the graph is meant.
pub(super) enum Place<'a> {
    Position(usize),
    Name(Cow<'a, str>),
}

/// Where an output goes.
pub(crate) struct Destination<'a> {
    pub output: usize,
    /// The input whose elements it holds when the run begins.
    pub input: Option<usize>,
    pub view: TensorViewMut<'a>,
}

/// An input of a [`Call`]: a [`Tensor`], or whatever converts into a [`TensorView`].
///
/// A view of any strides is read where it lies, unless a copy costs less than the work that reads it. The memory
/// of a tensor that the call alone owns may be reused for a result.
pub struct Given<'a>(Held<'a>);

impl<'a> From<Tensor<'a>> for Given<'a> {
    fn from(tensor: Tensor<'a>) -> Given<'a> {
        Given(Held::new(tensor))
    }
}

impl<'a, View: Into<TensorView<'a>>> From<View> for Given<'a> {
    fn from(view: View) -> Given<'a> {
        Given(Held::viewing(&view.into()))
    }
}

impl<'a> Call<'a> {
    /// A call with nothing in it.
    pub fn new() -> Call<'a> {
        Call::default()
    }

    pub(crate) fn of_views(views: &[TensorView<'a>]) -> Call<'a> {
        let inputs =
            views.iter().enumerate().map(|(position, view)| (Place::Position(position), Held::viewing(view)));
        Call { inputs: inputs.collect(), positions: views.len(), ..Call::default() }
    }

    /// Gives the next input, in the graph's order.
    pub fn input(mut self, input: impl Into<Given<'a>>) -> Self {
        self.inputs.push((Place::Position(self.positions), input.into().0));
        self.positions += 1;
        self
    }

    /// Gives the input of this name.
    pub fn named(mut self, name: impl Into<Cow<'a, str>>, input: impl Into<Given<'a>>) -> Self {
        self.inputs.push((Place::Name(name.into()), input.into().0));
        self
    }

    /// Gives named sizes. An input that has one of them must agree.
    pub fn sizes(mut self, sizes: &[(&'a str, usize)]) -> Self {
        self.sizes.extend_from_slice(sizes);
        self
    }

    /// Has the output at this position written to `destination`, and not returned. An error leaves that unchanged.
    pub fn write(mut self, output: usize, destination: impl Into<TensorViewMut<'a>>) -> Self {
        self.destinations.push(Destination { output, input: None, view: destination.into() });
        self
    }

    /// As [`Call::write`], where `destination` is the next input too. If the run ends with a scatter onto that
    /// input, its time follows the updates, however large the table is.
    pub fn update(mut self, output: usize, destination: impl Into<TensorViewMut<'a>>) -> Self {
        self.destinations.push(Destination { output, input: Some(self.positions), view: destination.into() });
        self.positions += 1;
        self
    }

    /// Runs with the threads, the order, the memory limit and the interrupt of these options, and not with those
    /// that the program was compiled with.
    pub fn options(mut self, options: &'a Options) -> Self {
        self.options = Some(options);
        self
    }
}

/// An item of a list that converts into a [`Call`]: a named tensor, or a reference to a named size.
pub trait CallItem<'a> {
    /// The call, with this item in it.
    fn add_to(self, call: Call<'a>) -> Call<'a>;
}

impl<'a, Name: AsRef<str>> CallItem<'a> for (Name, Tensor<'a>) {
    fn add_to(self, call: Call<'a>) -> Call<'a> {
        let (name, tensor) = self;
        call.named(name.as_ref().to_owned(), tensor)
    }
}

impl<'a> CallItem<'a> for &(&'a str, usize) {
    fn add_to(self, call: Call<'a>) -> Call<'a> {
        call.sizes(&[*self])
    }
}

impl<'a, Items: IntoIterator<Item: CallItem<'a>>> From<Items> for Call<'a> {
    fn from(items: Items) -> Call<'a> {
        items.into_iter().fold(Call::new(), |call, item| item.add_to(call))
    }
}
