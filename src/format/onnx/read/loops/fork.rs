//! An `If` in a loop. All iterations go through both branches, and each keeps what its own branch gave.

use super::iterations::{Iterations, Origin, Piece, Rows, Varying, both, kept, refusal};
use crate::error::{Code, Result};
use crate::format::onnx::read::builder::Builder;
use crate::ir::ValueId;
use crate::opset::BuiltIn;

/// For each iteration, whether it takes each branch.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    pub takes_then: ValueId,
    pub takes_else: ValueId,
}

impl Fork {
    pub fn merge(
        self,
        b: &mut Builder,
        iterations: &Iterations,
        then: Varying,
        otherwise: Varying,
    ) -> Result<Varying> {
        use Varying::List;
        match (then, otherwise) {
            _ if then == otherwise => Ok(then),
            (List { id, appended: Some(piece) }, List { id: other, appended: None }) if id == other => {
                Ok(List { id, appended: Some(piece_where(b, piece, self.takes_then)?) })
            }
            (List { id, appended: None }, List { id: other, appended: Some(piece) }) if id == other => {
                Ok(List { id, appended: Some(piece_where(b, piece, self.takes_else)?) })
            }
            (Varying::Rows(then), Varying::Rows(otherwise)) => {
                self.merge_rows(b, then, otherwise).map(Varying::Rows)
            }
            _ => {
                let then = iterations.each(b, then)?;
                let otherwise = iterations.each(b, otherwise)?;
                self.choose(b, then, otherwise).map(Varying::Each)
            }
        }
    }

    fn merge_rows(self, b: &mut Builder, then: Rows, otherwise: Rows) -> Result<Rows> {
        let mut values = Vec::new();
        let mut owners = Vec::new();
        for (rows, takes) in [(then, self.takes_then), (otherwise, self.takes_else)] {
            let mask = b.node(BuiltIn::Gather, [takes, rows.owners])?;
            values.push(kept(b, rows.value, Some(mask))?);
            owners.push(kept(b, rows.owners, Some(mask))?);
        }
        let value = b.node(BuiltIn::Concat.with("axis", 0), values)?;
        let owners = b.node(BuiltIn::Concat.with("axis", 0), owners)?;
        Ok(Rows { value, owners, origin: Origin::Owners(owners) })
    }

    fn choose(self, b: &mut Builder, then: ValueId, otherwise: ValueId) -> Result<ValueId> {
        let rank = b.rank(then);
        if b.rank(otherwise) != rank {
            return Err(refusal("has branches that differ in rank"));
        }
        b.wire([self.takes_then, then, otherwise], |_, [takes_then, then, otherwise]| {
            let is_alike = then.shape().equals(otherwise.shape()).all();
            let takes_then =
                takes_then.require(is_alike, Code::Unsupported, "the branches in a Loop differ in shape");
            takes_then.along(0, rank).choose(then, otherwise)
        })
    }
}

fn piece_where(b: &mut Builder, piece: Piece, takes: ValueId) -> Result<Piece> {
    match piece {
        Piece::Each { value, mask } => Ok(Piece::Each { value, mask: Some(both(b, mask, takes)?) }),
        Piece::Joined { .. } => Err(refusal("repeats in a branch")),
    }
}
