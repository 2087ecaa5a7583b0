"""Turning the exceptions of a file's decoder into messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unraster.errors import OUT_OF_MEMORY, InputError
from unraster.graphs.coordinates.crs import GeographyError


@contextmanager
def explain_read_errors(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises in the block into an InputError that names `path`."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} {OUT_OF_MEMORY}") from None
    except (FormatError, GeographyError) as error:
        raise InputError(f"{path}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None
    except Exception as error:  # each decoder has errors of its own
        raise InputError(f"{path} cannot be read ({error.__cause__ or error}). Check that it is whole.") from None


class FormatError(ValueError):
    """What is wrong with a file, and the cure. The caller adds the file's name and the last full stop."""
