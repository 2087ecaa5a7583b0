"""What rank 0 tells of a run: train.log, metrics.jsonl, TensorBoard events and the progress bar."""

import json
import math
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from tqdm import tqdm

from unraster.runtime.files import write_bytes
from unraster.runtime.run.folder import RunFolder
from unraster.runtime.score_text import describe_scoring

type Line = Mapping[str, Any]  # of metrics.jsonl


class RunLog:
    """The logs of a run that continues after `step`. Whatever an earlier try logged beyond that point is dropped.

    All is written by the calling thread and flushed at once, so a full disk or a lost lock stops the run there.
    """

    def __init__(self, folder: RunFolder, step: int, total_steps: int | None, *, validation_due: bool) -> None:
        self._folder, self._scoring = folder, ""
        events = f"events.out.tfevents.{int(time.time()):010d}.{socket.gethostname()}.{os.getpid()}.{step}"
        with folder.writing():
            self._metrics = (folder.path / "metrics.jsonl").open("a+b")
            self._text = (folder.path / "train.log").open("a", encoding="utf-8", errors="backslashreplace")
            self._events = (folder.path / events).open("ab")
            self._records = RecordWriter(self._events)
            again = self._trim(step, validation_due)
            self._event(file_version="brain.Event:2")
            # TensorBoard forgets what it has read from this step on.
            self._event(step=step if again else step + 1, session_log=SessionLog(status=SessionLog.START))
            if again:
                self._scalars(again)
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a spawned rank that is stopped would leak
        self._bar = tqdm(total=total_steps, initial=step, unit="step", disable=None, dynamic_ncols=True)

    def say(self, message: str, *, show: bool = True) -> None:
        if show:
            with suppress(OSError):  # a terminal that was closed must not cost the last save
                tqdm.write(message, file=sys.stderr)
        with self._folder.writing():
            self._text.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")
            self._text.flush()

    def training(self, lines: list[Line]) -> None:
        self._write(lines)
        self._bar.set_postfix_str(f"loss {lines[-1]['loss']:.3f}", refresh=False)

    def validation(self, step: int, values: Mapping[str, float], scored_on: Mapping[str, Any]) -> None:
        """The terminal shows what was scored when that changes, and train.log every time."""
        self._write([{"step": step} | {f"val_{name}": value for name, value in values.items()}])
        shown = (f"{name} {value:.4f}" for name, value in values.items() if not name.startswith("loss_"))
        self.say(f"Step {step}, validation: {'  '.join(shown)}")
        self.say(sentence := describe_scoring(scored_on), show=sentence != self._scoring)
        self._scoring = sentence
        with self._folder.writing():
            write_bytes(
                self._folder.path / "validation.json", json.dumps({"step": step, **scored_on}, indent=2).encode()
            )

    def picture(self, step: int, png: bytes) -> None:
        width, height = struct.unpack(">II", png[16:24])
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=png)
        self._summary(step, [Summary.Value(tag="val/samples", image=image)])

    def histograms(self, step: int, tensors: Mapping[str, Tensor]) -> None:
        from torch.utils.tensorboard.summary import histogram

        finite = {tag: each[each.isfinite()].float().cpu() for tag, each in tensors.items()}
        self._summary(step, [histogram(tag, each, 64).value[0] for tag, each in finite.items() if len(each)])

    def advance(self, total_steps: int | None) -> None:
        self._bar.total = total_steps
        self._bar.update()

    def sync(self) -> None:
        """Before a checkpoint, so that no crash leaves one whose steps are missing from the logs."""
        for file in (self._metrics, self._events):
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        for each in (self._bar, self._metrics, self._events, self._text):
            with suppress(OSError):  # what a full disk has refused, it refuses again
                each.close()

    def _write(self, lines: Iterable[Line]) -> None:
        with self._folder.writing():
            for line in lines:
                plain = {
                    name: value if math.isfinite(value) else None for name, value in line.items()
                }  # JSON has no NaN
                self._metrics.write(json.dumps(plain).encode() + b"\n")
                self._scalars(plain)
            self._metrics.flush()
            self._events.flush()

    def _scalars(self, line: Line) -> None:
        # One event a line: an event for each scalar would cost a short step several percent.
        scalars = [
            Summary.Value(tag=f"val/{name[4:]}" if name.startswith("val_") else f"train/{name}", simple_value=value)
            for name, value in line.items()
            if name != "step" and value is not None
        ]
        self._event(step=line["step"], summary=Summary(value=scalars))

    def _summary(self, step: int, values: list[Any]) -> None:
        with self._folder.writing():
            self._event(step=step, summary=Summary(value=values))
            self._events.flush()

    def _event(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _trim(self, step: int, validation_due: bool) -> Line | None:
        """Cut metrics.jsonl back. If that takes the validation of `step`, give the training line that is left of it."""
        self._metrics.seek(0)
        read, kept, last, again = 0, 0, None, None
        for text in self._metrics:
            read += len(text)
            try:
                line = json.loads(text)
                at = int(line["step"])
            except ValueError, KeyError, TypeError:  # torn by a crash, or not ours
                continue
            if at == step and validation_due and "val_loss" in line:
                again = last
                break
            if at > step:
                break
            kept, last = read, line
        self._metrics.seek(kept)
        self._metrics.truncate()
        return again
