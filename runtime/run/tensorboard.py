"""Writing a TensorBoard event file.

torch's `SummaryWriter` writes from a background thread, where a full disk goes unnoticed and nothing can be synced
before a checkpoint. It also makes an event for each scalar, which costs a short step several percent. So the events
are built here, and written by the calling thread.
"""

import io
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

_RGBA = 4  # TensorBoard's code for that colour space
_HISTOGRAM_BINS = 64


class EventWriter:
    """A new event file in `folder`. TensorBoard forgets what earlier files there hold from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        name = f"events.out.tfevents.{int(time.time()):010d}.{socket.gethostname()}.{os.getpid()}.{first_step}"
        self.file = (folder / name).open("ab")
        self._records = RecordWriter(self.file)
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Add numbers by their tags."""
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(step=step, summary=Summary(value=values))

    def add_png(self, step: int, tag: str, png: bytes) -> None:
        """Add a picture that is already encoded as PNG."""
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(width=width, height=height, colorspace=_RGBA, encoded_image_string=png)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def add_histograms(self, step: int, tensors: Mapping[str, Tensor]) -> None:
        """Add a histogram of the finite values of each tensor, by its tag."""
        from torch.utils.tensorboard.summary import histogram

        finite = {tag: tensor[tensor.isfinite()].float().cpu() for tag, tensor in tensors.items()}
        values = [histogram(tag, tensor, _HISTOGRAM_BINS).value[0] for tag, tensor in finite.items() if len(tensor)]
        self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
