"""For `predict`: which files there are, which rank takes each, and where its answer goes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..dataloading.layouts import find_images, require_apart
from ..errors import InputError
from ..graphs.writing import Answer, checked_suffix, destinations, summary, write_answers, write_graphs
from ..runtime import collectives
from .application import Request


class Job(NamedTuple):
    name: str
    files: tuple[Path, ...]
    out: Path


def checked_out(request: Request, suffixes: Sequence[str], read: Iterable[Path]) -> str:
    """The suffix of `--out`, for a task that has no use for `--index` and `--pixel-size`."""
    if request.indices is not None or request.pixel_size:
        raise InputError("--index and --pixel-size mean nothing to this model. Leave them out.")
    destinations(request.out, [""], read)
    return checked_suffix(request.out, suffixes)


def images_of(request: Request) -> list[tuple[Path, ...]]:
    found = [files for path in request.inputs for files in find_images(path).values()]
    if request.indices and not 0 <= min(request.indices) <= max(request.indices) < len(found):
        raise InputError(f"There are {len(found)} images, so --index takes 0 to {len(found) - 1}.")
    return found if request.indices is None else [found[index] for index in request.indices]


def jobs_for(request: Request, suffixes: Sequence[str]) -> list[Job]:
    if request.indices is not None:
        raise InputError("--index picks stacks from a file of many. Name the images that you want instead.")
    checked_suffix(request.out, suffixes)
    found = [each for path in request.inputs for each in find_images(path).items()]
    read = [file for _, files in found for file in files]
    require_apart(read, paths := destinations(request.out, [name for name, _ in found], read))
    return [Job(*each, path) for each, path in zip(found, paths, strict=True)]


@contextmanager
def shared_out(sizes: Sequence[float]) -> Iterator[tuple[list[int], Callable[[int], Callable[[float], object]]]]:
    """This rank's jobs; and for a job's number, something to tell each share of it to as it gets done."""
    rank, loads, mine = collectives.rank(), [0.0] * collectives.world_size(), []
    for number in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        idlest = loads.index(min(loads))
        loads[idlest] += sizes[number]
        mine += [number] * (idlest == rank)
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}]"
    with tqdm(desc="Predicting", total=loads[rank], bar_format=layout, disable=rank > 0, delay=2, mininterval=1) as bar:
        yield sorted(mine), lambda number: lambda share: bar.update(min(share * sizes[number], loads[rank] - bar.n))
    collectives.gather(None)  # all is done only when the slowest rank is


def deliver(jobs: list[Job], sizes: Sequence[float], answer: Callable[[int, Callable[[float], object]], Answer]) -> str:
    """`answer` is given a job's number, and something to tell each share of that job to as it gets done."""
    paths = [job.out for job in jobs]
    with shared_out(sizes) as (mine, advance):
        answers = (answer(number, advance(number)) for number in mine)
        if collectives.world_size() > 1 and len(set(paths)) < len(paths):
            shares = collectives.gather({number: each.graph for number, each in zip(mine, answers, strict=True)})
            graphs = {number: graph for share in shares for number, graph in share.items()}
            collectives.from_first_rank(lambda: write_graphs((graphs[number] for number in sorted(graphs)), paths))
        else:
            write_answers(answers, [paths[number] for number in mine])
    return summary(paths)
