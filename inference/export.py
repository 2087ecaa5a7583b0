"""A model for use elsewhere: as ONNX, or as a checkpoint without what only a resume needs."""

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
from unraster.runtime.files import atomic_write
from unraster.runtime.run.checkpoints import load_checkpoint, write_checkpoint
from unraster.tasks.load import TrainedModel

_TOLERANCE = 2e-3


def write_onnx(model: TrainedModel, out: Path, nodes: int) -> float:
    """Gives how far onnxruntime's results are from PyTorch's, and writes nothing if that is far."""
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    import onnxruntime

    portable = model.application.onnx_spec(model.net, nodes)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            portable.module.eval(),
            (portable.example,),
            input_names=["input"],
            output_names=portable.outputs,
            dynamic_shapes=(
                {axis: step * torch.export.Dim(f"axis{axis}", min=4) for axis, step in portable.free_axes.items()}
                or None,
            ),
            dynamo=True,
        )
    assert program is not None
    program.model.metadata_props["unraster"] = json.dumps(portable.facts)
    for node in program.model.graph.all_nodes():  # they hold this machine's paths
        node.metadata_props.clear()
    contents = program.model_proto.SerializeToString()
    found = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"]).run(
        None, {"input": portable.example.numpy()}
    )
    with torch.no_grad():
        expected = [each.numpy().astype(float) for each in portable.module(portable.example)]
    gap = max(
        float(np.abs(one - other).max() / max(1, np.abs(other).max()))
        for one, other in zip(found, expected, strict=True)
    )
    if not gap < _TOLERANCE:
        raise RunError(f"Under onnxruntime the results differ from PyTorch's by {gap:.2g}, so {out} was not written.")
    with atomic_write(out) as partial:
        partial.write_bytes(contents)
    return gap


def write_weights(model: TrainedModel, out: Path, overrides: Sequence[str]) -> list[str]:
    """It names no folder of the machine that it was trained on. Gives the keys of files that predicting may need."""

    def bare(value: object) -> object:
        if isinstance(value, list):
            return [bare(each) for each in value]
        if isinstance(value, dict):
            return {key: bare(each) for key, each in value.items()}
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    checkpoint, needed = load_checkpoint(model.path), []
    checkpoint["config"] = load_stored_config(checkpoint["config"], model.path, overrides).model_dump(mode="json")
    for name, section in checkpoint["config"].items():
        for key, value in section.items() if isinstance(section, dict) else ():
            section[key] = "." if key == "save_path" else bare(value)
            if section[key] != value and name in model.task.config.prediction_sections:
                needed.append(f"{name}.{key}")
    checkpoint["config"]["task"] = bare(checkpoint["config"]["task"])
    del checkpoint["format_version"]
    with atomic_write(out) as partial:
        write_checkpoint(checkpoint | {"optimizers": {}, "schedulers": {}, "scaler": {}}, partial)
    return needed
