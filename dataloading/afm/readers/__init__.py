"""Reading AFM stacks from files. Each format is one module here, which `base.FORMATS` imports when it is first asked.

docs/how-to/add-a-format.md shows how to add one.

The other modules are shared: `base` has the interfaces, `sources` finds the format of a path, `parts` picks from data
that has its own split, `joined` reads several files as one, `in_memory` holds small stacks, and `series` orders the
files of a stack that has one for each height.
"""
