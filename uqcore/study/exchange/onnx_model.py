"""The emulators as one ONNX model, which is run and compared with them before it is written."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from uqcore import __version__
from uqcore.arrays import blocks
from uqcore.emulators.portable.graph import Graph, Node, NotPortable, needed
from uqcore.emulators.portable.prediction import trace
from uqcore.emulators.rounding import rounding_bounds
from uqcore.errors import UqflowError
from uqcore.simulators.values.coordinates import Along, Coordinate
from uqcore.stages.emulator.handover import Handover
from uqcore.store.files import atomic

_OPSET, _IR_VERSION = 17, 8  # of 2022, so that runtimes of some age read the file
_LARGEST = 1.9e9  # bytes of numbers: a protocol buffer ends at 2 GiB
_CHECKED = 128  # runs, and as many points between them
_CELLS_AT_ONCE = 2**22
_OF_SPREAD = 1e-6  # a difference of this share of the output's range matters to no user


def save_onnx(handover: Handover, name: str, path: Path) -> None:
    problem = handover.job.problem
    x, results = Graph().input(len(problem.space)), {}
    for output, emulator in handover.emulators.items():
        try:
            outcome = trace(emulator, x)
        except NotPortable as error:
            raise UqflowError(f"The emulator of '{output}' has no ONNX form: {error}.") from None
        shape = problem.outputs[output].shape
        results[f"{output}_mean"] = outcome.mean, shape
        results[f"{output}_sd"] = np.sqrt(outcome.variance), shape
    model = model_of(x, results, name)
    helper.set_model_props(model, _metadata(handover, name))
    content = model.SerializeToString()
    _check(content, handover)
    with atomic(path) as file:
        file.write(content)


def model_of(
    x: Node, results: Mapping[str, tuple[Node, tuple[int, ...]]], name: str
) -> onnx.ModelProto:
    """Return the model that gives each result, in its shape for one point, from the input `x`."""
    nodes = needed([node for node, _ in results.values()], recipes=False)
    if sum(node.value.nbytes for node in nodes if node.value is not None) > _LARGEST:
        raise UqflowError("The emulators need more than the 2 GB that an ONNX file can hold.")
    steps, constants = [], []

    def label(node: Node) -> str:
        return "x" if node is x else f"/{node.number}"  # no output's name starts so

    def step(operation: str, given: list[str], made: str, **attributes: Any) -> str:
        steps.append(helper.make_node(operation, given, [made], **attributes))
        return made

    for node in nodes:
        given, made = [label(argument) for argument in node.arguments], label(node)
        if node.value is not None:
            constants.append(numpy_helper.from_array(node.value, made))
        elif node.operation == "Less":
            step("Cast", [step("Less", given, f"{made}/flag")], made, to=TensorProto.DOUBLE)
        elif node.operation == "Gather":
            whole = step("Cast", given[1:], f"{made}/whole", to=TensorProto.INT64)
            step(
                "Gather", [given[0], step("Squeeze", [whole, "/first"], f"{made}/at")], made, axis=1
            )
        elif node.operation in ("Add", "Sub") and any(map(_is_minute, node.arguments)):
            last = given[1] if node.operation == "Add" else step("Neg", given[1:], f"{made}/less")
            step("Sum", [given[0], last], made)
        elif node.operation == "Concat":
            step("Concat", given, made, axis=1)
        elif node is not x:
            step(node.operation, given, made)
    constants.append(numpy_helper.from_array(np.zeros(1, np.int64), "/first"))
    outputs = []
    for key, (node, shape) in results.items():
        constants.append(numpy_helper.from_array(np.array([-1, *shape], np.int64), f"/{key}/shape"))
        step("Reshape", [label(node), f"/{key}/shape"], key)
        outputs.append(helper.make_tensor_value_info(key, TensorProto.DOUBLE, ["n", *shape]))
    points = helper.make_tensor_value_info("x", TensorProto.DOUBLE, ["n", x.width])
    return helper.make_model(
        helper.make_graph(steps, name, [points], outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="uqflow",
        producer_version=__version__,
    )


def _is_minute(node: Node) -> bool:
    """ONNX Runtime drops an `Add` or `Sub` of a number that is 0 in single precision."""
    return node.value is not None and abs(node.value).max() < np.finfo(np.float32).tiny


def _metadata(handover: Handover, name: str) -> dict[str, str]:
    problem = handover.job.problem
    inputs = [
        {"name": item.name, "unit": item.unit, "range": ends.tolist()}
        | ({"levels": list(item.levels)} if item.levels else {})
        | ({"period": item.period} if item.period else {})
        for item, ends in zip(problem.space.inputs, handover.ranges, strict=True)
    ]
    outputs = [
        {
            "name": output,
            "unit": problem.outputs[output].unit,
            "coords": {dim: _values(axis) for dim, axis in problem.outputs[output].axes.items()},
            "verdict": verdict,
        }
        | ({"period": period} if (period := problem.outputs[output].period) else {})
        for output, verdict in handover.verdicts.items()
    ]
    lists = {"inputs": inputs, "outputs": outputs, "doubts": handover.doubts}
    text = {key: json.dumps(items) for key, items in lists.items()}
    return {"study": name, "verdict": handover.verdict} | text


def _values(axis: Coordinate) -> list[float] | list[str]:
    return axis.grid.tolist() if axis.kind is Along.NUMBERS else list(map(axis.label, axis.grid))


def _check(content: bytes, handover: Handover) -> None:
    """Raise unless the model agrees with `predict`, at runs and at points between them."""
    x = handover.probes(_CHECKED)
    cells = sum(spec.size for spec in handover.job.problem.outputs.values())
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    spreads = {name: np.ptp(handover.extremes(name), axis=0) for name in handover.emulators}
    for rows in blocks(len(x), cells, elements=_CELLS_AT_ONCE):
        found = iter(session.run(None, {"x": x[rows]}))
        for name, emulator in handover.emulators.items():
            p = emulator.predict(x[rows])
            expected = np.array([p.mean, np.sqrt(p.variance)])
            given = np.array([next(found), next(found)]).reshape(expected.shape)
            gaps = np.where(np.isnan(given) & np.isnan(expected), 0, abs(given - expected))
            room = np.nan_to_num(_OF_SPREAD * (spreads[name] + expected[1]) + 1e-12 * abs(p.mean))
            if (gaps <= room).all():  # which spares measuring the rounding
                continue
            bounds = np.nan_to_num(rounding_bounds(emulator, x[rows]))
            for kind, gap, bound in zip(("mean", "sd"), gaps, bounds, strict=True):
                if not (gap <= room + bound).all():
                    raise UqflowError(
                        f"The ONNX model's {name}_{kind} differs from the emulator's by up to "
                        f"{gap.max():.2g}, so nothing was written."
                    )
