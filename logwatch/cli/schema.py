"""``logwatch schema``: print the JSON Schema of the report."""

import json

from logwatch.cli.console import write
from logwatch.report.json import json_schema


def schema_command() -> None:
    """Print the JSON Schema of `explain --format json`.

    \b
    Examples:
      logwatch schema > report.schema.json
    """
    write([json.dumps(json_schema(), indent=2), "\n"])
