"""Reading AFM stacks from files. Each format is one module here, which `base.FORMATS` imports when it is first asked.

To add a format, add a module with a registered `StackFormat`. Nothing else needs editing:

    @FORMATS.register("acme")
    class AcmeFormat(StackFormat):
        suffixes = (".acme",)

        def open(self, source: Source, options: ReadOptions) -> StackFile:
            import acme  # a slow or optional library is imported here, as all formats are loaded together

            scan = acme.read(source.path)
            return InMemoryStacks(source.path, scan.values[None], spacing=scan.pixel_size, heights=scan.heights)

The other modules are shared: `base` has the interfaces, `sources` finds the format of a path, `parts` picks from data
that has its own split, `joined` reads several files as one, `in_memory` holds small stacks, and `series` orders the
files of a stack that has one for each height.
"""
