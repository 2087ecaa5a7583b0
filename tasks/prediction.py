"""For `predict` on many inputs: which can be used, which rank takes each, and where their results go.

Inputs are checked first. One that is bad, then or later, does not stop the others, and all are named at the end.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from unraster.errors import OUT_OF_MEMORY, InputError
from unraster.graphs.writing import NAME, checked_suffix, span_of
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write, require_new, require_not_inputs
from unraster.tasks.application import Request
from unraster.tasks.sharding import ReportProgress, own_items


class Output(NamedTuple):
    path: Path
    part: Any = None  # which of its input's results this is, where there are several


class WorkItem(NamedTuple):
    """The work for one input."""

    source: Path  # as results and messages name it
    size: float  # in any unit of work
    outputs: list[Output]
    input: Any = None  # whatever the task needs to read it


# A job's results, each with its output. An InputError in their place is of a part that is bad.
type Predict = Callable[[WorkItem, ReportProgress], Iterable[tuple[Output, Any] | InputError]]
type Write = Callable[[Iterable[Any], Path], object]


def check_output_suffix(request: Request, suffixes: Sequence[str]) -> str:
    """The suffix of `--out`, for a task that has no use for `--index` and `--pixel-size`."""
    if request.indices is not None or request.pixel_size:
        raise InputError("--index and --pixel-size mean nothing to this model. Leave them out.")
    return checked_suffix(request.out, suffixes)


class PredictionRunner:
    """All ranks make one, and call its methods together. With `shared`, one file can hold all results."""

    def __init__(self, request: Request, *, shared: bool) -> None:
        self._request, self._shared = request, shared and NAME not in str(request.out)
        self._faults: list[str] = []
        self.written: list[Path] = []  # for each result, of all ranks
        self._skipped = 0
        self.numbered = False  # whether the files' names depend on which inputs are good
        if self._shared and not request.skip_existing:  # known now, and checking many inputs takes a while
            collectives.run_on_rank0(lambda: self._require_new([request.out]))

    def checked[Input, Found](self, inputs: Iterable[Input], check: Callable[[Input], Iterable[Found]]) -> list[Found]:
        """What `check` finds in the inputs for which it raises no InputError."""

        def check_all() -> list[Found]:
            found: list[Found] = []
            for each in tqdm(inputs, "Checking", unit="input", delay=2, mininterval=1, leave=False):
                with self._noting_faults(each):
                    found += list(check(each))
            return found

        return collectives.run_on_rank0(check_all)

    def run(self, jobs: list[WorkItem], predict: Predict, write: Write, read: Iterable[Path] = ()) -> None:
        """`write` puts results into a file. `read` are the input files, if there are others than the jobs' sources."""
        order = (_key(job.source, each.part) for job in list(jobs) for each in job.outputs)
        jobs, self._skipped = collectives.run_on_rank0(lambda: self._pending(jobs, read))
        if self._faults and jobs:
            print(f"{len(self._faults)} input(s) cannot be used, and will be named at the end.", file=sys.stderr)
        results = (
            (number, *result)
            for number, job, report in own_items(jobs, [job.size for job in jobs])
            for result in self._results(job, predict, report)
        )
        if self._shared:
            self._write_together(results, write, order)
        else:
            for number, output, result in results:
                with self._noting_faults(jobs[number].source):
                    write([result], output.path)
                    self.written.append(output.path)
        self.written = [path for share in collectives.all_gather(self.written) for path in share]

    def summary(self, what: str, notes: Iterable[str] = (), place: Path | None = None) -> str:
        """What to tell the user of the results, which are `what`. Raises the faults of any bad inputs."""
        lines = [f"Wrote {what} to {place or span_of(self.written)}"] if self.written else []
        lines += [f"Skipped {self._skipped} that were there already."] if self._skipped else []
        lines += notes
        if not (faults := list(dict.fromkeys(chain(*collectives.all_gather(self._faults))))):
            return "\n".join(lines)
        if self.written or self._skipped:
            if collectives.rank() == 0:
                print(*lines, sep="\n", file=sys.stderr)
            cure = "Mend them, and go on with --skip-existing" if self._can_continue else "Mend them"
            faults.insert(0, f"{len(faults)} input(s) gave no result. {cure}:")
        raise InputError("\n".join(faults))

    @property
    def _can_continue(self) -> bool:
        return self._request.out.suffix.lower() == ".jsonl" if self._shared else not self.numbered

    @contextmanager
    def _noting_faults(self, source: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._faults.append(str(error))
        except MemoryError:
            self._faults.append(f"{source} {OUT_OF_MEMORY}")

    def _require_new(self, paths: Iterable[Path]) -> None:
        cure = "--skip-existing to go on without them" if self._can_continue else "choose another --out"
        require_new(paths, self._request.overwrite, cure)

    def _pending(self, jobs: list[WorkItem], read: Iterable[Path]) -> tuple[list[WorkItem], int]:
        """The jobs with the outputs that are still to be made, and the number of the others."""
        request, paths = self._request, [each.path for job in jobs for each in job.outputs]
        require_not_inputs(paths, chain(read, (job.source for job in jobs)))
        if not request.skip_existing:
            self._require_new(paths)
            return jobs, 0
        if self._shared and request.out.is_file() and self._can_continue:
            there = {key for key, _ in _lines_of(request.out)}
            left = [[each for each in job.outputs if _key(job.source, each.part) not in there] for job in jobs]
        elif self._shared and request.out.is_file() and len(jobs) + len(self._faults) > 1:
            raise InputError(
                f"{request.out} holds the results of many inputs, and --skip-existing cannot tell which it lacks. Give "
                f"--overwrite; or put {NAME} in --out, for a file for each input."
            )
        else:
            left = [[each for each in job.outputs if not each.path.is_file()] for job in jobs]
        require_new((each.path for outputs in left for each in outputs), overwrite=True)
        pending = [
            job._replace(outputs=outputs, size=job.size * len(outputs) / len(job.outputs))
            for job, outputs in zip(jobs, left, strict=True)
            if outputs
        ]
        return pending, len(paths) - sum(map(len, left))

    def _results(self, job: WorkItem, predict: Predict, done: ReportProgress) -> Iterator[tuple[Output, Any]]:
        with self._noting_faults(job.source):
            for result in predict(job, done):
                if isinstance(result, InputError):
                    self._faults.append(str(result))
                else:
                    yield result

    def _write_together(self, results: Iterator[tuple[int, Output, Any]], write: Write, order: Iterable[Any]) -> None:
        """One process writes results as they come. Several hold them until all are there."""
        if collectives.world_size() > 1:
            results = iter(sorted(chain(*collectives.all_gather(list(results))), key=lambda each: each[0]))
        if collectives.rank() > 0 or (first := next(results, None)) is None:
            return

        def counted() -> Iterator[Any]:
            for _, output, result in chain([first], results):
                self.written.append(output.path)
                yield result

        out = self._request.out
        if not (self._request.skip_existing and out.is_file()):
            write(counted(), out)
            return
        with tempfile.TemporaryDirectory() as folder:
            write(counted(), more := Path(folder, out.name))
            _merge_lines(out, more, order)


def _key(source: object, index: object) -> tuple[str, object]:
    return os.path.abspath(str(source)), index  # noqa: PTH100 (it also takes `..` out, and follows no link)


def _lines_of(path: Path) -> Iterator[tuple[tuple[str, object], int]]:
    """For each line of a .jsonl of results, the input that it is of, and where it starts."""
    with path.open("rb") as file:
        while line := file.readline():
            try:
                record = json.loads(line)
                described = record.get("graph", record)
                source = Path(described["source"])
            except ValueError, KeyError, AttributeError, TypeError, RecursionError:
                raise InputError(
                    f"{path} is not what predict writes, so it cannot be continued. Choose another --out."
                ) from None
            if not source.is_absolute() and not source.exists() and not source.parent.is_file():
                raise InputError(
                    f"{path} has a result for {source}, which is not found from this working folder. Continue from "
                    "the folder in which it was begun, or choose another --out."
                )
            yield _key(source, described.get("index")), file.tell() - len(line)


def _merge_lines(out: Path, more: Path, order: Iterable[Any]) -> None:
    """Add the lines of `more` to `out`, in the order of the inputs. Lines of other inputs come first."""
    places = {key: place for place, key in enumerate(order)}
    lines = [
        (places.get(key, -1), side, start) for side, path in enumerate((out, more)) for key, start in _lines_of(path)
    ]
    with atomic_write(out) as partial, partial.open("wb") as merged, out.open("rb") as old, more.open("rb") as new:
        for _, side, start in sorted(lines):
            (file := (old, new)[side]).seek(start)
            merged.write(file.readline().rstrip(b"\r\n") + b"\n")
