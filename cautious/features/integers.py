"""A network's graph with its products in 8-bit integers.

What is rounded, and how, is part of a backbone's identity: released models were fitted on these
very features. Another recipe needs another name than int8.
"""

from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from cautious._base.graphs import Graph, attributes, constants, session

_LEVELS = 63  # AVX2 adds two products in 16 bits, which is exact only for weights of 7 bits.
_ONE, _ZERO = np.float32(1), np.uint8(0)


class Rounded(NamedTuple):
    """A value as `(integers - zero) * scales`."""

    integers: str  # (1, channels, height, width) uint8
    scales: np.ndarray  # (channels,) float32
    zero: int = 0


def pictures(height: int, width: int, count: int = 16) -> Iterable[np.ndarray]:
    """Discs of all sizes on top of each other, which have the edges and colours of photographs.
    They are the same on every machine, as no file's decoding is.
    """
    draw = Random(0).random
    down, across = np.ogrid[:height, :width]
    for number in range(count):
        image, tint = np.zeros((height, width, 3), np.uint8), [draw() for _ in range(3)]
        for disc in range(30 << number % 6):
            y, x, grey = int(draw() * height), int(draw() * width), draw()
            radius = int(max(height, width) * 2 * draw() / (1 + disc) ** 0.5) ** 2
            colour = [255 * (2 * grey + draw() * 2 * own + (draw() - 0.5)) / 3 - 20 for own in tint]
            image[(down - y) ** 2 + (across - x) ** 2 <= radius] = np.clip(colour, 0, 255)
        yield image


def in_integers(model: onnx.ModelProto, samples: Iterable[np.ndarray]) -> onnx.ModelProto | None:
    """For a graph of one image. `samples` are inputs. None if it has nothing to round."""
    rewriter = _Rewriter(model, samples)
    for node in model.graph.node:
        rewriter.add(node)
    found = rewriter.graph.model(model.graph.input, model.graph.output)
    kinds = {node.op_type for node in found.graph.node}
    return found if kinds & {"QLinearConv", "MatMulInteger"} else None


