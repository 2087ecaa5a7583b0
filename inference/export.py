"""Exporting a model: as ONNX, or as a checkpoint without the state that only a resume needs."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from unraster.configs.loader import load_stored_config
from unraster.errors import RunError, require_extra
from unraster.models.common.onnx import OnnxSpec
from unraster.runtime.files import atomic_write, write_bytes
from unraster.runtime.run.checkpoints import load_checkpoint, write_checkpoint
from unraster.tasks.load import TrainedModel

_TOLERANCE = 2e-3  # between onnxruntime's and PyTorch's outputs


def write_onnx(model: TrainedModel, out: Path, nodes: int) -> float | None:
    """Write a model that finds up to `nodes` nodes as ONNX, and return how far its outputs differ from PyTorch's.

    If they differ by more than rounding explains, raise a RunError and write nothing. Return None if the model finds
    nothing in the example input, so that there were only zeros to compare.
    """
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    spec = model.application.onnx_spec(model.net, nodes)
    contents = _serialise_onnx(spec)
    difference = _difference_from_torch(contents, spec)
    if difference is not None and not difference < _TOLERANCE:  # NaN fails too
        raise RunError(
            f"Under onnxruntime the results differ from PyTorch's by {difference:.2g}, so {out} was not written."
        )
    write_bytes(out, contents)
    return difference


def write_weights(model: TrainedModel, out: Path, overrides: Sequence[str]) -> list[str]:
    """Write a checkpoint without optimizer state, whose config has `overrides` and names no folder of this machine.

    Return the config keys of the files that prediction needs, whose folders have been removed.
    """
    checkpoint = load_checkpoint(model.path)
    config = load_stored_config(checkpoint["config"], model.path, overrides).model_dump(mode="json")
    file_keys = []
    for name, section in config.items():
        if not isinstance(section, dict):
            continue
        for key, value in section.items():
            section[key] = "." if key == "save_path" else _strip_folders(value)
            if section[key] != value and name in model.task.config.prediction_sections:
                file_keys.append(f"{name}.{key}")
    config["task"] = _strip_folders(config["task"])
    del checkpoint["format_version"]
    with atomic_write(out) as partial:
        write_checkpoint(checkpoint | {"config": config, "optimizers": {}, "schedulers": {}, "scaler": {}}, partial)
    return file_keys


def _serialise_onnx(spec: OnnxSpec) -> bytes:
    dynamic_axes = {axis: step * torch.export.Dim(f"axis{axis}", min=4) for axis, step in spec.free_axes.items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            spec.module.eval(),
            (spec.example,),
            input_names=["input"],
            output_names=spec.outputs,
            dynamic_shapes=(dynamic_axes or None,),
            dynamo=True,
        )
    assert program is not None
    program.model.metadata_props["unraster"] = json.dumps(spec.metadata)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold this machine's paths
    return program.model_proto.SerializeToString()


def _difference_from_torch(contents: bytes, spec: OnnxSpec) -> float | None:
    """Return the largest difference on the example input, relative to an output's largest value if that is above 1."""
    import onnxruntime

    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    onnx_outputs = session.run(None, {"input": spec.example.numpy()})
    with torch.no_grad():
        torch_outputs = [output.numpy().astype(float) for output in spec.module(spec.example)]
    if not any(output.any() for output in (*onnx_outputs, *torch_outputs)):
        return None
    differences = [
        np.abs(actual - expected).max() / max(1, np.abs(expected).max())
        for actual, expected in zip(onnx_outputs, torch_outputs, strict=True)
    ]
    return float(np.max(differences))


def _strip_folders(value: object) -> object:
    """Replace every absolute path in a config value by its file name."""
    if isinstance(value, list):
        return [_strip_folders(element) for element in value]
    if isinstance(value, dict):
        return {key: _strip_folders(element) for key, element in value.items()}
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
