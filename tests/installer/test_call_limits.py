"""What lets a host wait for long work in one call: `doctor` misses it, and `update` adds it."""

import pytest
from installing import GLOBAL_FILES, entry_of, examine, given, said, succeed
from promises.releases import USERS_FILES, restore

KEY = "omit_tools_from"
OURS = ["code_mode", "deferred"]


def remedies(world, about):
    return [finding["fix"] for finding in examine(world) if about in finding["message"]]


def test_an_entry_of_an_earlier_release_is_upgraded(world):
    restore(world, "f68184d")
    path = world.home / GLOBAL_FILES["codex"]
    for fault in (KEY, "only 600 s"):
        (remedy,) = remedies(world, fault)
        assert "pibridge update" in remedy

    succeed(world, "update")
    entry = entry_of("codex", path)
    assert (entry[KEY], entry["tool_timeout_sec"], entry["args"][-1]) == (OURS, 3600, "3570s")
    assert said(examine(world), "warning", "codex") == ""
    succeed(world, "uninstall")
    assert path.read_bytes().decode() == USERS_FILES[GLOBAL_FILES["codex"]]


@pytest.mark.parametrize("theirs", ["[]", '["deferred"]', '"code_mode, deferred"'])
def test_values_that_the_user_chose_stay_unless_forced(world, theirs):
    path = given(world, "codex", "")
    succeed(world, "add", "mcp", "--host", "codex")
    ours = path.read_text()
    edited = ours.replace('["code_mode", "deferred"]', theirs)
    path.write_text(edited := edited.replace("= 3600", "= 120").replace("3570s", "100s"))

    succeed(world, "update")
    assert path.read_text() == edited
    (remedy,) = remedies(world, KEY)
    assert "--force" in remedy and remedies(world, "can wait") == []
    succeed(world, "update", "--force")
    assert path.read_text() == ours