class _Rewriter:
    """Every value keeps its name as floats, and may also have a `Rounded` form."""

    def __init__(self, model: onnx.ModelProto, samples: Iterable[np.ndarray]) -> None:
        self.graph, self._rounded = Graph("int8."), dict[str, Rounded]()
        self.graph.constants = constants(model)
        nodes = model.graph.node
        self._makers = {node.output[0]: node for node in nodes}
        self._users: dict[str, list[NodeProto]] = {}
        for node in nodes:
            for name in node.input:
                self._users.setdefault(name, []).append(node)
        watched = {node.input[0]: -1 for node in nodes if self._is_linear(node)}
        for node in filter(self._is_convolution, nodes):
            watched |= {node.input[0]: 1, node.output[0]: 1}
        self._ranges = _ranges(model, watched, samples)

    def add(self, node: NodeProto) -> None:
        given = [self._rounded.get(name) for name in node.input]
        plain = [one for one in given if one and not one.zero]
        graph, settings = self.graph, attributes(node)
        if self._is_linear(node):
            self._linear(node)
        elif self._is_convolution(node):
            self._keep(node, self._convolution(node))
        elif node.op_type == "Gelu":  # This form is twice as fast, and off by far less than a step.
            graph("Gelu", *node.input, out=node.output, approximate="tanh")
        elif len(plain) < len(given) or not plain:
            graph.nodes.append(node)
        elif node.op_type == "Relu":
            self._keep(node, plain[0])
        elif node.op_type == "Concat" and settings["axis"] == 1:
            joined = graph("Concat", *(one.integers for one in plain), axis=1)
            self._keep(node, Rounded(joined, np.concatenate([one.scales for one in plain])))
        elif node.op_type == "MaxPool":
            self._keep(node, plain[0]._replace(integers=graph("MaxPool", plain[0][0], **settings)))
        elif node.op_type == "AveragePool" and _is_plain_mean(settings):
            self._keep(node, self._mean(plain[0], settings))
        else:
            graph.nodes.append(node)

    def _is_linear(self, node: NodeProto) -> bool:
        return (
            node.op_type == "MatMul" and np.ndim(self.graph.constants.get(node.input[1], ())) == 2
        )

    def _is_convolution(self, node: NodeProto) -> bool:
        """Only beside a ReLU is a fixed range safe. Depthwise ones would gain nothing."""
        if node.op_type != "Conv" or attributes(node).get("group", 1) > 1:
            return False
        maker = self._makers.get(node.input[0])
        beside = self._ends_in_relu(node) or (maker is not None and maker.op_type == "Relu")
        return beside and np.ndim(self.graph.constants.get(node.input[1], ())) == 4

    def _ends_in_relu(self, node: NodeProto) -> bool:
        return {user.op_type for user in self._users.get(node.output[0], ())} == {"Relu"}

    def _linear(self, node: NodeProto) -> None:
        """Each image sets its own scale, so a few large values would cost all others their bits."""
        graph, (x, name) = self.graph, node.input
        weights, maker, peaks = graph.constants[name].T, self._makers.get(x), None
        if maker and maker.op_type == "LayerNormalization":
            # Some channels are large. Half of that moves into the weights (Xiao et al. 2023).
            ours, theirs = np.abs(self._ranges[x]).max(0), np.abs(weights).max(0)
            shares = np.sqrt(ours.clip(ours.max() / 100) / theirs.clip(theirs.max() / 100))
            gains, weights = (
                (graph.constants[n] / shares for n in maker.input[1:]),
                weights * shares,
            )
            x = graph("LayerNormalization", maker.input[0], *gains, **attributes(maker))
        elif maker and maker.op_type == "Gelu":  # Some tokens are large.
            peaks = graph("Max", graph("ReduceMax", x, [-1]), _ONE)
            x = graph("Mul", x, graph("Reciprocal", peaks))
        integers, scales = _rounded_rows(weights)
        parts = [graph.name(part) for part in ("integers", "scale", "zero")]
        graph("DynamicQuantizeLinear", x, out=parts)
        sums = graph(
            "MatMulInteger", parts[0], integers.T, parts[2], np.zeros(len(scales), np.int8)
        )
        floats = graph("Cast", sums, to=TensorProto.FLOAT)
        floats = graph(
            "Mul", floats, graph("Mul", parts[1], scales), out=() if peaks else node.output
        )
        if peaks:
            graph("Mul", floats, peaks, out=node.output)

    def _convolution(self, node: NodeProto) -> Rounded:
        graph, (x, name, *bias) = self.graph, node.input
        if (given := self._rounded.get(x)) is None:
            scales, zero = self._scales(x, False)
            integers = graph("QuantizeLinear", x, scales[0], np.uint8(zero))
            given = self._rounded[x] = Rounded(integers, scales, zero)
        weights, scales = _rounded_rows(graph.constants[name] * given.scales[:, None, None])
        own, zero = self._scales(node.output[0], self._ends_in_relu(node))
        offsets = [np.int32(np.rint(graph.constants[n] / scales).clip(-1e9, 1e9)) for n in bias]
        factors = weights, scales / own, np.zeros(len(own), np.int8)
        first = given.integers, _ONE, np.uint8(given.zero)
        out = graph(
            "QLinearConv", *first, *factors, _ONE, np.uint8(zero), *offsets, **attributes(node)
        )
        return Rounded(out, own, zero)

    def _mean(self, given: Rounded, settings: dict[str, Any]) -> Rounded:
        """As a convolution, which ONNX Runtime does ten times as fast as a pool of integers."""
        shape, count = settings["kernel_shape"], len(given.scales)
        weights = np.ones((count, 1, *shape), np.int8), np.float32(1 / np.prod(shape)), np.int8(0)
        steps = {name: settings[name] for name in ("pads", "strides") if name in settings}
        inputs = given.integers, _ONE, _ZERO, *weights, _ONE, _ZERO
        return given._replace(integers=self.graph("QLinearConv", *inputs, group=count, **steps))

    def _scales(self, name: str, positive: bool) -> tuple[np.ndarray, int]:
        """The same for each channel, and the integer that stands for 0."""
        lows, highs = self._ranges[name]
        low, high = 0 if positive else min(0, lows.min()), max(highs.max(), 1e-6)
        return np.full(len(lows), (high - low) / 255, np.float32), round(255 * low / (low - high))

    def _keep(self, node: NodeProto, value: Rounded) -> None:
        self._rounded[node.output[0]] = value
        floats = self.graph("DequantizeLinear", value.integers, _ONE, np.uint8(value.zero))
        self.graph("Mul", floats, value.scales[:, None, None], out=node.output[:1])


def _is_plain_mean(settings: dict[str, Any]) -> bool:
    """Whether every window of an `AveragePool` is divided by the same number."""
    padded = any(settings.get("pads", ())) and not settings.get("count_include_pad")
    return not (padded or settings.get("ceil_mode"))


def _rounded_rows(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As int8, and a scale for each of the first axis."""
    peaks = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
    scales = peaks.clip(peaks.max() / 1e4 or 1) / np.float32(_LEVELS)
    return np.rint(weights / scales).astype(np.int8), scales.ravel()


def _ranges(
    model: onnx.ModelProto, axes: dict[str, int], samples: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """(2, channels) for each value, whose channels lie along that axis: the lowest and highest."""
    graph, (given,) = Graph(""), model.graph.input
    graph.include(model, "")
    copies = [graph("Identity", name) for name in axes]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in copies]
    if not outputs:
        return {}
    run, found = session(graph.model([given], outputs).SerializeToString(), 0).run, []
    for sample in samples:
        values = zip(run(None, {given.name: sample}), axes.values(), strict=True)
        rows = [
            np.moveaxis(value, axis, 0).reshape(value.shape[axis], -1) for value, axis in values
        ]
        found.append([(row.min(1), row.max(1)) for row in rows])
    return {
        name: np.stack([np.min(pairs, 0)[0], np.max(pairs, 0)[1]])
        for name, *pairs in zip(axes, *found, strict=True)
    }
