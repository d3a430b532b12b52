"""The README and the manual, checked against the product."""

import pkgutil
import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest
from harness import FIX

from pibridge.cli import cli
from pibridge.config import Project, Settings, load_project, load_settings
from pibridge.config.chat import Chat, ChatGroup, read_chat
from pibridge.model.profile import Profile
from pibridge.model.request import Request
from pibridge.model.status import Status
from pibridge.server.tools import TOOLS
from pibridge.supervisor import plans

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
EVERYTHING = "\n".join(TEXTS.values())


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def subcommand(words):
    command = cli
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command, words = command.get_command(click.Context(command), words[0]), words[1:]
        assert command
    return command, words


@pytest.mark.parametrize(
    "example", re.findall(r"(?m)(?:^|&& )pibridge (.*)", "".join(blocks(EVERYTHING, "sh")))
)
def test_an_example_parses(example):
    command, arguments = subcommand(shlex.split(example, comments=True))
    assert command.make_context("pibridge", arguments)


def test_commands_named_in_prose_have_the_flags_named_with_them():
    mentions = re.findall(r"`pibridge ([a-z][^`]*)`", EVERYTHING)
    for mention in mentions:
        command, rest = subcommand(mention.split())
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(rest))) <= known, mention
    assert {mention.split()[0] for mention in mentions} == set(cli.list_commands(None))


@pytest.mark.all_real
def test_the_readmes_task_runs_and_reports_as_shown(world):
    world.script(FIX)
    (shown,) = blocks(TEXTS["README.md"], "text")
    example = re.search(r'(?m)^pibridge (exec "Fix add".*)', TEXTS["README.md"])[1]
    done = world.cli(*shlex.split(example.replace("Fix add", "Fix add [script 0]")))

    def shape(report):
        return [re.match(r"t-|  |[-+@ ]|[^:]+:", line)[0] for line in report.splitlines()]

    assert done.returncode == 0
    assert list(dict.fromkeys(shape(done.stdout))) == list(dict.fromkeys(shape(shown)))


@pytest.mark.parametrize("example", blocks(EVERYTHING, "toml"))
def test_a_settings_example_loads(in_process, example):
    if example.startswith(("verify", "# .pibridge.toml")):
        in_process.write({".pibridge.toml": example})
        assert load_project(in_process.repo) != Project()
    elif example.startswith("[[tasks]]"):
        assert plans.members_of(Request(""), tomllib.loads(example)["tasks"])
    else:
        in_process.configure()
        in_process.config.write_text(example)
        settings = load_settings()
        assert settings != Settings()
        assert settings.chat is None or read_chat(settings.chat).groups


def test_every_tool_argument_status_and_key_is_documented():
    arguments = {name: tool.arguments.__struct_encode_fields__ for name, tool in TOOLS.items()}
    options = [name for name in arguments.pop("pi_execute") if name != "task"]
    expected = {
        "mcp-tools.md": [*TOOLS, "task", *(name for names in arguments.values() for name in names)],
        "task-options.md": options,
        "statuses.md": Status,
        "configuration.md": [*Settings.__struct_fields__, *Project.__struct_fields__],
        "chat.md": [*Chat.__struct_fields__, *ChatGroup.__struct_fields__],
        "profiles.md": Profile.__struct_fields__,
    }
    for page, names in expected.items():
        text = TEXTS[f"docs/reference/{page}"]
        assert [name for name in names if not re.search(f"`{name}[`.]", text)] == []


def test_the_index_leads_to_every_page():
    linked = {f"docs/{path}" for path in re.findall(r"\]\(([^)#]+)", TEXTS["docs/README.md"])}
    assert {page for page in PAGES if page.startswith("docs/")} - linked == {"docs/README.md"}


def test_the_walk_through_a_task_names_real_functions():
    page = TEXTS["docs/explanation/architecture.md"]
    walk = page.partition("## One task")[2].partition("\n## ")[0]
    names = [n for n in re.findall(r"`([a-z]+\.[\w.]+)`", walk) if n.count(".") > 1]
    assert len(names) > 20
    for name in names:
        assert callable(pkgutil.resolve_name(f"pibridge.{name}")), name


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8") if anchor else "")
        assert not anchor or anchor in [re.sub(r"\W+", "-", h.lower()) for h in headings]
