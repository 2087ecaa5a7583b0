"""The options of `predict` that describe AFM stacks."""

from typing import Literal

from pydantic import Field, PositiveFloat

from unraster.configs.schema import Section


class AfmOptions(Section):
    """Each key is a flag of `unraster predict`, and a keyword of `Model.predict`."""

    pixel_size_y: PositiveFloat | None = Field(None, description="the pixel size along y, if pixels are not square")
    z_step: PositiveFloat | None = Field(None, description="angstrom between slices, in place of what is recorded")
    order: Literal["far-first", "near-first"] | None = Field(
        None, description="the order of the slices, in place of what is recorded"
    )
    axes: Literal["xyz", "yxz", "zxy", "zyx"] | None = Field(None, description="the order of a NumPy array's axes")
    simulate: bool = Field(False, description="in a .png, show a simulation of the molecule beside the scan")
