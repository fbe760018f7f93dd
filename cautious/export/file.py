"""The exported file: the resizing, the backbone and the decision, joined into one graph."""

import json
from dataclasses import asdict
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper

from cautious import __version__
from cautious._base.errors import CautiousError, listing
from cautious._base.files import check_replaceable, replacing
from cautious._base.graphs import Graph, check_size, traced
from cautious._base.labels import class_numbers
from cautious.conformal.assessment import DECISIONS
from cautious.export.decider import Decider, outputs_of
from cautious.export.resizing import Resizing
from cautious.features.encoder import BackboneChoice, in_int8, plain_network
from cautious.features.graph import graph_of
from cautious.features.patches import SIZE_BASE, SIZE_COLUMNS
from cautious.kin.sites import as_sites
from cautious.model.model import Model

_PRODUCER = "cautious"


def check_output(path: Path, overwrite: bool) -> None:
    def is_own(path: Path) -> bool:
        with path.open("rb") as file:  # The version of the format comes first, and then this.
            return file.read(12)[4:] == _PRODUCER.encode()

    check_replaceable(path, "exported model", is_own, overwrite)


def write(model: Model, path: Path, choice: BackboneChoice, site: str | None) -> None:
    """For a model on the CPU. It takes images if `choice` has a backbone, and else features."""
    model.head.check_portable()
    if model.head.density is not None and model.density.truncation:
        raise CautiousError(
            "this model finds its neighbours with FAISS, which ONNX lacks; fit it with "
            "--neighbors 0."
        )
    if model.head.density is not None:
        check_size(model.density.rows.values.nbytes)
    graph, number = Graph("main."), _site_number(model, site)
    width, names = model.schema.given_width or model.head.wrapped.n_features_in_, outputs_of(model)
    facts = {"classes": model.classes.tolist(), "decisions": DECISIONS, "site": site}
    facts |= {
        "alpha": model.strata().alphas.tolist(),
        "max_error_rate": model.policy.max_error_rate,
    }
    example = torch.ones(width, dtype=torch.float64 if _needs_float64(model) else torch.float32)
    decider = traced(Decider(model, number, example), "this model", {"row": example}, names)
    if choice.like or choice.name:
        facts["backbone"] = _add_backbone(graph, choice, width)
        graph.include(decider, "decide.", row="row", **{name: name for name in names})
        inputs = [helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])]
        outputs = list(decider.graph.output)
    else:
        inputs, outputs = _add_each_row(graph, decider)
    whole = graph.model(inputs, outputs)
    whole.producer_name, whole.producer_version = _PRODUCER, __version__
    helper.set_model_props(whole, {name: json.dumps(value) for name, value in facts.items()})
    with replacing(path) as draft:
        draft.write_bytes(whole.SerializeToString())


def _site_number(model: Model, site: str | None) -> int:
    known = model.calibration.sites
    if site is None and len(known):
        raise CautiousError(
            f"a file holds the thresholds of one site; name one of {listing(known)} with --by."
        )
    if site is None:
        return -1
    if (number := int(class_numbers(known, as_sites(site, 1))[0])) < 0:
        raise CautiousError(
            f"the model has no site {site!r}; its sites are: {listing(known) or 'none'}."
        )
    model.sites(site, [[0]], None, model.selector())  # One that is too small is told so.
    return number


def _needs_float64(model: Model) -> bool:
    """For a table whose values are so large that float32 would blur them."""
    density = model.head.density
    return density is not None and bool(density.space.centre.abs().max() > 1e4 * density.bandwidth)


def _add_backbone(graph: Graph, choice: BackboneChoice, width: int) -> dict[str, object]:
    """From `image` to `row`. Returns what describes it."""
    network, spec, _ = plain_network(choice)
    sides = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    example = {"image": torch.zeros(37, 53, 3, dtype=torch.uint8)}
    resizing = traced(
        Resizing(spec.transform), spec.name, example, ["pixels"], dynamic_shapes=[sides]
    )
    graph.include(resizing, "resize.", image="image", pixels="pixels")
    own = (
        onnx.load_from_string(in_int8(network, spec).graph)
        if spec.int8
        else graph_of(network, spec)
    )
    if (made := [side.dim_value for side in own.graph.output[0].type.tensor_type.shape.dim]) != [
        1,
        width - SIZE_COLUMNS * bool(spec.patches),
    ]:
        raise CautiousError(
            f"{spec.name} gives {made[-1]:,} features and the model takes {width:,}; name the "
            "backbone that made them."
        )
    graph.include(own, "backbone.", pixels="pixels", row="rows")
    rounded = graph("Cast", graph("Squeeze", "rows", [0]), to=TensorProto.FLOAT16)  # As in a store.
    row = [graph("Cast", rounded, to=TensorProto.FLOAT)]
    if spec.patches:  # As `size_columns`.
        size = graph("Gather", graph("Shape", "image"), [1, 0])
        digits = (graph(step, size, [SIZE_BASE]) for step in ("Div", "Mod"))
        row += [graph("Cast", digit, to=TensorProto.FLOAT) for digit in digits]
    graph("Concat", *row, axis=0, out=["row"])
    return {name: value for name, value in asdict(spec).items() if name != "weights"}


def _add_each_row(
    graph: Graph, decider: onnx.ModelProto
) -> tuple[list[onnx.ValueInfoProto], list[onnx.ValueInfoProto]]:
    """From `features`. One row at a time, so that memory does not grow with their number."""
    body, ends = Graph(""), [*decider.graph.input, *decider.graph.output]
    body.include(decider, "one.")
    inner, outer, names = [], [], [end.name for end in decider.graph.output]
    for end, name in zip(ends, ["features", *names], strict=True):
        kind = end.type.tensor_type
        shape = [side.dim_value for side in kind.shape.dim]
        inner.append(helper.make_tensor_value_info(f"one.{end.name}", kind.elem_type, shape))
        outer.append(helper.make_tensor_value_info(name, kind.elem_type, ["n", *shape]))
    each = body.model(inner[:1], inner[1:]).graph
    graph("Scan", "features", out=names, body=each, num_scan_inputs=1)
    return outer[:1], outer[1:]
