"""The skill tells the truth about the tools, and the user's edits to it are safe."""

import json
import re
import typing

import msgspec
from installing import SKILL, put, succeed

from pibridge.config import Settings
from pibridge.installer import records, skill
from pibridge.model.request import MergeMode, Mode, Where
from pibridge.model.status import Status
from pibridge.server.tools import TOOLS

TEXT = skill.packaged().decode()
WORDS = set(re.findall(r"`(\w+)`", TEXT))


def test_every_tool_and_argument_that_it_names_exists():
    assert set(re.findall(r"\bpi_\w+", TEXT)) == set(TOOLS)
    arguments = {name for t in TOOLS.values() for name in t.arguments.__struct_encode_fields__}
    assert WORDS - set(TOOLS) - set(Status) - arguments == set()
    assert {"profile", "after", "editTests"} <= WORDS
    calls = re.findall(r"(pi_\w+)\((\{.*?\})\)", TEXT)
    assert {tool for tool, _ in calls} == set(TOOLS)
    for tool, given in calls:
        assert json.loads(given).keys() <= set(TOOLS[tool].arguments.__struct_encode_fields__)
        msgspec.json.decode(given, type=TOOLS[tool].arguments)


def test_it_covers_every_status_and_profile():
    first_column = " ".join(re.findall(r"(?m)^\| (`.*?) \|", TEXT))
    assert sorted(re.findall(r"\w+", first_column)) == sorted(Status)
    values = set(re.findall(r'`"(\w+)"`', TEXT))
    choices = {value for kind in (Mode, MergeMode, Where) for value in typing.get_args(kind)}
    assert values - choices == set(Settings().all_profiles())


def test_its_header_suits_every_host():
    header = re.match(r"---\nname: pi-delegate\ndescription: (.*)\n---\n", TEXT)
    assert len(header[1]) <= 1024 and ": " not in header[1]


def test_an_edited_skill_needs_force(world):
    succeed(world, "setup", "--host", "codex")
    path = put(world.home / SKILL, TEXT + "\nMy own rule.\n")
    for command in (["setup", "--host=codex"], ["update"], ["uninstall", "--remove-skill"]):
        assert "--force" in succeed(world, *command)
        assert "My own rule." in path.read_text()
    (change,) = world.json("add", "skill", "--host", "codex", "--force")["changes"]
    assert path.read_text() == TEXT
    assert "My own rule." in (world.home / change["backup"]).read_text()


def test_an_older_skill_of_ours_is_refreshed(in_process):
    succeed(in_process, "add", "skill", "--host", "zed")
    path, known = put(in_process.home / SKILL, "an earlier version\r\n"), records.load()
    known.files[str(path)] = records.SkillRecord("zed", "", records.digest(b"an earlier version\n"))
    records.save(known)
    succeed(in_process, "update")
    assert path.read_text() == TEXT


def test_line_endings_are_no_edit_and_a_bom_is_mended(world):
    path = put(world.home / SKILL, TEXT.replace("\n", "\r\n"))
    assert world.json("update")["changes"][0]["action"] == "none"
    put(path, "\ufeff" + TEXT)
    succeed(world, "update")
    assert path.read_bytes() == TEXT.encode()


def test_removing_it_names_the_hosts_that_still_use_it(world):
    succeed(world, "setup", "--host=codex", "--host=zed", "--host=opencode", "--host=claude")
    notes = put(world.home / ".agents/skills/pi-delegate/notes.md", "mine")
    succeed(world, "uninstall", "--host", "opencode")
    assert (world.home / SKILL).exists()
    assert "still used by Zed." in succeed(world, "uninstall", "--host=codex", "--remove-skill")
    assert list(notes.parent.iterdir()) == [notes]
    assert (world.home / ".claude/skills/pi-delegate/SKILL.md").exists()


def test_skill_folders_that_are_one_through_a_symlink(world):
    (world.home / ".agents/skills").mkdir(parents=True)
    (world.home / ".claude").mkdir()
    (world.home / ".claude/skills").symlink_to("../.agents/skills")
    (change,) = world.json("add", "skill", "--host=claude", "--host=codex")["changes"]
    assert change["hosts"] == ["claude", "codex"]
    succeed(world, "remove", "skill")
    assert list((world.home / ".claude/skills").iterdir()) == []
