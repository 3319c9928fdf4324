"""Every op and dtype that strew writes passes ONNX's checker, and gives strew's results in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import assert_match, floats, integers, load, run, run_in_onnx_runtime

import strew
from strew._native import command_line

ROOT = Path(__file__).parents[2]
DEFINITIONS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "ops").glob("*.json"))}
# NumPy has no bf16, so graphs take and give f32, and cast.
DTYPES = {"bool": "?", "f16": "f2", "bf16": "f4", "f32": "f4", "f64": "f8"}
DTYPES |= {f"{sign}{8 * size}": f"{sign}{size}" for sign in "ui" for size in (1, 2, 4, 8)}
TOLERANCES = {"f16": 4e-3, "bf16": 3e-2, "f64": 1e-12}
REDUCTIONS = ["sum", "sub", "mul", "div", "max", "min", "none", "mean", "add_mean"]

# The opset has no running product, and no sort by slot.
UNWRITABLE = {"CumProd", "DistinctSlots", "SortIndices"}
WITHOUT_KERNEL = {(op, "f64") for op in ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Erf", "Gelu"]}
WITHOUT_KERNEL |= {("ReduceProd", "u64"), ("Reduce", "u64")}
# These are derivatives of products already, and the third has a body.
PRODUCT_DERIVATIVES = {"ScatterReduceGrad": 1, "ProductOfOthers": 1, "OtherFactors": 1, "OtherFactorsGrad": 2}
# Their inputs are sizes, ONNX leaves their overflow open, or ONNX Runtime computes them as floats.
SMALL_NUMBERS_ONLY = {"Range", "OneHot", "Pow", "Reduce", "ReduceProd", "ReduceL2", "ReduceLogSumExp", "Cast", "CastLike"}
# ONNX Runtime adds i64 as floats.
SUMS = {"ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare", "SumToShape"}


@pytest.fixture
def write(tmp_path, capfd):
    """Gives the checked model and the command's warnings."""

    def write(graph, *flags):
        graph.save(tmp_path / "graph.json")
        status = command_line(["convert", str(tmp_path / "graph.json"), str(tmp_path / "model.onnx"), *flags])
        printed = capfd.readouterr().err
        if status != 0:
            return None, printed
        model = onnx.load(tmp_path / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        return model, printed

    return write


def graph_of(op, attributes, inputs, constants, order, outputs, dtype=None):
    """One node. With the dtype bf16, its f32 inputs are cast to that and its outputs back."""
    names = {np.dtype(code): name for name, code in DTYPES.items()} | {np.dtype("f4"): "f32"}
    declared = {name: {"dtype": names[value.dtype], "shape": value.shape} for name, value in inputs.items()}
    cast = [name for name in inputs if dtype == "bf16" and declared[name]["dtype"] == "f32"]
    nodes = [{"op": "Cast", "inputs": [name], "outputs": [f"{name}'"], "attributes": {"to": dtype}} for name in cast]
    operands = [f"{name}'" if name in cast else name for name in order]
    nodes.append({"op": op, "inputs": operands, "outputs": outputs, "attributes": attributes})
    if dtype == "bf16":
        nodes += [{"op": "Cast", "inputs": [name], "outputs": [f"{name}'"], "attributes": {"to": "f32"}} for name in outputs]
        outputs = [f"{name}'" for name in outputs]
    return strew.Graph.from_dict({"inputs": declared, "constants": constants, "nodes": nodes, "outputs": outputs})


def extreme(dtype, shape):
    """Integers from all over their range, and none of them 0."""
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng(len(shape)).integers(limits.min, limits.max, shape, dtype) | 1)


def example(op, dtype, extremes=False):
    """The graph and inputs of an op's example with its data in another dtype, or None if the op has none such."""
    definition = DEFINITIONS[op]
    ports = definition["inputs"]
    inputs, constants = {}, {}
    for position, (name, tensor) in enumerate(definition["example"]["inputs"].items()):
        value = np.array(tensor["data"], object).astype(np.float64).reshape(tensor.get("shape", np.shape(tensor["data"])))
        port_dtypes = ports[min(position, len(ports) - 1)].get("dtypes")
        if port_dtypes == "integer" or (op, position) in [("ReduceByIndex", 0), ("IndexedScatter", 2)]:
            constants[name] = value.astype(np.int32)
        elif port_dtypes == "bool":
            inputs[name] = value.astype(bool)
        elif extremes:
            inputs[name] = extreme(DTYPES[dtype], value.shape)
        else:
            with np.errstate(invalid="ignore"):
                inputs[name] = np.asarray(np.abs(value) if dtype[0] == "u" else value).astype(DTYPES[dtype])
    attributes = definition["example"].get("attributes", {})
    order, outputs = (list(definition["example"][side]) for side in ("inputs", "outputs"))
    try:
        graph = graph_of(op, attributes, inputs, constants, order, outputs, dtype)
        run(graph, inputs)
    except strew.Error:
        return None
    return graph, inputs


