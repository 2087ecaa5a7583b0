"""Reading AFM stacks from files. Each format is one module here, which `base.FORMATS` imports when it is first asked.

docs/how-to/add-a-format.md shows how to add one.

The other modules are shared. `base` has the interfaces, `sources` finds the format of a path, `parts` picks from data
that has its own split, `joined` reads several files as one, and `in_memory` holds small stacks. For a stack that has
a file for each height, `slices` joins the images, `series` reads the names, `channels` finds the frequency shift,
`unfinished` cuts off lines that were not scanned, and `units` converts lengths. `margins` and `colour_maps` undo what
a plotting program has done to a picture.
"""
