"""The options of `predict` that only some jobs have."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from unraster.configs.schema import Section
from unraster.errors import InputError, OptionName, format_list
from unraster.jobs import JOB_OF_TASK, JOBS


def option_sections() -> dict[str, type[Section]]:
    """Return the options of each job that has any, by the job's name."""
    return {name: pkgutil.resolve_name(job.predict_options) for name, job in JOBS.items() if job.predict_options}


def parse_options(task_name: str | None, given: Mapping[str, Any], option_name: OptionName) -> Section:
    """Check the options that were given for a model of the built-in task `task_name`. None counts as not given."""
    section = option_sections().get(JOB_OF_TASK.get(task_name or "", ""), Section)
    if unknown := [
        option_name(key) for key, value in given.items() if value is not None and key not in section.model_fields
    ]:
        raise InputError(f"This model has no use for {format_list(unknown)}. Leave that out.")
    return validate_options(section, given, option_name)


def validate_options[Options: Section](
    section: type[Options], given: Mapping[str, Any], option_name: OptionName
) -> Options:
    """Return the `section` of the options that are not None, or raise InputError for the first that is wrong."""
    try:
        return section.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        details = error.errors()[0]
        name = option_name(str(details["loc"][0]))
        raise InputError(f"{name} is {details['input']!r}: {details['msg']}.") from None
