"""The units of length in which instruments and their users write sizes and heights."""

ANGSTROMS_PER_UNIT = {
    "pm": 0.01,
    "A": 1.0,
    "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": 1.0,
    "\N{ANGSTROM SIGN}": 1.0,
    "Ang": 1.0,
    "ang": 1.0,
    "nm": 10.0,
    "um": 1e4,
    "\N{MICRO SIGN}m": 1e4,
    "\N{GREEK SMALL LETTER MU}m": 1e4,
    "m": 1e10,
}
ANGSTROMS_PER_METRE = ANGSTROMS_PER_UNIT["m"]
