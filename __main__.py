"""`python -m unraster`, which is also what `torchrun -m unraster train ...` starts."""

import sys

from unraster.commands import main

if __name__ == "__main__":
    sys.exit(main())
