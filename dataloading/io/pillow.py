"""Opening an image with Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image

from unraster.errors import InputError


@contextmanager
def open_pillow_image(source: Path | IO[bytes], formats: tuple[str, ...], name: object = None) -> Iterator[Image.Image]:
    """Open an image in one of Pillow's `formats`. A failure to open it, or to decode it in the block, is an InputError.

    Messages call the image `name`, or else by its path.
    """
    name = name or source
    try:
        with Image.open(source, formats=formats) as image:
            yield image
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(
            f"{name} declares more than {limit:,} pixels, which is the limit. Cut it into parts."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be read as an image ({error}). Check that it is whole.") from None
