"""Running the command in this process."""

import json

from typer.testing import CliRunner

from pgmm.cli.main import app


def run_command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


UNTUNED = "--beta", 0.9, "--smoothing", 0.1, "--restarts", 1


def dyads(*arguments):
    result = run_command("dyads", *arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout
