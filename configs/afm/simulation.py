"""The keys of the simulator. They are also flags of `unraster simulate`."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from unraster.configs.afm.elements import Element, Elements
from unraster.configs.schema import Fraction, Section

TipName = Literal["CO", "Xe", "Cl"]


class SimulationConfig(Section):
    model_config = ConfigDict(use_attribute_docstrings=True)  # as the help of the flags

    tip: TipName = "CO"
    """What the tip ends in: `CO`, `Xe` or `Cl`."""
    stiffness: Annotated[float, Field(ge=0.05, le=30)] | None = None
    """Sideways stiffness of the probe in N/m. If unset, 0.25, or 0.5 for Cl."""
    charge: Annotated[float, Field(ge=-1, le=1)] | None = None
    """Charge of Xe (0.3) or Cl (-0.3) in e, or quadrupole moment of CO (-0.05) in e Å²."""
    amplitude: Annotated[float, Field(ge=0.2, le=4)] | None = None
    """Peak-to-peak amplitude in angstrom. If unset, 1."""
    z_step: Annotated[float, Field(ge=0.01, le=0.5)] | None = None
    """Height step between slices in angstrom. If unset, 0.1."""
    radii: dict[Element, Annotated[float, Field(ge=0.5, le=4)]] = Field(default_factory=dict)
    """Lennard-Jones radii in angstrom that replace the built-in ones, by element."""
    varied: bool = False
    """Draw all that is unset over the range of real scans, and twist and bend the molecules."""
    neighbours: Fraction | None = None
    """Fraction of scenes with neighbouring molecules. If unset, 0, or 0.28 when varied."""
    disorder: Annotated[float, Field(ge=0, le=0.1)] | None = None
    """Greatest random error of each atom's place, radius (Å) and charge (e). If unset, 0, or 0.04 when varied."""
    adatoms: Elements = ()
    """Metals, such as `Cu`, whose adatoms lie beside some molecules."""
    keep_orientation: bool = False
    """Turn molecules only about z, as for coordinates that lie on a substrate."""

    @property
    def neighbour_share(self) -> float:
        """The value of `neighbours`, or its default."""
        return self._or_default(self.neighbours, 0.28)

    @property
    def max_disorder(self) -> float:
        """The value of `disorder`, or its default."""
        return self._or_default(self.disorder, 0.04)

    def _or_default(self, value: float | None, when_varied: float) -> float:
        if value is not None:
            return value
        return when_varied if self.varied else 0.0
