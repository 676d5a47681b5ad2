"""Running a command without the seconds that a new process spends on imports."""

import json
from unittest import mock

from click.testing import CliRunner

from etl.cli import running
from etl.cli.main import cli


def invoke(*arguments, status=0):
    """The result has `stdout` and `stderr`. The tests' own logging stays as it is."""
    with mock.patch.object(running, "start_logging"):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def printed(*arguments, status=0):
    """The lines of JSON that the command prints."""
    return list(map(json.loads, invoke(*arguments, status=status).stdout.splitlines()))
