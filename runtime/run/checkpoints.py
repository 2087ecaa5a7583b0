"""Reading and writing a checkpoint file, in any released format. `TrainState.state_dict` gives its entries."""

import errno
import io
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import torch

from unraster.errors import InputError, RunError
from unraster.jobs import WEIGHTS_FOLDER, shipped_weights

FORMAT_VERSION = 4
type Checkpoint = dict[str, Any]

_CHECKSUM_COMMENT = b"unraster crc32 %08x"
_COMMENT_LENGTH = len(_CHECKSUM_COMMENT % 0)
# A zip archive ends with a record whose last two bytes give the length of the comment that follows it.
_END_RECORD_SIGNATURE = b"PK\5\6"
_END_RECORD_LENGTH = 22
_CHUNK_BYTES = 1 << 24


class DamagedCheckpointError(InputError):
    """A checkpoint that was cut or altered. One that is intact but cannot be used raises a plain InputError."""


def write_checkpoint(contents: Checkpoint, path: Path) -> None:
    """Write a checkpoint in the current format. The caller makes the write atomic."""
    path.write_bytes(serialise_checkpoint(contents))


def serialise_checkpoint(contents: Checkpoint) -> memoryview:
    """Return a checkpoint's bytes: torch's zip archive, with a checksum of the whole file as its comment."""
    # Through memory: on a full disk, torch's writer would hide the system's error behind one of its own.
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **contents}, buffer)
    buffer.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):  # or the first resume would find out
        raise RunError(
            f"The task's state holds {', '.join(sorted(unsafe))}, which a checkpoint cannot. "
            "Have state_dict give tensors and plain values, with float(), str() or tolist()."
        )
    buffer.seek(-2, io.SEEK_END)
    buffer.write(_COMMENT_LENGTH.to_bytes(2, "little"))
    buffer.write(_CHECKSUM_COMMENT % zlib.crc32(buffer.getbuffer()))
    return buffer.getbuffer()


def load_torch_file(path: Path) -> Any:
    """Verify a file that `torch.save` wrote, and load it to the CPU. No code in it can run."""
    if not path.is_file():
        names = " or ".join(shipped_weights())
        raise InputError(f"{path}: no such checkpoint. Give a .pt file, a run folder or the name {names}.")
    has_checksum = False
    try:
        with path.open("rb") as stream:
            has_checksum = _verify_archive(stream)
            stream.seek(0)
            return torch.load(stream, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # its type depends on which byte is wrong
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the file and the disk.") from None
        if has_checksum or isinstance(error, pickle.UnpicklingError):
            raise InputError(
                f"{path} is not a checkpoint: it holds more than tensors and plain values. Use another."
            ) from None
        raise DamagedCheckpointError(
            f"{path} is cut, damaged or not a checkpoint. Copy it again, or use another."
        ) from None


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of any released format, and return it with the entries of the current one."""
    contents = load_torch_file(path)
    if not isinstance(contents, dict) or not {"format_version", "config", "net"} <= contents.keys():
        raise InputError(f"{path} was not written by unraster. Give a .pt file from a run's checkpoints folder.")
    if contents["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {contents['format_version']}, from a later release. Upgrade unraster.")
    migrate(contents)
    return contents


def migrate(checkpoint: Checkpoint) -> None:
    """Give a checkpoint of an earlier format, in place, every entry of the current one.

    Only this function and `migrate_best_score` know the earlier formats. None stands for what they did not record.
    """
    version = checkpoint["format_version"]
    if version == 1:
        checkpoint |= {"validation_due": False, "skipped_in_a_row": 0, "ended_by_task": False}
        checkpoint |= {"data": {}, "computed_with": None}
        # It has only the best score so far, and not the step of that.
        checkpoint["scores"] = {}
    if version <= 2:
        checkpoint["stop_scores"] = checkpoint["scores"]  # one score both ranked checkpoints and stopped the run
    # Format 2 did not record the size or height steps of AFM scans. Earlier releases exported such weights as they
    # were, under a later format's number.
    if checkpoint["config"].get("task") == "afm":
        checkpoint["task"] = {"shape": None, "z_steps": None} | checkpoint["task"]
    if version <= 3:
        checkpoint.setdefault("monitor", None)
        # Minutes were turned into a number of steps once, and the threads were named only in a sentence.
        minutes, total_steps = checkpoint["config"]["train"].get("max_minutes"), checkpoint.get("total_steps")
        seconds = 60 * minutes * checkpoint["step"] / total_steps if minutes and total_steps else 0.0
        checkpoint["clock"] = {"seconds": seconds, "seconds_before_epoch": seconds}
        counts = re.findall(r"(\d+) (?:rank|thread)", checkpoint["computed_with"] or "")
        checkpoint["ranks"], checkpoint["threads"] = map(int, counts or (0, 0))


def migrate_best_score(checkpoint: Checkpoint, best: Checkpoint) -> None:
    """Give a checkpoint of format 1 the step of its best score, which only the run's best.pt, `best`, can tell."""
    if best["best"] is not None and not best["scores"] and not checkpoint["scores"]:
        checkpoint["scores"][best["step"]] = best["best"]


def find_checkpoint(model: Path, name: str) -> Path:
    """Return the file that `model` stands for: itself, or the shipped weights of that name.

    For a run folder it is the checkpoint `name`, such as best.pt, or last.pt if the run has no such file.
    """
    if not model.exists() and model.name in shipped_weights() and model.absolute().parent == Path.cwd():
        return WEIGHTS_FOLDER / f"{model.name}.pt"
    if not model.is_dir():
        return model
    wanted = model / "checkpoints" / name
    return wanted if wanted.exists() else wanted.with_name("last.pt")


def _verify_archive(stream: BinaryIO) -> bool:
    """Raise if a byte has changed, which torch.load would not notice. Return whether the file has our checksum."""
    size = stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        stream.seek(-_END_RECORD_LENGTH, io.SEEK_END)
        tail = stream.read()
        if tail.startswith(_END_RECORD_SIGNATURE) and tail.endswith(b"\0\0"):
            # It has no comment, as when its owner has saved it again. The members' own checksums remain.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            return False
    stream.seek(0)
    checksum = 0
    while (remaining := size - _COMMENT_LENGTH - stream.tell()) > 0:
        checksum = zlib.crc32(stream.read(min(remaining, _CHUNK_BYTES)), checksum)
    if stream.read() != _CHECKSUM_COMMENT % checksum:
        raise zipfile.BadZipFile
    return True
