"""How the benchmarks call strew's command line."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Strew:
    binary: str

    def report(self, *arguments: object) -> Any:
        return json.loads(self.call(*arguments, "--json"))

    def result(self, *arguments: object, folder: Path) -> NDArray[Any]:
        self.call("run", *arguments, "-o", folder / "y.npy")
        return np.load(folder / "y.npy")

    def call(self, *arguments: object) -> str:
        command = [self.binary, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
