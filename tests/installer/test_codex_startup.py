"""Codex's wait for its servers is set beside our entry, and never over the user's own value."""

import tomllib

import pytest
from installing import given, meaning, put, set_up, succeed, take_down
from promises.releases import USERS_FILES, restore

KEY = "mcp_optional_startup_grace_ms"
OURS = f"{KEY} = 15000 # added by pibridge\n"


def warnings(world):
    return [finding for finding in world.json("doctor")["findings"] if KEY in finding["message"]]


@pytest.mark.parametrize("scope", ["global", "project"])
def test_doctor_misses_it_and_update_adds_it(world, scope):
    original = 'model = "m" # mine\n\n[tui]\na = 1'
    path = put((world.home if scope == "global" else world.repo) / ".codex/config.toml", original)
    succeed(world, "add", "mcp", "--host", "codex", "--scope", scope)
    installed = path.read_text()
    assert meaning("codex", path)[KEY] == 15000 and warnings(world) == []

    path.write_text(installed.replace(OURS, ""))
    (warning,) = warnings(world)
    assert warning["level"] == "warning" and "pibridge update" in warning["fix"]
    succeed(world, "update")
    assert path.read_text() == installed
    succeed(world, "uninstall")
    assert path.read_text() == original


def test_an_installation_of_the_first_release_gets_it(world):
    restore(world, "f68184d")
    path = world.home / ".codex/config.toml"
    succeed(world, "update")
    assert OURS.replace("\n", "\r\n").encode() in path.read_bytes()
    succeed(world, "uninstall")
    assert path.read_bytes().decode() == USERS_FILES[".codex/config.toml"]


@pytest.mark.parametrize("value", [0, 500, 15000])
def test_a_value_that_the_user_set_stays(world, value):
    path = given(world, "codex", original := f"{KEY} = {value}\n")
    for scope in ("global", "project"):
        succeed(world, "add", "mcp", "--host", "codex", "--scope", scope)
    succeed(world, "update", "--force")
    assert meaning("codex", path)[KEY] == value and warnings(world) == []
    assert KEY not in world.read(".codex/config.toml")
    succeed(world, "uninstall")
    assert path.read_text() == original


def test_a_value_that_the_user_changed_stays(in_process):
    path = given(in_process, "codex", "")
    set_up("codex")
    path.write_text(path.read_text().replace("15000", "4000"))
    succeed(in_process, "update")
    take_down()
    assert meaning("codex", path) == {KEY: 4000}


def test_a_project_does_not_depend_on_our_global_line(world):
    for scope in ("global", "project"):
        succeed(world, "add", "mcp", "--host", "codex", "--scope", scope)
    succeed(world, "uninstall", "--scope", "global")
    assert OURS in world.read(".codex/config.toml")


def test_it_goes_even_if_the_entry_went_first(in_process):
    path = given(in_process, "codex", "a = 1\n")
    set_up("codex")
    path.write_text(f"a = 1\n{OURS}")
    take_down()
    assert path.read_text() == "a = 1\n"


def test_a_schema_directive_stays_on_the_first_line(in_process):
    path = given(in_process, "codex", original := "#:schema ./config.json\n\n[tui]\n")
    set_up("codex")
    assert path.read_text().startswith(f"#:schema ./config.json\n{OURS}")
    take_down()
    assert path.read_text() == original


def test_a_pasted_entry_names_it_without_adding_to_the_table_above(world):
    printed = succeed(world, "setup", "--print", "--host", "codex")
    assert KEY in printed and tomllib.loads(f"[tui]\n{printed}")["tui"] == {}
