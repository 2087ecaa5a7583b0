"""Sharing the inputs of a prediction among the ranks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tqdm import tqdm

from unraster.runtime.distributed import collectives

type ReportProgress = Callable[[float], object]  # is called with each fraction of an item as that gets done


def own_items[Item](items: Sequence[Item], sizes: Sequence[float]) -> Iterator[tuple[int, Item, ReportProgress]]:
    """Yield this rank's items in order, each with its index and a callback for the progress bar of rank 0.

    `sizes` are the items' amounts of work, in any unit. The largest item goes to the rank with the least work, and
    so on.
    """
    rank, loads, indices = collectives.rank(), [0.0] * collectives.world_size(), []
    for index in sorted(range(len(items)), key=lambda index: -sizes[index]):
        idlest = loads.index(min(loads))
        loads[idlest] += sizes[index]
        if idlest == rank:
            indices.append(index)
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}]"
    with tqdm(desc="Predicting", total=loads[rank], bar_format=layout, disable=rank > 0, delay=2, mininterval=1) as bar:

        def advance(size: float, fraction: float) -> None:
            bar.update(min(fraction * size, loads[rank] - bar.n))

        for index in sorted(indices):
            yield index, items[index], partial(advance, sizes[index])


def map_over_ranks[Item, Result](
    function: Callable[[Item, ReportProgress], Result], items: Sequence[Item], sizes: Sequence[float]
) -> list[Result]:
    """Apply `function` to each item on one rank, and return all results in order on every rank."""
    own = {index: function(item, report) for index, item, report in own_items(items, sizes)}
    results = {index: result for share in collectives.all_gather(own) for index, result in share.items()}
    return [results[index] for index in range(len(items))]
