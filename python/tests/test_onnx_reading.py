"""Reading ONNX, against ONNX Runtime, ONNX's reference and PyTorch."""

import io
import itertools
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_match, floats, integers, load, parse, run, run_in_onnx_runtime

import strew


def assert_read_alike(model, **inputs):
    """Also after a round trip through JSON, and without the rewrites."""
    graph = load(model)
    expected = run_in_onnx_runtime(model, inputs)
    assert_match(run(graph, inputs), expected)
    assert_match(run(strew.Graph.from_json(graph.to_json()), inputs, optimize=False), expected)
    return graph


def refusal(action):
    with pytest.raises(strew.Error) as caught:
        action()
    return f"{caught.value.code}: {caught.value}"


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = 0>(x)"),
        (10, "y = Pad<pads = [0, 1, -1, 1, 0, 2], value = 7.0>(x)"),
        (10, 'y = Pad<pads = [0, 1, 0, 0, 2, 1], mode = "reflect">(x)'),
        (10, "y = Clip<min = -0.5>(x)"),
        (11, "y = ReduceL2<axes = [0, 2], keepdims = 0>(x)"),
        (13, "y = ReduceLogSumExp<axes = [-1]>(x)"),
        (13, "y = ReduceProd(x)"),
        (7, "y = Dropout<ratio = 0.3>(x)"),
        (18, "none = Constant<value = int64[0] {}>() y = ReduceProd(x, none)"),
        (18, "none = Constant<value = int64[0] {}>() y = ReduceProd<noop_with_empty_axes = 1>(x, none)"),
        (18, "y = ReduceL1<noop_with_empty_axes = 1>(x)"),
        (18, "infinite = Constant<value = float {inf}>() huge = Mul(x, infinite) y = Clip(huge)"),
        (9, "c = Constant<value = float[3] {1, 2, 3}>() y = BatchNormalization(x, c, c, c, c)"),
        (18, "s = SplitToSequence<axis = 1, keepdims = 0>(x) i = Constant<value_int = -1>() y = SequenceAt(s, i)"),
        (
            18,
            "n = Constant<value_int = 3>() s = SplitToSequence<axis = 2>(x, n) i = Div(n, n) y = SequenceAt(s, i)",
        ),
        (18, "s = SequenceConstruct(x) e = Exp(x) t = SequenceInsert(s, e) y = ConcatFromSequence<axis = -1, new_axis = 1>(t)"),
    ],
)
def test_an_op_in_its_form_of_an_opset(opset, nodes):
    graph = assert_read_alike(parse(f"g (float[n, 3, 4] x) => (y) {{ {nodes} }}", opset), x=floats(2, 3, 4))
    assert graph.parameters == []


def test_batch_normalization_in_training():
    inputs = "float[n, 3, 4] x, float[3] scale, float[3] bias, float[3] mean, float[3] variance"
    model = parse(
        f"g ({inputs}) => (y, m, v) {{ y, m, v = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance) }}"
    )
    values = {"x": floats(2, 3, 4)} | dict(zip(["scale", "bias", "mean", "variance"], floats(4, 3), strict=True))
    assert_match(run(load(model), values), ReferenceEvaluator(model).run(None, values))


def test_broadcasting_before_opset_7():
    model = parse("g (float[2, 3, 4] x, float[3] b) => (y) { t = Add<broadcast = 1, axis = 1>(x, b) y = PRelu(t, b) }", 6)
    x, b = floats(2, 3, 4), floats(3)
    total = x + b[:, None]
    assert_match(run(load(model), {"x": x, "b": b}), [np.where(total < 0, total * b[:, None], total)])


def test_a_negative_class_counts_from_the_end_from_opset_11_on():
    text = "g (int64[2] i) => (y) <int64 n = {2}, int64[2] v = {0, 1}> { y = OneHot(i, n, v) }"
    assert run(load(parse(text, 10)), {"i": integers([0, -1])})[0].tolist() == [[1, 0], [0, 0]]
    assert run(load(parse(text, 11)), {"i": integers([0, -1])})[0].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("shape", "transposed"), [((3,), 0), ((3,), 1), ((2, 5, 3), 0), ((2, 3, 5), 1)])
