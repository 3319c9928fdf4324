//! Reads a step's operands: values by name, strided views of them, and tensors that are computed on the way.

use indexmap::IndexSet;

use super::code::{Code, InputOps};
use super::names::Named;
use crate::error::{Result, ensure, fault, list};
use crate::format::json::value::{Json, Kind, Object};
use crate::limits;
use crate::program::{Encoding, Expr, IndexRange, Indices, Kernel, Picks, Read, Reg, Source, View};
use crate::tensor::DType;
use crate::verify::Values;

#[derive(Clone, Copy)]
pub(super) struct Operands<'a>(pub &'a Values);

impl Operands<'_> {
    pub fn value(self, json: Json) -> Result<Reg> {
        self.0.find_fixed(&json.text()?)
    }

    /// `{"value", "shape", "strides", "offset"}`, or a name for all of a value in the `usual` shape.
    pub fn view(self, json: Json, usual: Option<&[usize]>) -> Result<(Reg, View)> {
        if json.kind() == Kind::Text {
            let value = self.value(json)?;
            let shape = usual.map(<[usize]>::to_vec).or(self.0.ty(value).sizes()).unwrap_or_default();
            let count = limits::element_count(&shape)?;
            let found = self.0.describe(value);
            ensure!(
                count == self.0.storage(value).len,
                Program,
                "{found}, but must fill the shape {}",
                list(&shape)
            );
            return Ok((value, plain(row_major(shape), None)));
        }
        let fields = json.object_with(&["value", "shape", "strides", "offset"])?;
        let value = fields.required("value", |name| self.value(name))?;
        let view = read_view(&fields, fields.required("shape", read_shape)?)?;
        Ok((value, plain(view, None)))
    }

    /// `{"shape", "code"}`, or a name as for [`Operands::view`].
    pub fn source(self, json: Json, usual: Option<&[usize]>) -> Result<Source> {
        if json.kind() == Kind::Text {
            let (value, view) = self.view(json, usual)?;
            return Ok(Source::viewing(value, self.0.storage(value).dtype, view));
        }
        let fields = json.object_with(&["shape", "code", "kernel"])?;
        let shape = fields.required("shape", read_shape)?;
        let input_ops = InputOps { names: &["read"], read: &|_, fields| self.read(fields, &shape) };
        let code = fields.required("code", |code| Code::read(code, &input_ops))?;
        let mut reads = IndexSet::new();
        let expr = code.build(&[code.last()], |read| reads.insert_full(read.clone()).0)?;
        Ok(Source { shape, reads: reads.into_iter().collect(), expr: with_kernel(expr, &fields)?.into() })
    }

    pub fn indices(self, json: Json) -> Result<Indices> {
        let fields =
            json.object_with(&["value", "shape", "count", "bounds", "wraps", "skips", "encoding"])?;
        let tensor = fields.required("value", |name| self.value(name))?;
        let shape = fields.optional("shape", read_shape)?.or(self.0.ty(tensor).sizes()).unwrap_or_default();
        let bounds = fields.required("bounds", read_shape)?;
        let whole_tuples = self.0.storage(tensor).len / bounds.len().max(1);
        Ok(Indices {
            tensor,
            shape,
            count: fields.optional("count", Json::size)?.unwrap_or(whole_tuples),
            bounds,
            encoding: fields.optional("encoding", Encoding::read)?.unwrap_or(Encoding::Tuples),
            range: IndexRange {
                wraps: fields.or_default("wraps", Json::flag)?,
                skips: fields.or_default("skips", Json::flag)?,
            },
        })
    }

    fn read(self, fields: &Object, shape: &[usize]) -> Result<(Read, DType)> {
        fields.check_keys(&["op", "value", "strides", "offset", "rows", "axis"])?;
        let tensor = fields.required("value", |name| self.value(name))?;
        let axis = fields.or_default("axis", Json::size)?;
        let slots = fields.optional("rows", |name| self.value(name))?;
        ensure!(slots.is_some() || axis == 0, Program, "a read has the `axis` {axis}, but no `rows`");
        let is_axis = slots.is_none() || axis < shape.len();
        ensure!(is_axis, Program, "rows are picked on axis {axis}, but the shape is {}", list(shape));
        let rows = slots.map(|slots| Picks { slots, axis, may_skip: true });
        let view = plain(read_view(fields, shape.to_vec())?, rows);
        let dtype = self.0.storage(tensor).dtype;
        Ok((Read { tensor, dtype, view, rows }, dtype))
    }
}

/// The expression with the `kernel` that its fields name. Without one it has the kernel that lowering would choose.
pub(super) fn with_kernel(expr: Expr, fields: &Object) -> Result<Expr> {
    let read_kernel = |json: Json| {
        let name = json.text()?;
        let found = [expr.kernel, Kernel::Interpreter].into_iter().find(|kernel| kernel.name() == name);
        let allowed = "`interpreter`, or `pair` for one operation on two operands";
        found.ok_or_else(|| fault!(Program, "the kernel is `{name}`, but must be {allowed}"))
    };
    Ok(Expr { kernel: fields.optional("kernel", read_kernel)?.unwrap_or(expr.kernel), ..expr })
}

pub(super) fn read_shape(json: Json) -> Result<Vec<usize>> {
    let shape = json.items(Json::size)?;
    limits::element_count(&shape)?;
    Ok(shape)
}

fn read_view(fields: &Object, shape: Vec<usize>) -> Result<View> {
    let mut view = row_major(shape);
    view.offset = fields.or_default("offset", Json::size)?;
    if let Some(strides) = fields.optional("strides", |strides| strides.items(Json::integer))? {
        let fit = strides.len() == view.shape.len();
        ensure!(
            fit,
            Program,
            "the strides {} are not one for each axis of {}",
            list(&strides),
            list(&view.shape)
        );
        view.strides = strides;
    }
    Ok(view)
}

fn row_major(shape: Vec<usize>) -> View {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
    View { strides: (0..shape.len()).map(stride).collect(), shape, offset: 0 }
}

/// With 0 for each number that no element's place depends on, since no bound holds those in check. Where it
/// `picks` rows, a view may step even if it has one element there.
fn plain(mut view: View, picks: Option<Picks>) -> View {
    let is_empty = view.len() == 0;
    if is_empty {
        view.offset = 0;
    }
    for (axis, stride) in view.strides.iter_mut().enumerate() {
        let stays = view.shape[axis] == 1 && picks.is_none_or(|picks| picks.axis != axis);
        if is_empty || stays {
            *stride = 0;
        }
    }
    view
}
