from typer.main import get_command

from edge.cli.main import app


def iter_commands(command, path):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, f"{path} {name}")


COMMANDS = dict(iter_commands(get_command(app), "edge"))


def test_every_command_has_help():
    assert [path for path, command in COMMANDS.items() if not command.help] == []


def test_every_parameter_has_help():
    undocumented = [
        f"{path} {parameter.name}"
        for path, command in COMMANDS.items()
        for parameter in command.params
        if not parameter.help
    ]
    assert undocumented == []
