"""Running `predict` on many inputs: checking them, sharing them among the ranks, and writing their results.

A bad input does not stop the others, whether it fails its check or later. All bad ones are named at the end.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from unraster.errors import OUT_OF_MEMORY, InputError
from unraster.runtime.distributed import collectives
from unraster.runtime.files import require_new, require_not_inputs
from unraster.runtime.output_names import NAME_PLACEHOLDER, format_path_range, require_suffix
from unraster.tasks.application import Request
from unraster.tasks.jsonl_results import index_results, merge_results, result_key
from unraster.tasks.sharding import ReportProgress, own_items


class Output(NamedTuple):
    """Where one result is to be written."""

    path: Path
    part: Any = None  # which result of its input this is, where there are several: a sample's index or a map's name


class WorkItem(NamedTuple):
    """One input, and the results to make of it."""

    source: Path  # as results and messages name it
    size: float  # the amount of work in any unit, by which the ranks' shares are balanced
    outputs: list[Output]
    input: Any = None  # whatever the task needs to read it


# Gives an item's results, each after its output. An InputError in the place of such a pair reports one bad part.
type PredictItem = Callable[[WorkItem, ReportProgress], Iterable[tuple[Output, Any] | InputError]]
# Writes one or more results into one file.
type WriteResults = Callable[[Iterable[Any], Path], object]


class _Result(NamedTuple):
    item_index: int
    path: Path
    value: Any


def check_output_suffix(request: Request, suffixes: Sequence[str]) -> str:
    """Return the suffix of `--out`, which must be one of `suffixes`, and refuse `--index` and `--pixel-size`."""
    if request.indices is not None or request.pixel_size:
        index, pixel_size = request.option_name("index"), request.option_name("pixel_size")
        raise InputError(f"{index} and {pixel_size} mean nothing to this model. Leave them out.")
    return require_suffix(request.out, suffixes)


class PredictionRunner:
    """Runs one request, obeying its `overwrite` and `skip_existing`. Call `check_inputs`, `run` and `summarise`.

    Every rank creates one, and all call its methods together. `shared` says that the format of `--out` can hold all
    results in one file, which it then does unless its name has `{name}` in it.
    """

    def __init__(self, request: Request, *, shared: bool) -> None:
        self._request = request
        self._single_file = shared and NAME_PLACEHOLDER not in str(request.out)
        self._errors: list[str] = []  # of this rank
        self._skipped = 0
        self.written_paths: list[Path] = []  # after `run`, the file of each result of all ranks
        self.has_numbered_outputs = (
            False  # set it if the files' names depend on which inputs are good, so that none can be skipped
        )
        if self._single_file and not request.skip_existing:  # fail now, as checking many inputs takes a while
            collectives.run_on_rank0(lambda: self._require_new([request.out]))

    def check_inputs[Input, Item](
        self, inputs: Iterable[Input], check: Callable[[Input], Iterable[Item]]
    ) -> list[Item]:
        """Call `check` on each input, on rank 0, and return all the items that it gives on every rank.

        An input for which it raises an InputError gives no item, and is reported by `summarise`.
        """

        def check_all() -> list[Item]:
            items: list[Item] = []
            for source in tqdm(inputs, "Checking", unit="input", delay=2, mininterval=1, leave=False):
                with self._record_errors(source):
                    items += list(check(source))  # all of its items or none
            return items

        return collectives.run_on_rank0(check_all)

    def run(self, items: list[WorkItem], predict: PredictItem, write: WriteResults, read: Iterable[Path] = ()) -> None:
        """Predict each item on one rank, and write its results.

        No result may replace an input. `read` lists any input files other than the items' sources.
        """
        pending, self._skipped = collectives.run_on_rank0(lambda: self._find_pending(items, read))
        if self._errors and pending:
            print(f"{len(self._errors)} input(s) cannot be used, and will be named at the end.", file=sys.stderr)
        results = self._predict_share(pending, predict)
        if self._single_file:
            self._write_single_file(results, write, items)
        else:
            for result in results:
                with self._record_errors(pending[result.item_index].source):
                    write([result.value], result.path)
                    self.written_paths.append(result.path)
        self.written_paths = list(chain(*collectives.all_gather(self.written_paths)))

    def summarise(self, what: str, notes: Iterable[str] = (), place: Path | None = None) -> str:
        """Return the message "Wrote `what` to `place`" with `notes` below it. `place` defaults to the files written.

        If any input was bad, print that message and raise an InputError that names them all.
        """
        lines = []
        if self.written_paths:
            lines.append(f"Wrote {what} to {place or format_path_range(self.written_paths)}")
        if self._skipped:
            lines.append(f"Skipped {self._skipped} that were there already.")
        lines += notes
        errors = list(dict.fromkeys(chain(*collectives.all_gather(self._errors))))
        if not errors:
            return "\n".join(lines)
        if self.written_paths or self._skipped:
            if collectives.rank() == 0:
                print(*lines, sep="\n", file=sys.stderr)
            cure = "Mend them, and go on with --skip-existing" if self._can_continue else "Mend them"
            errors.insert(0, f"{len(errors)} input(s) gave no result. {cure}:")
        raise InputError("\n".join(errors))

    @property
    def _can_continue(self) -> bool:
        """Whether `--skip-existing` could tell which results exist."""
        return self._request.out.suffix.lower() == ".jsonl" if self._single_file else not self.has_numbered_outputs

    @contextmanager
    def _record_errors(self, source: object) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._errors.append(str(error))
        except MemoryError:
            self._errors.append(f"{source} {OUT_OF_MEMORY}")

    def _require_new(self, paths: Iterable[Path]) -> None:
        cure = "--skip-existing to go on without them" if self._can_continue else "choose another --out"
        require_new(paths, self._request.overwrite, cure)

    def _find_pending(self, items: list[WorkItem], read: Iterable[Path]) -> tuple[list[WorkItem], int]:
        """Return the items with only their missing outputs, and the number of outputs that are skipped."""
        paths = [output.path for item in items for output in item.outputs]
        require_not_inputs(paths, chain(read, (item.source for item in items)))
        if not self._request.skip_existing:
            self._require_new(paths)
            return items, 0
        exists = self._make_existence_test(len(items) + len(self._errors))
        pending = []
        for item in items:
            if missing := [output for output in item.outputs if not exists(item, output)]:
                pending.append(item._replace(outputs=missing, size=item.size * len(missing) / len(item.outputs)))
        missing_paths = [output.path for item in pending for output in item.outputs]
        require_new(missing_paths, overwrite=True)  # they must still be writable
        return pending, len(paths) - len(missing_paths)

    def _make_existence_test(self, input_count: int) -> Callable[[WorkItem, Output], bool]:
        out = self._request.out
        if self._single_file and out.is_file():
            if self._can_continue:
                existing = {key for key, _ in index_results(out)}
                return lambda item, output: result_key(item.source, output.part) in existing
            if input_count > 1:
                raise InputError(
                    f"{out} holds the results of many inputs, and --skip-existing cannot tell which it lacks. Give "
                    f"--overwrite; or put {NAME_PLACEHOLDER} in --out, for a file for each input."
                )
        return lambda _, output: output.path.is_file()

    def _predict_share(self, items: list[WorkItem], predict: PredictItem) -> Iterator[_Result]:
        for index, item, report_progress in own_items(items, [item.size for item in items]):
            with self._record_errors(item.source):
                for outcome in predict(item, report_progress):
                    if isinstance(outcome, InputError):
                        self._errors.append(str(outcome))
                    else:
                        output, value = outcome
                        yield _Result(index, output.path, value)

    def _write_single_file(self, results: Iterator[_Result], write: WriteResults, all_items: list[WorkItem]) -> None:
        """One rank writes its results as they come. Several hold theirs in memory, and then rank 0 writes them."""
        if collectives.world_size() > 1:
            gathered = chain(*collectives.all_gather(list(results)))
            results = iter(sorted(gathered, key=lambda result: result.item_index))
        if collectives.rank() > 0 or (first := next(results, None)) is None:
            return

        def values() -> Iterator[Any]:
            for result in chain([first], results):
                self.written_paths.append(result.path)
                yield result.value

        out = self._request.out
        if not (self._request.skip_existing and out.is_file()):
            write(values(), out)
            return
        with tempfile.TemporaryDirectory() as folder:
            additions = Path(folder, out.name)
            write(values(), additions)
            order = (result_key(item.source, output.part) for item in all_items for output in item.outputs)
            merge_results(out, additions, order)
