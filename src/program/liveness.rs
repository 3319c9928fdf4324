//! When a tensor's memory can go.

/// For each of some tensors, the last of a list of items that reads or writes it. The tensors are the registers of
/// steps, or the values of a graph.
#[derive(Clone, Debug)]
pub(crate) struct Liveness(Vec<LastUse>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LastUse {
    Never,
    Item(usize),
    /// It outlives the list.
    Result,
}

impl Liveness {
    /// Tensors are numbered below `count`, and each item gives those that it touches.
    pub fn new(
        count: usize,
        items: impl IntoIterator<Item = impl IntoIterator<Item = usize>>,
        results: impl IntoIterator<Item = usize>,
    ) -> Liveness {
        let mut last_uses = vec![LastUse::Never; count];
        for (position, touched) in items.into_iter().enumerate() {
            touched.into_iter().for_each(|tensor| last_uses[tensor] = LastUse::Item(position));
        }
        results.into_iter().for_each(|result| last_uses[result] = LastUse::Result);
        Liveness(last_uses)
    }

    pub fn last_use(&self, tensor: usize) -> LastUse {
        self.0[tensor]
    }

    /// Whether nothing needs the tensor after the item at this position.
    pub fn ends_at(&self, tensor: usize, position: usize) -> bool {
        self.0[tensor] == LastUse::Item(position)
    }
}
