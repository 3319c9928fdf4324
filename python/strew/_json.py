"""The JSON text of a graph or a program that is given as a dict."""

import json
from collections.abc import Mapping

import numpy as np

# Under these keys the format has bare numbers, whose dtype is stated beside them.
_BARE_KEYS = ("data", "default")


def dumps(value: object) -> str:
    return json.dumps(_plain(value, bare=False))


def _plain(value: object, bare: bool) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(item, key in _BARE_KEYS and "dtype" in value) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, bare) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        if bare:
            return value.tolist()
        return {"dtype": value.dtype.name, "shape": value.shape, "data": value.ravel().tolist()}
    if isinstance(value, np.dtype):
        return value.name
    return value
