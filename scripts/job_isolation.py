"""An import-linter contract: only a job's own modules may import it. It covers every job in `unraster.jobs`."""

from typing import Any

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output

from unraster.jobs import JOBS


def job_of(module: str) -> str | None:
    """Return the job of a module such as `unraster.models.afm.base`, or None for a module of the core."""
    package, *path = module.split(".")
    return path[1] if package == "unraster" and len(path) > 1 and path[1] in JOBS else None


class JobIsolation(Contract):
    """Fails for each import of a job's module from the core or from another job."""

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: Any) -> ContractCheck:
        violations = sorted(
            (importer, imported)
            for imported in graph.modules
            if (job := job_of(imported))
            for importer in graph.find_modules_that_directly_import(imported)
            if job_of(importer) != job
        )
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for importer, imported in check.metadata["violations"]:
            output.print_error(f"{importer} imports {imported}, which belongs to the job {job_of(imported)}.")
