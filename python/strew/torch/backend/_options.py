"""The `options` of `torch.compile` that are meant for strew."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, get_args

from strew._errors import error

Regions = Literal["auto", "always", "never"]


@dataclass(frozen=True)
class Options:
    regions: Regions = "auto"
    leave: frozenset[str] = frozenset()
    """The places of regions that stay with PyTorch."""

    @staticmethod
    def read(given: Mapping[str, object] | None) -> "Options":
        """Other keys are Inductor's, so that a model can change its back end and keep them."""
        for key in given or {}:
            if (meant := get_close_matches(key, ["regions", "leave"], cutoff=0.8)) and key not in meant:
                raise error("input", f"there is no option `{key}`. Did you mean `{meant[0]}`?")
        regions = (given or {}).get("regions", "auto")
        leave = (given or {}).get("leave", [])
        if regions not in get_args(Regions):
            raise error("input", f"the option `regions` is {regions!r}, but must be 'auto', 'always' or 'never'")
        if not isinstance(leave, list | tuple | set | frozenset) or not all(isinstance(place, str) for place in leave):
            raise error("input", f"the option `leave` is {leave!r}, but must be a list of places such as 'model.py:12'")
        return Options(regions, frozenset(leave))  # type: ignore[arg-type]
