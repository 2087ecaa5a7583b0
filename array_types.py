"""Names for the kinds of NumPy array that signatures use."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]
