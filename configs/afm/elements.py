"""The periodic table, as far as configs and molecules need it."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from unraster.configs.schema import as_list

# The index is the atomic number; 0 pads the rows of a file.
SYMBOLS = tuple(
    """X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr
    Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au
    Hg Tl Pb Bi Po At Rn""".split()  # noqa: SIM905 (a table, easier to read so)
)

_NON_METALS = "H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn"
METALS = frozenset(number for number, symbol in enumerate(SYMBOLS) if number and symbol not in _NON_METALS.split())

_MAIN_GROUPS = (("C", "Si", "Ge"), ("N", "P", "As"), ("O", "S", "Se", "Te"), ("F", "Cl", "Br", "I"))

# Covalent radii in angstrom.
BOND_RADII = {"H": 0.32, "B": 0.82, "C": 0.77, "N": 0.75, "O": 0.73, "F": 0.71}
BOND_RADII |= {"Si": 1.11, "P": 1.06, "S": 1.02, "Cl": 0.99, "Br": 1.14, "I": 1.33}
METAL_BOND_RADIUS = 1.35  # stands in for any other element where a simulation needs its bonds
BOND_FACTOR = 1.2  # two atoms are bonded when they are nearer than so many times the sum of their radii


def element_symbol(element: str) -> str:
    """Return the usual symbol for a symbol in any letter case, or for an atomic number. Raises ValueError."""
    if element.isdecimal() and 0 < int(element) < len(SYMBOLS):
        return SYMBOLS[int(element)]
    if element.capitalize() in SYMBOLS[1:]:
        return element.capitalize()
    raise ValueError(f"{element!r} is no element; give a symbol such as Cl, or an atomic number")


def most_similar_element(element: str, known: Sequence[str]) -> str:
    """Return `element` if it is `known`, or else the nearest of its group, or else carbon, or else the first."""
    group = next((group for group in _MAIN_GROUPS if element in group), (element,))
    relatives = sorted(group, key=lambda relative: abs(group.index(relative) - group.index(element)))
    return next(candidate for candidate in (*relatives, "C", *known) if candidate in known)


Element = Annotated[str, AfterValidator(element_symbol)]
Elements = Annotated[tuple[Element, ...], BeforeValidator(as_list)]