def with_seeds(gradient, graph, inputs):
    """The inputs of `graph`, and those that its gradient graph adds."""
    outputs = [output for output in run(graph, inputs) if output.dtype.kind == "f"]
    seeds = [name for name in gradient.inputs if name not in graph.inputs]
    return inputs | {name: floats(*y.shape).astype(y.dtype) for name, y in zip(seeds, outputs, strict=True)}


def assert_runs_alike(write, graph, inputs, dtype="f32", flags=()):
    model, printed = write(graph, *flags)
    assert model, printed
    expected = run(graph, inputs)
    tolerance = TOLERANCES.get(dtype, 2e-5)
    assert_match(run(load(model), inputs), expected, tolerance)
    if "ONNX Runtime has no" not in printed:
        assert_match(run_in_onnx_runtime(model, inputs), expected, tolerance)
    return model, printed


def assert_runs_with_gradients(write, graph, inputs, dtype="f32", orders=2):
    assert_runs_alike(write, graph, inputs, dtype)
    for _ in range(orders):
        gradient = graph.grad()
        graph, inputs = gradient, with_seeds(gradient, graph, inputs)
        assert_runs_alike(write, graph, inputs, dtype)


@pytest.mark.parametrize("op", DEFINITIONS)
def test_an_op_in_every_dtype(write, op):
    examples = [(dtype, example(op, dtype)) for dtype in DTYPES]
    if op not in SMALL_NUMBERS_ONLY:
        wide = [dtype for dtype in DTYPES if dtype[0] in "ui" and not (dtype == "i64" and op in SUMS)]
        examples += [(dtype, example(op, dtype, extremes=True)) for dtype in wide]
    examples = [(dtype, found) for dtype, found in examples if found]
    assert examples
    for dtype, (graph, inputs) in examples:
        print(dtype, inputs)
        if op in UNWRITABLE:
            assert "error[unsupported]" in write(graph)[1]
            continue
        _, printed = assert_runs_alike(write, graph, inputs, dtype)
        assert bool(printed) == ((op, dtype) in WITHOUT_KERNEL), printed


@pytest.mark.parametrize("op", sorted(set(DEFINITIONS) - UNWRITABLE - {"ScatterReduce"}))
def test_an_op_for_popart_has_opset_11_or_a_warning(write, op):
    for dtype in ["f32", "i8", "i64"]:
        if found := example(op, dtype):
            model, printed = assert_runs_alike(write, *found, dtype, flags=["--graphcore"])
            assert model.opset_import[0].version == (18 if "PopART reads 6 to 11" in printed else 11)


@pytest.mark.parametrize("op", sorted(set(DEFINITIONS) - UNWRITABLE))
def test_the_first_two_gradients_of_an_op(write, op):
    graph, inputs = example(op, "f32") or example(op, "bool")
    if not any(value.dtype.kind == "f" for value in inputs.values()):
        return
    assert_runs_with_gradients(write, graph, inputs, orders=2 - PRODUCT_DERIVATIVES.get(op, 0))


