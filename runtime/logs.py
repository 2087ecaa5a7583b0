"""What rank 0 tells of a run: train.log, metrics.jsonl, TensorBoard events and the progress bar."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard.writer import SummaryWriter
from tqdm import tqdm

from . import collectives
from .run_folder import RunFolder

logger = logging.getLogger("unraster")


class _AboveBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


class RunLog:
    """The logs of a run that continues after `step`. Whatever an earlier try logged beyond that step is dropped."""

    def __init__(self, folder: RunFolder, step: int, total_steps: int | None) -> None:
        _trim(folder.metrics, step)
        self._metrics = folder.metrics.open("a")
        self._board = SummaryWriter(str(folder.path), purge_step=step + 1)
        self._bar = tqdm(total=total_steps, initial=step, unit="step", disable=None, dynamic_ncols=True)
        text = logging.FileHandler(folder.path / "train.log", encoding="utf-8")
        text.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._handlers = [text, _AboveBar()]
        logger.setLevel(logging.INFO)
        for handler in self._handlers:
            logger.addHandler(handler)

    def training(self, step: int, values: Mapping[str, float]) -> None:
        self._write(step, values, "train/", "")
        self._bar.set_postfix_str(f"loss {values['loss']:.3f}", refresh=False)

    def validation(self, step: int, values: Mapping[str, float]) -> None:
        self._write(step, values, "val/", "val_")
        shown = (f"{name} {value:.4f}" for name, value in values.items() if not name.startswith("loss_"))
        logger.info(f"Step {step}, validation: {'  '.join(shown)}")

    def advance(self, total_steps: int | None) -> None:
        self._bar.total = total_steps
        self._bar.update()

    def flush(self) -> None:
        self._metrics.flush()
        self._board.flush()

    def close(self) -> None:
        self._bar.close()
        self._metrics.close()
        self._board.close()
        for handler in self._handlers:
            logger.removeHandler(handler)
            handler.close()

    def _write(self, step: int, values: Mapping[str, float], tag_prefix: str, key_prefix: str) -> None:
        line = {"step": step} | {key_prefix + name: value for name, value in values.items()}
        self._metrics.write(json.dumps(line) + "\n")
        # One event a step: an event for each scalar would cost a short step several percent.
        scalars = [Summary.Value(tag=tag_prefix + name, simple_value=value) for name, value in values.items()]
        writer: FileWriter = self._board._get_file_writer()
        writer.add_summary(Summary(value=scalars), step)


@contextmanager
def open_log(folder: RunFolder, step: int, total_steps: int | None) -> Iterator[RunLog | None]:
    """The run's log on rank 0, and None on the others."""
    if collectives.rank() == 0:
        with closing(RunLog(folder, step, total_steps)) as log:
            yield log
    else:
        yield None


def _trim(path: Path, step: int) -> None:
    if path.exists():
        with path.open("r+b") as lines:
            kept = 0
            for line in lines:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
                kept += len(line)
            lines.truncate(kept)
