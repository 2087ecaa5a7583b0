"""The public scans that the AFM benchmarks use, with the true molecule and near misses of each.

The near misses were written down before anything was fitted. Each has the truth's skeleton, or else is marked False.
"""

from typing import NamedTuple


class Case(NamedTuple):
    """A series, and the molecules that it is tested against."""

    file: str  # under the folder of AFM data
    truth: str
    near_misses: dict[str, bool]  # whether each has the true skeleton, and differs only in its elements


PTCDA = "O=C1OC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)OC5=O"
_PTCDA_MISSES = {
    "O=C1NC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)NC5=O": True,
    "O=C1OC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)NC5=O": True,
    "O=C1CC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)CC5=O": True,
    "O=C1OC(=O)c2cnc3c4ccc5c6c(cnc(c7ccc1c2c73)c64)C(=O)OC5=O": True,
    "O=C1OCc2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)COC5=O": False,
    "c1ccc2ccc3c4ccc5cccc6ccc(c7ccc1c2c73)c4c56": False,
    "O=C1OC(=O)c2ccc3c4cccc5c4c(ccc5)c4ccc1c2c43": False,
    "O=C1OC(=O)c2ccc3C(=O)OC(=O)c4ccc1c2c34": False,
    "c1cc2cccc3c4cccc5cccc(c(c1)c23)c54": False,
}
_BCB = "Clc1cc(Cl)cc(Br)c1"
_BCB_MISSES = {
    "Clc1cc(Cl)cc(Cl)c1": True,
    "Clc1cc(Br)cc(Br)c1": True,
    "Brc1cc(Br)cc(Br)c1": True,
    "Clc1cc(Cl)cc(I)c1": True,
    "Fc1cc(F)cc(Br)c1": True,
    "Cc1cc(C)cc(Br)c1": True,
    "Clc1cc(Cl)nc(Br)c1": True,
    "Clc1ccc(Br)c(Cl)c1": False,
    "Clc1cccc(Br)c1": False,
    "Clc1cccc(Cl)c1Br": False,
}
MEASURED = {
    "PTCDA": Case("real/ptcda_co.npz", PTCDA, _PTCDA_MISSES),
    "BCB": Case("real/bcb_co.npz", _BCB, _BCB_MISSES),
    "dibromopyrene": Case(
        "real/dibromopyrene_cu111.npz",
        "Brc1cc2ccc3cc(Br)cc4ccc(c1)c2c34",
        {
            "Clc1cc2ccc3cc(Cl)cc4ccc(c1)c2c34": True,
            "Ic1cc2ccc3cc(I)cc4ccc(c1)c2c34": True,
            "Cc1cc2ccc3cc(C)cc4ccc(c1)c2c34": True,
            "Oc1cc2ccc3cc(O)cc4ccc(c1)c2c34": True,
            "Brc1cc2cnc3cc(Br)cc4cnc(c1)c2c34": True,
            "OC(=O)c1cc2ccc3cc(Br)cc4ccc(c1)c2c34": False,
            "Brc1cc2ccc3cccc4ccc(c1)c2c34": False,
            "Brc1ccc2ccc3c(Br)ccc4ccc1c2c34": False,
            "Brc1ccc2c(c1)ccc1cc(Br)ccc12": False,
            "c1cc2ccc3cccc4ccc(c1)c2c34": False,
        },
    ),
    "terphenyl": Case(
        "real/terphenyl_pBr_mI_cu111.npz",
        "Brc1ccc(cc1)-c1ccc(cc1)-c1cccc(I)c1",
        {
            "Ic1ccc(cc1)-c1ccc(cc1)-c1cccc(Br)c1": True,
            "Brc1ccc(cc1)-c1ccc(cc1)-c1cccc(Br)c1": True,
            "Clc1ccc(cc1)-c1ccc(cc1)-c1cccc(I)c1": True,
            "Brc1ccc(cc1)-c1ccc(cc1)-c1cccc(C)c1": True,
            "Brc1ccc(cc1)-c1ccc(cc1)-c1ccc(I)cc1": False,
            "Brc1cccc(c1)-c1ccc(cc1)-c1cccc(I)c1": False,
            "Brc1ccc(cc1)-c1cccc(c1)-c1cccc(I)c1": False,
            "Brc1ccc(cc1)-c1ccc(cc1)-c1ccccc1": False,
            "c1ccc(cc1)-c1ccc(cc1)-c1cccc(I)c1": False,
            "Brc1ccc2cc3cc4cc(I)ccc4cc3cc2c1": False,
        },
    ),
}
SINGLE_SLICES = {"PTCDA": 6, "BCB": 6, "dibromopyrene": 7, "terphenyl": 8}  # those that show the bonds best, by eye
OTHER_SIMULATORS = {
    **{
        f"DFT PTCDA, {place}": Case(f"foreign/dft_ptcda_{place.lower()}_K14.npz", PTCDA, _PTCDA_MISSES)
        for place in ("gas", "Cu", "Ag")
    },
    "QUAM-AFM amide": Case("foreign/quam_cid31063821.npz", "CC1=NC=C(C=C1)C(=O)NC2=CC3=C(C=C2)OCO3", {}),
}
