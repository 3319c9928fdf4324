"""Scatter, gather and reduce: fast on a CPU, the same bits on any number of threads, and with true gradients."""

from strew._errors import Error
from strew._native import VERSION, Graph, Plan, Program, Type, infer

__version__ = VERSION
__all__ = ["Error", "Graph", "Plan", "Program", "Type", "infer"]
