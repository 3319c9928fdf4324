"""Whether a region pays at the sizes of a call.

Both sides are estimated in nanoseconds on one core, from sizes and strides alone. So the choice, and with it the
result, is the same on every machine and on any number of threads.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch.fx.experimental.symbolic_shapes import statically_known_true

from strew._native import Routine
from strew.torch.backend._builder import Builder, Shape, TensorSource, Type
from strew.torch.backend._steps import Step, example, storage, tensors_in
from strew.torch.backend._table import Kind


@dataclass(frozen=True)
class Term:
    """So many nanoseconds for each element of a shape."""

    each: float
    shape: Shape = ()


@dataclass(frozen=True)
class _Rate:
    """What an ATen op takes for each element that it works on, and for each row of those."""

    forward: float
    backward: float
    row: float = 0.0


_STREAMING = _Rate(0.8, 1.2)
_ELEMENTARY = _Rate(0.7, 1.1)
_RATES = {
    "add": _Rate(0.8, 0.3),
    "sub": _Rate(0.8, 0.7),
    "mul": _Rate(0.8, 1.6),
    "div": _Rate(0.8, 2.5),
    "cat": _Rate(0.9, 0.3),
    "stack": _Rate(0.9, 0.3),
    "sum": _Rate(0.4, 0.1, row=8),
    "mean": _Rate(0.4, 0.6, row=8),
    "amax": _Rate(0.6, 3.0, row=10),
    "amin": _Rate(0.6, 3.0, row=10),
    "max": _Rate(2.0, 1.0, row=20),
    "min": _Rate(2.0, 1.0, row=20),
    "native_layer_norm": _Rate(1.0, 1.6, row=40),
    "index_select": _Rate(0.6, 1.0, row=30),
    "embedding": _Rate(0.6, 1.0, row=30),
    "index": _Rate(1.0, 3.0, row=5),
    "gather": _Rate(1.0, 1.5, row=10),
    "index_add": _Rate(0.8, 0.6, row=30),
    "scatter_add": _Rate(0.7, 1.0, row=15),
    "index_put": _Rate(3.0, 1.0, row=5),
    "scatter_reduce": _Rate(1.5, 6.0, row=15),
    "index_reduce": _Rate(1.5, 6.0, row=60),
    "_embedding_bag": _Rate(0.15, 1.5, row=8),
    "_embedding_bag_forward_only": _Rate(0.15, 0.0, row=8),
    "run": _Rate(0.5, 0.6, row=8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "sin", "cos", "erf", "tanh", "sigmoid", "silu", "gelu"], _ELEMENTARY),
    **dict.fromkeys(["elu", "_softmax", "_log_softmax"], _Rate(1.2, 1.8)),
    **dict.fromkeys(["softplus", "pow"], _Rate(2.5, 2.5)),
}
_REDUCING = ("sum", "mean", "amax", "amin", "max", "min", "linalg_vector_norm")
_MULTIPLY_ADD = 0.025
_COPY = 0.6
# Up to so many elements, one op's result is still in cache for the next. Then eager mode takes only this share of the time.
_MOST_CACHED = 2**19
_CACHED_SHARE = 0.5
# To start an op from Python, and a node of autograd.
_ATEN_CALL = _Rate(2_500, 6_000)
# A region also prepares its indices and wakes its threads, while the other cores wait.
_REGION_CALL = _Rate(80_000, 160_000)
# The estimates are rough, and a region that is declined loses nothing.
_MARGIN = 1.2


def of_steps(b: Builder, steps: Sequence[Step]) -> list[Term]:
    """What eager mode spends on a region's nodes."""
    terms = []
    # The items of a call share it.
    calls = {id(call): (owner, call) for owner in steps for call in owner.calls}
    for step, call in calls.values():
        tensors = [] if call.kind == Kind.FILL else tensors_in([call.arguments, call.keywords])
        operands = [b.type_of(tensor) for tensor in tensors]
        results = step.result_types(b, call)
        terms += _of_call(call.name, call.kind, operands, results)
        if call.gathers and results[0].requires_grad and not call.argument("sparse"):
            # Its gradient fills a whole table.
            terms.append(Term(_COPY, operands[0].shape))
    return terms


