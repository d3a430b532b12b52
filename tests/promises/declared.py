"""Print the names that the importable pibridge declares to other programs, one to a line."""

import click

from pibridge.cli import cli
from pibridge.config import Project, Settings
from pibridge.model.profile import Profile
from pibridge.model.status import Status
from pibridge.server.tools import definitions


def of_command(name, command):
    yield f"command {name}"
    for parameter in command.params:
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            if isinstance(parameter, click.Option):
                yield f"flag {name} {spelling}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"flag {name} {spelling}={choice}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for below in command.list_commands(context):
            yield from of_command(f"{name} {below}", command.get_command(context, below))


def names():
    yield from of_command("pibridge", cli)
    for tool in definitions(Settings()):
        for argument, about in tool["inputSchema"]["properties"].items():
            yield f"argument {tool['name']} {argument}"
            yield from (
                f"argument {tool['name']} {argument}={one}" for one in about.get("enum", ())
            )
    for file, kind in (("config", Settings), ("project", Project), ("profile", Profile)):
        yield from (f"setting {file} {key}" for key in kind.__struct_encode_fields__)
    yield from (f"status {status}" for status in Status)


if __name__ == "__main__":
    print("\n".join(names()))
