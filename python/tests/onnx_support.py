"""Models from ONNX's text form, and comparisons with ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import strew

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "ai.graphcore" : 1]>'
    return onnx.parser.parse_model(header + text)


def load(model):
    return strew.Graph.from_onnx(model.SerializeToString())


def run(graph, inputs, **options):
    return list(graph.compile(threads=1, memory_limit=1 << 28, **options).run(inputs).values())


def run_in_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its rewrites take longer than these models, and are not what is tested.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_match(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        if one.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(one, other)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def integers(values):
    return np.array(values, np.int64)
