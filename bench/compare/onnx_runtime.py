"""ONNX Runtime sessions whose inputs and outputs are bound to NumPy memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnxruntime
from onnx import helper

from .race import Array, Run

CONTRIB = "com.microsoft"


def session(
    nodes: Sequence[onnx.NodeProto], inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int
) -> Any:
    def describe(arrays: Mapping[str, Array]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in arrays.items()
        ]

    graph = helper.make_graph(nodes, "kernel", describe(inputs), describe(outputs))
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
    model = helper.make_model(graph, ir_version=11, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next contestant
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def runner(opened: Any, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Run:
    binding = opened.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    return lambda owners=(inputs, outputs): opened.run_with_iobinding(binding)  # type: ignore[misc]
