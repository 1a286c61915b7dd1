"""What holds for every operator's command."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from scrapy_fleet.cli.main import app
from tests.operations.tools import report, run
from tests.support.servers import free_port

MANUAL = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
OPERATIONS = [
    "status",
    "failed list walker",
    "failed retry walker",
    "pause walker example.com",
    "resume walker",
    "limit walker example.com --delay 1",
    "restart walker",
    "doctor",
    "reset walker --yes",
]


def leaves(command, name="fleet"):
    for part, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {part}")
    if not hasattr(command, "commands"):
        yield name, command


def test_the_manual_has_every_command_and_option():
    sections = re.split(r"^## ", MANUAL, flags=re.MULTILINE)
    common = sections[0]
    for name, command in leaves(get_command(app)):
        heading = f"`{' '.join(name.split()[:2])}`"
        (section,) = (text for text in sections[1:] if heading in text.partition("\n")[0])
        assert name in section
        for options in (parameter.opts for parameter in command.params):
            if options[0].startswith("-"):
                assert any(option in section + common for option in options), (name, options)
        assert "Example: fleet" in command.help


def test_the_manual_has_every_field_of_the_status(fleet):
    assert [field for field in report(fleet) if f"`{field}`" not in MANUAL] == []


def test_none_imports_scrapy_or_runs_keys(fleet):
    fleet.env["PYTHONPROFILEIMPORTTIME"] = "1"
    fleet.seed("http://127.0.0.1:1/")
    logs = [run(fleet, *line.split()).stderr for line in OPERATIONS]
    logs.append(run(fleet, "wait", "walker", "--timeout", 0, code=3).stderr)
    logs.append(run(fleet, "dashboard", "--redis", "no URL", code=1).stderr)
    for log in logs:
        imported = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
        assert "redis" in imported
        assert not imported & {"scrapy", "twisted"}
    assert "cmdstat_keys" not in fleet.client.info("commandstats")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("status --redis redis://:s3cret@127.0.0.1:{port}", 1, "refused"),
        ("wait walker --redis redis://:s3cret@127.0.0.1:{port}", 1, "refused"),
        ("seed http://127.0.0.1:{port}/a http://127.0.0.1:{port}/b", 2, "a spider's name"),
        ("limit walker --delay 1", 2, "name the host"),
        ("limit walker example.com --delay nan", 2, "--delay"),
        ("limit walker example.com --delay 1 --clear", 2, "--clear"),
    ],
)
def test_an_error_is_one_line(fleet, line, code, words):
    (error,) = run(fleet, *line.format(port=free_port()).split(), code=code).stderr.splitlines()
    assert words in error and "s3cret" not in error
    assert fleet.client.dbsize() == 0