def test_gemm_on_the_ranks_of_opset_29(shape, transposed):
    text = (
        f"g (float{list(shape)} a, float[3, 4] b, float[4] c) => (y) {{ y = Gemm<transA = {transposed}, beta = 2.0>(a, b, c) }}"
    )
    inputs = {"a": floats(*shape), "b": floats(3, 4), "c": floats(4)}
    assert_match(run(load(parse(text, 29)), inputs), ReferenceEvaluator(parse(text, 29)).run(None, inputs))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_is_numpys(mode):
    graph = load(parse(f'g (float[m, n] x, int64[4] pads) => (y) {{ y = Pad<mode = "{mode}">(x, pads) }}', 19))
    for rows, before, after in itertools.product([1, 3], [0, 1, 7], [0, 2]):
        x = floats(rows, 2)
        expected = np.pad(x, [(before, after), (after, 1)], mode)
        assert_match(run(graph, {"x": x, "pads": integers([before, after, after, 1])}), [expected])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bA,aB", [(2, 3), (4, 5)]),
        ("iji->j", [(3, 2, 3)]),
        ("iii", [(3, 3, 3)]),
        ("...ij, ...jk -> ...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,i...", [(3, 2), (3, 4, 1)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("bhqd,bhkd,k->qbh", [(2, 3, 4, 5), (2, 3, 2, 5), (2,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_is_numpys(equation, shapes):
    inputs = {f"x{position}": floats(*shape) for position, shape in enumerate(shapes)}
    declared = [f"float{list(x.shape) if x.shape else ''} {name}" for name, x in inputs.items()]
    model = parse(f'g ({", ".join(declared)}) => (y) {{ y = Einsum<equation = "{equation}">({", ".join(inputs)}) }}')
    assert_match(run(load(model), inputs), [np.einsum(equation, *inputs.values())])


@pytest.mark.parametrize(
    ("equation", "fault"),
    [
        ("ij,jk", "shape"),
        ("ii,jk", "shape"),
        ("i,jk", "shape"),
        ("ij", "arity"),
        ("ij,ij->k", "attribute"),
        ("i1,ij", "attribute"),
    ],
)
def test_a_faulty_einsum_is_refused(equation, fault):
    model = parse(f'g (float[2, 3] x) => (y) {{ y = Einsum<equation = "{equation}">(x, x) }}')
    assert refusal(lambda: load(model)).startswith(fault)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_is_numpys(axis, is_sorted):
    attributes = f"sorted = {is_sorted}" + ("" if axis is None else f", axis = {axis}")
    graph = load(parse(f"g (int64[a, b, c] x) => (y, i, j, n) {{ y, i, j, n = Unique<{attributes}>(x) }}"))
    for shape in [(9, 1, 3), (2, 20, 1), (1, 2, 30), (3, 3, 3), (0, 0, 0)]:
        x = np.random.default_rng(0).integers(-1, 1, shape)
        _, first, inverse, counts = np.unique(x, True, True, True, axis=axis)
        order = np.arange(len(first)) if is_sorted else np.argsort(first)
        expected = [x.take(first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]]
        assert_match(run(graph, {"x": x}), expected)


FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_local_functions_nest_and_take_attributes():
    model = parse(f"""
        g (float[n] x) => (y) {{ a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }}
        {FUNCTION} Leak <slope: float = 0.25> (x, limit) => (y) {{
            a = LeakyRelu<alpha: float = @slope>(x) y = Clip(a, limit)
        }}
        {FUNCTION} Twice <slope> (x) => (y) {{
            a = local.Leak<slope: float = @slope>(x) y = local.Leak<slope: float = @slope>(a)
        }}""")
    assert run(load(model), {"x": np.float32([-16, 3])})[0].tolist() == [-1, 3]


def test_functions_that_would_grow_without_bound_are_refused():
    call = "g (float[1] x) => (y) { y = local.F0(x) }"
    doubling = "".join(f"{FUNCTION} F{k} (x) => (y) {{ a = local.F{k + 1}(x) y = local.F{k + 1}(a) }}" for k in range(40))
    for functions in [f"{FUNCTION} F0 (x) => (y) {{ y = local.F0(x) }}", doubling]:
        assert refusal(lambda functions=functions: load(parse(call + functions))).startswith("limit")


def test_one_refusal_lists_the_missing_ops_of_functions_branches_and_loops():
    model = parse(f"""
        g (float[1] x, bool c, int64 n) => (y, z, s) {{
            a = local.F(x)
            y = If(c) <then_branch = t () => (r) {{ r = Det(a) }}, else_branch = e () => (r) {{ r = Hardmax(x) }}>
            z = Loop(n, c) <body = b (int64 i, bool go) => (go, r) {{ r = LRN(x) }}>
            s = Loop(n, c, x) <body = b (int64 i, bool go, float[1] h) => (go, r) {{ r = Tanh(h) }}>
        }}
        {FUNCTION} F (x) => (y) {{ y = Conv(x, x) }}""")
    message = refusal(lambda: load(model))
    assert all(word in message for word in ["Conv", "Det", "Hardmax", "LRN", "carries a value from one iteration to the next"])


def test_an_unused_initializer_may_hold_strings():
    text = 'g (float[2] x) => (y) <string[1] label = {"a"}> { y = Identity(NAME) }'
    assert_read_alike(parse(text.replace("NAME", "x")), x=floats(2))
    assert refusal(lambda: load(parse(text.replace("NAME", "label")))).startswith("unsupported")


def test_the_hints_of_popart_are_read():
    hints = '__outline_attribute = ["a", "b"], __ipu_number = 1, __available_memory = 0.0'
    model = parse(f"g (float[3] x, int32[3] i) => (y) {{ y = ai.graphcore.ScatterReduce<axis_size = 2, {hints}>(x, i) }}", 11)
    assert run(load(model), {"x": np.float32([1, 2, 4]), "i": np.int32([1, 0, 1])})[0].tolist() == [2, 5]


def test_graphs_that_nest_too_deeply_get_a_short_message():
    nested = b""
    for _ in range(40):
        for tag in b"\x32\x2a\x0a":  # A graph in an attribute, that in a node, and that in a graph.
            length = bytes([len(nested) & 127 | 128, len(nested) >> 7])
            nested = bytes([tag]) + length + nested
    message = refusal(lambda: strew.Graph.from_onnx(b"\x3a" + bytes([len(nested) & 127 | 128, len(nested) >> 7]) + nested))
    assert message.startswith("parse") and "recursion" in message and len(message) < 150


def branching(then, otherwise, condition="size = Shape<start = 1>(x) c = Equal(size, one)", output="y"):
    return parse(f"""g (float[m, n] x) => ({output}) <int64[1] one = {{1}}, int64 three = {{3}}, float zero = {{0}}> {{
        {condition}
        y = If(c) <then_branch = t () => (r) {{ r = {then} }}, else_branch = e () => (r) {{ r = {otherwise} }}>
    }}""")


def test_an_if_on_a_size_runs_only_the_branch_that_is_taken():
    for model in [branching("Squeeze(x, one)", "Identity(x)"), branching("Squeeze(x, one)", "Gather<axis = 1>(x, three)")]:
        for columns in [1, 4]:
            assert_read_alike(model, x=floats(2, columns))


@pytest.mark.parametrize(("declared", "fitting", "other"), [("float[m] y", (2, 1), (2, 3)), ("float[m, n] y", (2, 3), (2, 1))])
def test_a_gradient_follows_the_branch_that_has_the_declared_rank(declared, fitting, other):
    gradient = load(branching("Squeeze(x, one)", "Identity(x)", output=declared)).grad()
    seed = floats(*fitting).squeeze()
    assert_match(run(gradient, {"x": floats(*fitting), "y.grad": seed})[1:], [seed.reshape(fitting)])
    assert refusal(lambda: run(gradient, {"x": floats(*other), "y.grad": floats(*other[: seed.ndim])})).startswith("shape")


def test_an_if_on_data_has_the_gradient_of_the_branch_that_is_taken():
    model = branching("Sqrt(x)", "Concat<axis = 0>(x, x)", "least = ReduceMin<keepdims = 0>(x) c = Greater(least, zero)")
    for x, slope in [(np.float32([[4, 4]]), 0.25), (np.float32([[-4, 4]]), 2)]:
        graph = assert_read_alike(model, x=x)
        seed = np.ones_like(run(graph, {"x": x})[0])
        assert run(graph.grad(), {"x": x, "y.grad": seed})[1].tolist() == [[slope, slope]]


def test_dropout_in_training_is_refused():
    text = 'g (float[2] x, bool given) => (y) <bool always = {1}> { y = Dropout(x, "", MODE) }'
    assert "outside training" in refusal(lambda: load(parse(text.replace("MODE", "always"))))
    graph = load(parse(text.replace("MODE", "given")))
    assert_match(run(graph, {"x": floats(2), "given": np.array(False)}), [floats(2)])
    assert "outside training" in refusal(lambda: run(graph, {"x": floats(2), "given": np.array(True)}))


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def assert_export_matches(function, *calls, axis=0):
    """Exports with the first call's arguments, and compares the result and the first argument's gradient for each."""
    names = [f"x{position}" for position in range(len(calls[0]))]
    dynamic = {name: [axis if name == "x0" else 0] for name in names}
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.from_numpy, calls[0]))
        options = {"input_names": names, "output_names": ["y"], "dynamic_axes": dynamic, "opset_version": 17, "dynamo": False}
        torch.onnx.export(Call(function), tensors, file, **options)
    assert "Loop" in [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]
    gradient = strew.Graph.from_onnx(file.getvalue()).grad(["x0"])
    for arrays in calls:
        first = torch.from_numpy(arrays[0]).requires_grad_()
        result = function(first, *map(torch.from_numpy, arrays[1:]))
        seed = floats(*result.shape)
        result.backward(torch.from_numpy(seed))
        assert_match(run(gradient, dict(zip(names, arrays, strict=True)) | {"y.grad": seed}), [result.detach(), first.grad])
    return gradient


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_loop_of_embedding_bag(mode):
    def bag(weight, ids, offsets):
        return torch.nn.functional.embedding_bag(ids, weight, offsets, mode=mode)

    # ONNX's maximum of an empty bag is not PyTorch's.
    offsets = integers([0, 1, 3] if mode == "max" else [0, 3, 3, 5])
    assert_export_matches(bag, (floats(6, 3), integers([1, 5, 1, 0, 2]), offsets), (floats(4, 3), integers([3]), integers([0])))


def test_the_loop_of_a_weighted_embedding_bag():
    def bag(weights, table, ids, offsets):
        return torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights)

    assert_export_matches(bag, (floats(4), floats(6, 3), integers([1, 5, 1, 0]), integers([0, 3])))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_loop_of_repeat_interleave(axis):
    def call(counts):
        return floats(*[len(counts) if at == axis else 2 for at in range(3)]), integers(counts)

    gradient = assert_export_matches(lambda x, n: x.repeat_interleave(n, axis), call([2, 0, 3]), call([0, 0]), axis=axis)
    x, counts = call([2, -2])
    assert "negative" in refusal(lambda: run(gradient, {"x0": x, "x1": counts, "y.grad": x}))


def test_a_counting_loop_with_branches_and_an_inner_loop():
    """The form of an EmbeddingBag with a padding index, from the exporter that is built on `torch.export`."""
    model = parse("""g (float[5, 2] table, int64[n] ids, int64[m] offsets) => (y, last)
        <int64 zero = {0}, int64 one = {1}, int64[1] rows = {0}, int64[1] flat = {-1},
         int64[0] none = {}, float[1, 2] blank = {0, 0}> {
        size = Size(offsets) bags = Sub(size, one) starts = Less(zero, bags) empty = SequenceEmpty()
        last, all = Loop("", starts, zero, empty) <body = b (int64 k, bool go, int64 i, seq(float) list) => (more, next, longer) {
            next = Add(i, one) start = Gather(offsets, i) end = Gather(offsets, next) any = Less(start, end)
            stop, kept = Loop("", any, start, none) <body = c (int64 l, bool on, int64 j, int64[?] seen) => (less, after, grown) {
                id = Gather(ids, j) padding = Equal(id, zero)
                grown = If(padding) <then_branch = t () => (same) { same = Identity(seen) },
                    else_branch = e () => (added) { item = Reshape(id, flat) added = Concat<axis = 0>(seen, item) }>
                after = Add(j, one) less = Less(after, end)
            }>
            count = Size(kept) is_empty = Equal(count, zero)
            row = If(is_empty) <then_branch = t () => (filler) { filler = Identity(blank) },
                else_branch = e () => (best) { found = Gather(table, kept) best = ReduceMax(found, rows) }>
            longer = SequenceInsert(list, row) more = Less(next, bags)
        }>
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    assert_read_alike(model, table=floats(5, 2), ids=integers([1, 0, 4, 0, 2, 3]), offsets=integers([0, 3, 3, 4, 6]))


@pytest.mark.parametrize(
    ("carried", "body", "reason"),
    [
        ("x", "more = Identity(go) next = Neg(h)", "carries a value"),
        ("n", "more = Identity(go) next = Add(h, h)", "carries a value"),
        ("n", "more = Equal(h, i) next = Add(h, one)", "does not end"),
        ("n", "more = Identity(go) next = Mod(h, one)", "applies Mod"),
    ],
)
def test_any_other_loop_is_refused(carried, body, reason):
    model = parse(f"""g (float[2] x, int64 n) => (y) <bool always = {{1}}, int64 one = {{1}}> {{
        y = Loop(n, always, {carried}) <body = b (int64 i, bool go, h) => (more, next) {{ {body} }}>
    }}""")
    message = refusal(lambda: load(model))
    assert message.startswith("unsupported") and "EmbeddingBag or repeat_interleave" in message and reason in message


def test_an_if_on_data_guards_its_branches_and_their_gradients():
    graph = load(
        parse("""g (float[3] x, int64 k) => (float y) {
            n = Size(x)
            is_inside = Less(k, n)
            y = If(is_inside) <
                then_branch = a () => (float element) { element = Gather(x, k) },
                else_branch = b () => (float total) { total = ReduceSum<keepdims = 0>(x) }>
        }""")
    )
    for k, y, gradient in [(1, 2, [0, 1, 0]), (7, 6, [1, 1, 1])]:
        assert [output.tolist() for output in run(graph.grad(["x"]), {"x": [1, 2, 3], "k": k})] == [y, gradient]


def test_running_statistics_are_no_parameters_and_metadata_stays():
    model = parse("""g (float[2, 1] x) => (float[2, 1] y)
        <float[1] scale = {1}, float[1] bias = {1}, float[1] mean = {1}, float[1] variance = {1}>
        { y = BatchNormalization(x, scale, bias, mean, variance) }""")
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    model.doc_string = "A model."
    graph = strew.Graph.from_json(load(model).to_json())
    assert graph.parameters == ["scale", "bias"]
    written = onnx.load_from_string(graph.to_onnx())
    assert (written.metadata_props, written.doc_string) == (model.metadata_props, model.doc_string)


def test_a_node_of_graphcores_domain_has_poparts_rule_for_ties():
    graph = load(
        parse("""g (float[2] x, int64[2] i) => (float[1] y) {
            y = ai.graphcore.ScatterReduce<axis = 0, axis_size = 1, reduction = "max">(x, i)
        }""")
    )
    assert run(graph.grad(["x"]), {"x": [3, 3], "i": [0, 0], "y.grad": [1]})[1].tolist() == [1, 1]


def test_a_loop_of_no_trips_runs_nothing():
    model = parse("""g (float[3, 2] table, int64[1] k, int64 n) => (y) <bool always = {1}> {
        start = SequenceEmpty()
        all = Loop(n, always, start) <body = b (int64 i, bool go, seq(float) list) => (more, longer) {
            more = Identity(go) row = Gather(table, k) longer = SequenceInsert(list, row)
        }>
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    graph = load(model)
    assert run(graph, {"table": floats(3, 2), "k": [7], "n": 0})[0].shape == (0, 2)
    assert "index_out_of_range" in refusal(lambda: run(graph, {"table": floats(3, 2), "k": [7], "n": 1}))
