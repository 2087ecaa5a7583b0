"""The options of `predict` and `identify` that describe AFM scans. Each key is a flag, and a keyword in Python."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unraster.configs.afm.simulation import TipName
from unraster.configs.schema import Section


class ScanOptions(Section):
    """What a file may leave unsaid."""

    pixel_size_y: PositiveFloat | None = Field(None, description="the pixel size along y, if pixels are not square")
    z_step: PositiveFloat | None = Field(None, description="angstrom between slices, in place of what is recorded")
    order: Literal["far-first", "near-first"] | None = Field(
        None, description="the order of the slices, in place of what is recorded"
    )
    axes: Literal["xyz", "yxz", "zxy", "zyx"] | None = Field(None, description="the order of a NumPy array's axes")
    scan_pass: PositiveInt | None = Field(None, description="the pass to read from a multi-pass Nanonis scan")


class AfmOptions(ScanOptions):
    """The options of `predict`, beside those that every job has."""

    simulate: bool = Field(False, description="in a .png, show the molecule's fitted simulation beside the scan")


class IdentifyOptions(ScanOptions):
    """The options of `identify`."""

    pixel_size: PositiveFloat | None = Field(None, description="in angstrom, for a scan that records none")
    index: NonNegativeInt | None = Field(None, description="the sample of a file that has several, counted from 0")
    tip: TipName = Field("CO", description="what the tip ends in (default: CO)")
    workers: PositiveInt | None = Field(None, description="processes that share the fits (default: one for each core)")
