"""The checkpoint file. docs/formats.md lists what it holds."""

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

_SEAL = b"unraster crc32 %08x"
_SEAL_LENGTH = len(_SEAL % 0)


class DamagedCheckpointError(InputError):
    """A file that was cut or altered, unlike one that is whole but cannot be used."""


def write_checkpoint(contents: Checkpoint, path: Path) -> None:
    path.write_bytes(serialise_checkpoint(contents))


def serialise_checkpoint(contents: Checkpoint) -> memoryview:
    """torch's zip archive, with a checksum of the whole file as its comment."""
    # Through memory: on a full disk, torch's writer would hide the system's error behind one of its own.
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **contents}, buffer)
    buffer.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):  # or the first resume would find out
        raise RunError(
            f"The task's state holds {', '.join(sorted(foreign))}, which a checkpoint cannot. "
            "Have state_dict give tensors and plain values, with float(), str() or tolist()."
        )
    buffer.seek(-2, io.SEEK_END)
    buffer.write(_SEAL_LENGTH.to_bytes(2, "little"))  # an archive ends with its comment's length
    buffer.write(_SEAL % zlib.crc32(buffer.getbuffer()))
    return buffer.getbuffer()


def load_plain(path: Path) -> Any:
    """What torch.save wrote, if it is whole, on the CPU. No code in it can run."""
    if not path.is_file():
        names = " or ".join(shipped_weights())
        raise InputError(f"{path}: no such checkpoint. Give a .pt file, a run folder or the name {names}.")
    sealed = False
    try:
        with path.open("rb") as stream:
            sealed = _verify(stream)
            stream.seek(0)
            return torch.load(stream, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # which of a dozen depends on the byte that is wrong
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the file and the disk.") from None
        if sealed or isinstance(error, pickle.UnpicklingError):
            raise InputError(
                f"{path} is not a checkpoint: it holds more than tensors and plain values. Use another."
            ) from None
        raise DamagedCheckpointError(
            f"{path} is cut, damaged or not a checkpoint. Copy it again, or use another."
        ) from None


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of any released format."""
    contents = load_plain(path)
    if not isinstance(contents, dict) or not {"format_version", "config", "net"} <= contents.keys():
        raise InputError(f"{path} was not written by unraster. Give a .pt file from a run's checkpoints folder.")
    if contents["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {contents['format_version']}, from a later release. Upgrade unraster.")
    migrate(contents)
    return contents


def migrate(checkpoint: Checkpoint) -> None:
    """Give a checkpoint of an earlier format, in place, every entry of the current one.

    This is the only code that knows the earlier formats. None stands for what they did not record.
    """
    version = checkpoint["format_version"]
    if version == 1:
        checkpoint |= {"validation_due": False, "skipped_in_a_row": 0, "ended_by_task": False}
        checkpoint |= {"data": {}, "computed_with": None}
        # It has only the best score so far, and not the step of that.
        checkpoint["scores"] = {}
    if version <= 2:
        checkpoint["stop_scores"] = checkpoint["scores"]  # one score both ranked checkpoints and stopped the run
        if "measured" in checkpoint["task"]:  # a model of stacks, which did not record their size or height steps
            checkpoint["task"] = {"shape": None, "z_steps": None} | checkpoint["task"]
    if version <= 3:
        checkpoint.setdefault("monitor", None)
        # Minutes were turned into a number of steps once, and the threads were named only in a sentence.
        minutes, total_steps = checkpoint["config"]["train"].get("max_minutes"), checkpoint.get("total_steps")
        seconds = 60 * minutes * checkpoint["step"] / total_steps if minutes and total_steps else 0.0
        checkpoint["clock"] = {"seconds": seconds, "seconds_before_epoch": seconds}
        counts = re.findall(r"(\d+) (?:rank|thread)", checkpoint["computed_with"] or "")
        checkpoint["ranks"], checkpoint["threads"] = map(int, counts or (0, 0))


def find_checkpoint(model: Path, name: str) -> Path:
    """`model` itself, the shipped weights of that name, or in a run folder the checkpoint `name` if it has that."""
    if not model.exists() and model.name in shipped_weights() and model.absolute().parent == Path.cwd():
        return WEIGHTS_FOLDER / f"{model.name}.pt"
    if not model.is_dir():
        return model
    wanted = model / "checkpoints" / name
    return wanted if wanted.exists() else wanted.with_name("last.pt")


def _verify(stream: BinaryIO) -> bool:
    """Whether it is as we wrote it, or raises. torch.load would take a changed byte in silence."""
    size = stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        stream.seek(-22, io.SEEK_END)
        if stream.read(4) == b"PK\5\6" and stream.read()[-2:] == b"\0\0":
            # No comment: format 1, or a file that its owner has saved again. The members' own checksums remain.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
            return False
    stream.seek(0)
    checksum = 0
    while (left := size - _SEAL_LENGTH - stream.tell()) > 0:
        checksum = zlib.crc32(stream.read(min(left, 1 << 24)), checksum)
    if stream.read() != _SEAL % checksum:
        raise zipfile.BadZipFile
    return True
