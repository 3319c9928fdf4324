"""Computes a symbolic size in the new graph, without the tensor that has it, which may never be made."""

import torch
from sympy import Expr
from torch import SymFloat, SymInt, Tensor
from torch.fx import Graph, Node, Proxy
from torch.fx.node import Argument
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis


class Sizes:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._numbers: dict[object, Node] = {}
        self._axes: dict[object, tuple[Node, int]] = {}

    def note(self, node: Node, example: object) -> None:
        """Learns which expressions a node of the new graph can tell."""
        if isinstance(example, SymInt | SymFloat):
            self._numbers.setdefault(example.node.expr, node)
        elif isinstance(example, Tensor) and not example.is_nested:
            for axis, size in enumerate(example.shape):
                if isinstance(size, SymInt):
                    self._axes.setdefault(size.node.expr, (node, axis))

    def compute(self, example: torch.Size | SymInt | SymFloat | int) -> Argument:
        """A number, or a node that gives the number or the shape."""
        if isinstance(example, torch.Size):
            return self._graph.call_function(torch.Size, ([self.compute(size) for size in example],))
        return self._evaluate(example.node.expr) if isinstance(example, SymInt | SymFloat) else example

    def _evaluate(self, expression: Expr) -> Argument:
        if expression.is_number:
            return int(expression) if expression.is_integer else float(expression)
        if expression in self._numbers:
            return self._numbers[expression]
        if expression in self._axes or expression.is_symbol:
            return self._graph.call_method("size", self._axes[expression])
        tracer = GraphAppendingTracer(self._graph)
        symbols = {symbol: Proxy(self._evaluate(symbol), tracer) for symbol in expression.free_symbols}
        return sympy_interp(PythonReferenceAnalysis, symbols, expression).node