def scatter(reduction, dtype, with_initial=True, **attributes):
    make = extreme if dtype[0] in "ui" else lambda code, shape: (floats(*shape) + 0.5).clip(0, 2).astype(code)
    inputs = {"data": make(DTYPES[dtype], (6, 2)), "indices": integers([2, 0, 2, 2, 0, 3])}
    if with_initial:
        inputs["initial"] = make(DTYPES[dtype], (4, 2))[::-1].copy()
    attributes = {"axis": 0, "reduction": reduction} | ({} if with_initial else {"axis_size": 4}) | attributes
    return graph_of("ScatterReduce", attributes, inputs, {}, list(inputs), ["y"], dtype), inputs


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_scatter_overwrites_no_slot_twice(write, reduction, dtype):
    is_float = dtype in ("f16", "bf16", "f32", "f64")
    if (reduction == "div" and not is_float) or (dtype == "bool" and reduction in ("sub", "mean", "add_mean")):
        return
    for options in [{}, {"with_initial": False}, {"include_initial": False, "out_of_range": "skip"}]:
        graph, inputs = scatter(reduction, dtype, **options)
        model, printed = assert_runs_alike(write, graph, inputs, dtype)
        assert not printed
        run(load(model), inputs, unique_indices=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_first_two_gradients_of_a_scatter(write, reduction):
    graph, inputs = scatter(reduction, "f64")
    inputs["data"] = inputs["data"] + (reduction == "div")
    assert_runs_with_gradients(write, graph, inputs, "f64")


@pytest.mark.parametrize("reduction", ["sum", "mul", "max", "mean", "none"])
def test_segments_and_their_first_two_gradients(write, reduction):
    inputs = {"data": floats(2, 7).round(), "offsets": integers([1, 3, 3, 6])}
    assert_runs_with_gradients(
        write, graph_of("SegmentReduce", {"axis": 1, "reduction": reduction}, inputs, {}, inputs, ["y"]), inputs
    )


@pytest.mark.parametrize("by", ["none", "max", "min"])
def test_a_scatter_with_a_reset(write, by):
    inputs = {"updates": floats(4), "indices": integers([2, 0, 2, 3]), "table": floats(5)}
    attributes = {"initial": "tensor", "reset": 0.25, "reset_by": by}
    assert_runs_alike(write, graph_of("IndexedScatter", attributes, inputs, {}, inputs, ["y"]), inputs)


@pytest.mark.parametrize(("addressing", "axis", "indices"), [("take", 1, [[2, 0]]), ("tuples", 1, [[[2]], [[0]]])])
def test_a_gather_that_is_not_told_its_shape(write, addressing, axis, indices):
    inputs = {"table": floats(2, 3, 4), "indices": integers(indices)}
    assert_runs_alike(
        write, graph_of("IndexedGather", {"addressing": addressing, "axis": axis}, inputs, {}, inputs, ["y"]), inputs
    )


def test_sizes_are_computed_from_the_shapes_of_the_inputs(write):
    sizes = {"sizes": ["n", "(n - 2*m) // 3 + 5", "max(n, m) * min(n, m)"]}
    nodes = [{"op": "Sizes", "outputs": ["y"], "attributes": sizes}]
    nodes += [{"op": "Sizes", "outputs": ["z"], "attributes": {"sizes": ["m"], "scalar": True}}]
    graph = strew.Graph.from_dict(
        {"inputs": {"x": {"dtype": "f32", "shape": ["2*n + 1", "m"]}}, "nodes": nodes, "outputs": ["y", "z"]}
    )
    assert_runs_alike(write, graph, {"x": floats(7, 5)})


@pytest.mark.parametrize("folder", sorted((ROOT / "tests" / "models").glob("*/")), ids=lambda folder: folder.name)
def test_an_exported_model_and_its_first_two_gradients(write, folder):
    graph = strew.Graph.load(folder / "model.onnx")
    tensors = [onnx.load_tensor(path) for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
    inputs = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    has_floats = any(value.dtype.kind == "f" for value in inputs.values())
    assert_runs_with_gradients(write, graph, inputs, orders=2 if has_floats else 0)


def attributes_of(model):
    (node,) = [node for node in model.graph.node if node.domain == "ai.graphcore"]
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def test_popart_gets_its_op_with_every_attribute_that_it_needs(write):
    graph, inputs = scatter("add", "f32", include_initial=True, ties="all", available_memory_proportion=0.25)
    model, printed = write(graph, "--graphcore")
    assert (model.opset_import[0].version, printed) == (11, "")
    assert attributes_of(model) == {"axis": 0, "axis_size": 4, "reduction": b"sum", "__available_memory": 0.25}
    load(model).check_strict()
    assert_match(run(load(model), inputs), run(graph, inputs))


@pytest.mark.parametrize(
    ("reduction", "dtype", "options"),
    [
        ("max", "f32", {"include_initial": False}),
        ("sum", "f32", {"out_of_range": "skip"}),
        ("max", "f32", {"with_initial": False, "init": "identity"}),
        ("mean", "f32", {}),
        ("max", "i64", {}),
    ],
)
def test_popart_gets_no_op_that_it_would_refuse_or_misread(write, reduction, dtype, options):
    model, printed = assert_runs_alike(write, *scatter(reduction, dtype, **options), flags=["--graphcore"])
    assert "PopART does not support" in printed
    assert {node.domain for node in model.graph.node} == {""}