def of_inputs(b: Builder, volatile: Collection[int], tables: Collection[int]) -> list[Term]:
    """What a region spends on copies of its inputs. `tables` are storages, and `volatile` positions.

    It copies one whose rows are not contiguous, and one that may change before the backward pass. Of a table it keeps
    the gathered rows instead, if those are fewer.
    """
    tensors = {
        at: example(source.node)
        for at, source in enumerate(b.sources)
        if isinstance(source, TensorSource) and not source.repeated_axes
    }
    has_gradient = any(tensor.requires_grad for tensor in tensors.values())
    terms = []
    for position, tensor in tensors.items():
        is_strided = tensor.dim() > 1 and not statically_known_true(tensor.stride(-1) <= 1)
        if is_strided or (has_gradient and position in volatile and storage(tensor) not in tables):
            terms.append(Term(_COPY, b.type_of(tensor).shape))
    return terms


def _of_call(name: str, kind: Kind, operands: Sequence[Type], results: Sequence[Type]) -> list[Term]:
    has_gradient = results[0].requires_grad
    terms = [Term(_total(_ATEN_CALL, has_gradient))]
    if kind in Kind.VIEW | Kind.PART:
        # The gradient of a slice fills a tensor as large as the whole.
        cuts = name in ("slice", "select", "split", "split_with_sizes", "unbind")
        return [*terms, Term(_COPY, operands[0].shape)] if cuts and has_gradient else terms
    if kind == Kind.FILL:
        return [*terms, Term(_COPY / 2, results[0].shape)]
    if kind == Kind.PRODUCT:
        rows, weights = operands[-2:]
        passes = 3 if has_gradient else 1
        products = Term(passes * _MULTIPLY_ADD, (*rows.shape, weights.shape[1]))
        return [*terms, products, Term(passes * _COPY / 2, rows.shape), Term(passes * _COPY / 2, results[0].shape)]

    if name.startswith("_embedding_bag"):
        shape = (*operands[1].shape, *operands[0].shape[1:])
    elif kind == Kind.GATHER:
        shape = results[0].shape
    elif name == "run":
        # Each of strew's functions takes its data first, and then an index for each row that it works on.
        indices = next(operand for operand in operands[1:] if not operand.dtype.is_floating_point)
        shape = (*indices.shape[:1], *operands[0].shape[1:])
    elif kind == Kind.SCATTER:
        shape = operands[-1].shape
    else:
        shape = operands[0].shape if name in _REDUCING else results[0].shape
    rate = _RATES.get(name.rstrip("_"), _STREAMING)
    width = max(1.0, results[0].dtype.itemsize / 4) if results[0].dtype.is_floating_point else 1.0
    terms += [Term(width * _total(rate, has_gradient), shape), Term(rate.row * (1 + has_gradient), shape[:1])]
    return terms


class Choice:
    """`eager` is what the region replaces, and `extra` what it costs besides its routine."""

    def __init__(self, routine: Routine, eager: Sequence[Term], extra: Sequence[Term]) -> None:
        self._routine = routine
        self._names = routine.sizes
        self._eager = _merged(eager)
        self._extra = _merged(extra)
        self._pays = lru_cache(maxsize=256)(self._compare)

    def pays(self, sizes: Sequence[int], wanted: Sequence[bool]) -> bool:
        """`wanted` are the inputs whose gradients are."""
        return self._pays(tuple(sizes), tuple(wanted))

    def _compare(self, sizes: Sequence[int], wanted: Sequence[bool]) -> bool:
        own, eager = self.estimates(sizes, wanted)
        return _MARGIN * own < eager

    def estimates(self, sizes: Sequence[int], wanted: Sequence[bool]) -> tuple[float, float]:
        """For the region, and for eager mode."""
        named = dict(zip(self._names, sizes, strict=True))
        own = _total(_REGION_CALL, any(wanted)) + _sum(self._extra, named) + self._routine.estimate(sizes, wanted)
        return own, _sum(self._eager, named, _CACHED_SHARE)


def _merged(terms: Sequence[Term]) -> list[Term]:
    """One for each shape, since each batch of new sizes needs a new estimate."""
    totals: dict[Shape, float] = defaultdict(float)
    for term in terms:
        totals[term.shape] += term.each
    return [Term(each, shape) for shape, each in totals.items()]


def _total(rate: _Rate, has_gradient: bool) -> float:
    return rate.forward + rate.backward * has_gradient


def _sum(terms: Sequence[Term], sizes: Mapping[str, int], cached_share: float = 1.0) -> float:
    total = 0.0
    for term in terms:
        count = _count(term.shape, sizes)
        is_cached = len(term.shape) > 1 and count <= _MOST_CACHED
        total += term.each * count * (cached_share if is_cached else 1.0)
    return total


def _count(shape: Shape, sizes: Mapping[str, int]) -> int:
    return math.prod(size if isinstance(size, int) else sizes[size] for size in shape)
