//! The [functions](crate::Function) on ndarray's arrays. The builders are thin: they erase the element type.

mod described;
mod dot;
mod fold;
mod gather;
mod propagate;
mod scatter;
mod softmax;

pub use dot::{EagerGatherDot, GatherDotGradients, gather_dot};
pub use fold::{EagerFold, scatter_with};
pub use gather::{EagerGather, gather};
pub use propagate::{EagerPropagate, PropagateGradients, propagate};
pub use scatter::{EagerScatter, scatter};
pub use softmax::{EagerSoftmax, softmax};
