"""The command line. Each command's module is loaded only when that command is used."""

import gc
import importlib
import sys

import click

from pibridge import __version__
from pibridge.errors import PibridgeError
from pibridge.system import paths, startup, waits
from pibridge.system.startup import drop_git_redirects
from pibridge.system.text import printable

_NOWHERE = "The current directory has been deleted. Change to one that exists."
_MODULES = {
    "tasks": ("exec", "result", "continue", "retry", "steer", "cancel"),
    "merge": ("merge", "undo", "commit", "try"),
    "status": ("status",),
    "diff_log": ("diff", "log"),
    "analytics": ("stats", "trial"),
    "watch": ("watch",),
    "review": ("review",),
    "cluster": ("cluster",),
    "chat": ("chat",),
    "demo": ("demo",),
    "serve": ("serve",),
    "maintenance": ("gc", "repair", "runtime", "profiles"),
    "setup": ("setup", "update", "doctor", "uninstall", "add", "remove"),
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="pibridge")
def cli() -> None:
    """Hand coding tasks to Pi workers, and merge only what a real command verified."""


def _say(activity: str) -> None:
    if activity:
        click.echo(f"pibridge: {printable(activity)}", err=True)


def main() -> None:
    gc.set_threshold(50_000)  # the usual collections take a tenth of a command's start-up
    startup.search_users_folders_last()
    startup.hear_exit_statuses()
    startup.hear_every_interrupt()
    drop_git_redirects()
    try:
        with waits.on_behalf_of(waits.WaitPolicy(say=_say)):
            cli(prog_name="pibridge")
    except PibridgeError as error:
        click.echo(f"pibridge: {printable(str(error))}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        is_nowhere = not error.filename and not paths.current_dir()
        click.echo(f"pibridge: {_NOWHERE if is_nowhere else printable(str(error))}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # spares the interpreter a last collection
