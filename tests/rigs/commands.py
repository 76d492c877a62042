"""The command line, run in the test's own process."""

from click.testing import CliRunner

from wattveil.cli import main


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
