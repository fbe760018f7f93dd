"""ONNX graphs: from torch modules, from single operators, and in ONNX Runtime."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from cautious._base.errors import CautiousError, cause

_OPSET, _IR_VERSION = 20, 9  # ONNX Runtime reads these from 1.17 on.


def traced(
    module: torch.nn.Module,
    what: str,
    inputs: dict[str, torch.Tensor],
    outputs: Sequence[str],
    **more: Any,
) -> onnx.ModelProto:
    """`module` on such `inputs`. `what` names it in an error."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    try:
        log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                opset_version=_OPSET,
                verbose=False,
                **more,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = cause(error.__cause__ or error)[:200]
        raise CautiousError(
            f"{what} cannot be put into ONNX ({reason}); choose another."
        ) from error
    finally:
        log.setLevel(level)
    assert program is not None
    return program.model_proto


def check_size(size: int) -> None:
    if size > 2e9:
        raise CautiousError(
            f"this takes {size / 1e9:.1f} GB, and one ONNX file holds 2; use a smaller backbone, "
            "or fewer rows."
        )


def session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Idle threads would spin against torch's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Graph:
    """One that is being written. A value goes by its name, and an array stands for a constant."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._prefix = prefix

    def __call__(self, operator: str, *inputs: Any, out: Sequence[str] = (), **more: Any) -> str:
        """Adds a node, and returns its first output."""
        out = out or [self.name(operator)]
        self.nodes.append(helper.make_node(operator, [*map(self._value, inputs)], out, **more))
        return out[0]

    def name(self, hint: str) -> str:
        return f"{self._prefix}{hint}{len(self.nodes)}.{len(self.constants)}"

    def include(self, model: onnx.ModelProto, prefix: str, **names: str) -> None:
        """All of `model`, whose inputs and outputs get these `names`."""

        def renamed(name: str) -> str:
            return name and names.get(name, prefix + name)

        self.constants |= {renamed(name): value for name, value in constants(model).items()}
        for node in model.graph.node:
            self.nodes.append(copy := helper.make_node(node.op_type, [], [], domain=node.domain))
            copy.input.extend(map(renamed, node.input))
            copy.output.extend(map(renamed, node.output))
            copy.attribute.extend(node.attribute)

    def model(self, inputs: Any, outputs: Any) -> onnx.ModelProto:
        """Of the nodes that the `outputs` need. Both are lists of `ValueInfoProto`."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        check_size(sum(values.nbytes for name, values in self.constants.items() if name in needed))
        kept = [numpy_helper.from_array(v, n) for n, v in self.constants.items() if n in needed]
        graph = helper.make_graph(nodes[::-1], "cautious", inputs, outputs, kept)
        versions = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)

    def _value(self, value: Any) -> str:
        if not isinstance(value, str):
            self.constants[name := self.name("constant")] = np.asarray(value)
            return name
        return value


def constants(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: helper.get_attribute_value(one) for one in node.attribute}
