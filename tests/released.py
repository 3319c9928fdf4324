"""Checks that the command still reads, takes and prints what a release did.

Usage: released.py STREW FOLDER, where FOLDER has what that release offered and stored.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def key_paths(value: object, path: str = "$") -> set[str]:
    """The way to every key, with all the items of a list taken as one."""
    paths = {path}
    if isinstance(value, dict):
        for key, field in value.items():
            paths |= key_paths(field, f"{path}.{key}")
    if isinstance(value, list):
        for item in value:
            paths |= key_paths(item, f"{path}[]")
    return paths


def missing_flags(strew: str, folder: Path) -> list[str]:
    faults = []
    for command, flags in json.loads((folder / "flags.json").read_text()).items():
        offered = re.findall(r"(?<![\w-])--?[\w-]+", output_of(strew, command, "--help"))
        faults += [f"`{command}` no longer takes {flag}" for flag in flags if flag not in offered]
    return faults


def changed_results(strew: str, folder: Path, graph: Path, inputs: Path) -> list[str]:
    """The stored model and tensors hold the same as `graph` and `inputs`, whose results the cases have checked."""
    expected = output_of(strew, "run", graph, "-i", inputs)
    faults = []
    for stored in ["inputs.npz", "inputs.safetensors"]:
        found = output_of(strew, "run", folder / "graph.onnx", "-i", folder / stored)
        if found != expected:
            faults.append(f"graph.onnx and {stored} give {found}, expected {expected}")
    return faults


def missing_keys(strew: str, folder: Path, graph: Path, inputs: Path) -> list[str]:
    faults = []
    for command, printed in json.loads((folder / "printed.json").read_text()).items():
        data: list[str | Path] = [] if command == "check" else ["-i", inputs]
        found = json.loads(output_of(strew, command, graph, *data, "--json"))
        faults += [f"`{command} --json` no longer prints {path}" for path in sorted(key_paths(printed) - key_paths(found))]
    return faults


def main(strew: str, folder: Path) -> None:
    subprocess.run([strew, "test", folder / "cases.json"], check=True)
    first_case = json.loads((folder / "cases.json").read_text())[0]
    with tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, "graph.json")
        graph.write_text(json.dumps(first_case["graph"]))
        inputs = Path(scratch, "inputs.json")
        inputs.write_text(json.dumps(first_case["inputs"]))
        faults = missing_flags(strew, folder)
        faults += changed_results(strew, folder, graph, inputs)
        faults += missing_keys(strew, folder, graph, inputs)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
