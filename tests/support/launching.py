"""Starting a run under each launcher, finding its processes, and comparing what two runs left. Tests use it too."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import torch

LAUNCHERS = ("plain", "spawn", "torchrun", "two-nodes", "srun")
_MARK = "UNRASTER_LAUNCH"


class Launch:
    """A script and its flags, on `ranks` ranks of one thread. `two-nodes` is two torchruns on loopback."""

    def __init__(
        self,
        launcher: str,
        ranks: int,
        words: Sequence[object],
        *,
        options: Sequence[object] = (),
        prefix: Sequence[object] = (),
        env: Mapping[str, object] = {},
    ) -> None:
        self._launcher, self._mark = launcher, uuid.uuid4().hex
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed on exit)
        variables = os.environ | {_MARK: self._mark, "OMP_NUM_THREADS": "1"} | {k: str(v) for k, v in env.items()}
        self.started = [
            subprocess.Popen(
                [str(word) for word in (*prefix, *command)],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
            for command in _commands(launcher, ranks, words, options)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.send("everyone", signal.SIGKILL)
        for each in self.started:
            each.wait()
        self._output.close()

    @property
    def output(self) -> str:
        self._output.seek(0)
        return self._output.read()

    def processes(self) -> list[psutil.Process]:
        """Also those whose parent has died, and those that slurmd has started."""
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get(_MARK) == self._mark]

    def ranks(self) -> list[psutil.Process]:
        if self._launcher == "plain":
            return [psutil.Process(each.pid) for each in self.started]
        found = []
        for each in self.processes():
            with suppress(psutil.Error):
                command, parent = each.cmdline(), psutil.Process(each.ppid())
                started_here = each.pid in [own.pid for own in self.started]
                python = command[:1] == [sys.executable] and "resource_tracker" not in " ".join(command)
                if python and not started_here and command != parent.cmdline():  # a fork is a loader worker
                    found.append(each)
        return found

    def send(self, target: str, number: int, which: int = -1) -> None:
        """To a `launcher`, to its process `group` as a terminal does, to one `rank`, or to `everyone` as SLURM does."""
        launcher = self.started[which % len(self.started)].pid
        ranks = [each.pid for each in self.ranks()] if target == "rank" else []
        everyone = [each.pid for each in self.processes()] if target == "everyone" else []
        chosen = {"launcher": [launcher], "group": [-launcher], "everyone": everyone}
        for pid in chosen.get(target, [ranks[which % len(ranks)]] if ranks else [launcher]):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def running(self) -> bool:
        return any(each.poll() is None for each in self.started)

    def until(self, reached: Callable[[], object], seconds: float = 120, every: float = 0.01) -> None:
        end = time.monotonic() + seconds
        while not reached():
            if not self.running() or time.monotonic() > end:
                raise TimeoutError(f"What was waited for did not come:\n{self.output}")
            time.sleep(every)

    def wait(self, seconds: float = 180) -> int:
        """Until no process is left. Gives the first launcher's exit status."""
        end = time.monotonic() + seconds
        while self.running() or self.processes():
            if time.monotonic() > end:
                raise TimeoutError(f"Still there after {seconds} s: {self.processes()}\n{self.output}")
            time.sleep(0.05)
        return self.started[0].wait()


def _commands(launcher: str, ranks: int, words: Sequence[object], options: Sequence[object]) -> list[list[object]]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", *options]
    if launcher == "two-nodes":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            meeting = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
        shares = (ranks // 2, ranks - ranks // 2)
        return [[*torchrun, *meeting, "--node-rank", n, "--nproc-per-node", shares[n], *words] for n in (0, 1)]
    return [
        {
            "plain": [sys.executable, *words],
            "spawn": [sys.executable, *words, "--nproc_per_node", ranks],
            "torchrun": [*torchrun, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", ranks, *words],
            "srun": ["srun", "--ntasks", ranks, "--kill-on-bad-exit", *options, sys.executable, *words],
        }[launcher]
    ]


def last_logged_step(folder: Path) -> int:
    with suppress(OSError, ValueError, IndexError):
        return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    return 0


def differences(one: Path, other: Path) -> list[str]:
    """Between two run folders: the logs, and every bit of the last and the best checkpoint but for their configs."""
    found = [] if len({(each / "metrics.jsonl").read_bytes() for each in (one, other)}) == 1 else ["metrics.jsonl"]
    for name in ("last.pt", "best.pt"):
        first, second = (torch.load(each / "checkpoints" / name, weights_only=True) for each in (one, other))
        found += [f"{name}: {key}" for key in first if key != "config" and not equal(first[key], second[key])]
    return found


def equal(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor):
        return torch.equal(one, other)
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(equal(one[key], other[key]) for key in one)
    return one == other
