"""The user's files are never harmed."""

import json
import os
import stat

import pytest
from installing import (
    carry_out,
    entry_of,
    given,
    meaning,
    plan_for,
    put,
    set_up,
    succeed,
    take_down,
    tree,
)

from pibridge.errors import Refused
from pibridge.installer import changes, records

FOREIGN = '{"mcpServers": {"pibridge": {"command": "node", "env": {"API_KEY": "hunter2-hunter2"}}}}'


def test_a_missing_file_is_made_and_removed_with_its_folders(world):
    before = tree(world.home)
    succeed(world, "setup", "--host", "windsurf", "--host", "codex", "--host", "claude-desktop")
    assert stat.S_IMODE((world.home / ".codex/config.toml").stat().st_mode) == 0o600
    succeed(world, "uninstall", "--remove-skill")
    assert tree(world.home) == before


@pytest.mark.parametrize(
    ("addition", "left"),
    [
        ('"theme": "x",', '{\n  "theme": "x"\n}\n'),
        ("// mine", "{\n  // mine\n}\n"),
        ('"$schema": "x",', None),
    ],
)
def test_a_file_that_we_made_stays_once_it_holds_more(in_process, addition, left):
    set_up("opencode")
    path = in_process.home / ".config/opencode/opencode.json"
    path.write_text(path.read_text().replace("{", "{\n  " + addition, 1))
    take_down()
    assert (path.read_text() if path.exists() else None) == left


@pytest.mark.parametrize(
    ("host", "content", "cause"),
    [
        ("zed", '{\n  "a": 1\n  "b": 2\n}', "line 3"),
        ("zed", '{\n  "a": 1 /* never closed\n}', "line 2"),
        ("codex", 'a = 1\nb = "open\n', "line 2"),
        ("codex", "a = 1\nb = [", "line 2"),
        ("codex", "a = 1 b", "end of document after a statement (at line 1"),
        ("claude", '{"mcpServers": {},\n"mcpServers": {}}', "second time at line 2"),
        ("claude", '{"mcpServers": []}', "`mcpServers` that is not a table"),
        ("claude", "[]", "JSON object"),
        ("claude", "{}".encode("utf-16"), "UTF-8"),
        pytest.param("claude", "[" * 100_000, "nested", id="deep"),
        pytest.param("codex", "#" * 1_000_001, "over 1 MB", id="large"),
    ],
)
def test_a_file_that_does_not_parse_is_left_alone(world, host, content, cause):
    path = given(world, host, content)
    before = tree(world.home, ignoring=None)
    done = world.cli("setup", "--host", "cursor", "--host", host)
    assert done.returncode == 1
    assert str(path) in done.stderr and cause in done.stderr
    assert succeed(world, "setup", "--print", "--host", host) in done.stderr
    assert tree(world.home, ignoring=None) == before


def test_one_broken_file_does_not_stop_uninstall_elsewhere(in_process):
    zed, claude = given(in_process, "zed", "{}"), given(in_process, "claude", "{}")
    set_up("zed", "claude")
    broken = put(zed, zed.read_text() + "}").read_text()
    done = in_process.cli("uninstall")
    assert done.returncode == 1 and "context_servers.pibridge" in done.stderr
    assert (zed.read_text(), claude.read_text()) == (broken, "{}")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_symlink_and_a_mode_are_kept(in_process, mode):
    real = put(in_process.folder / "dotfiles" / "claude.json", "{}\n")
    real.chmod(mode)
    link = in_process.home / ".claude.json"
    link.symlink_to(real)
    for step in (lambda: set_up("claude"), take_down):
        before = real.read_text()
        step()
        assert real.read_text() != before
        assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == mode
    assert os.listdir(real.parent) == ["claude.json"]


def test_a_hard_link_is_not_broken(world):
    path = given(world, "claude", "{}")
    (world.folder / "twin").hardlink_to(path)
    done = world.cli("setup", "--host", "claude")
    assert done.returncode == 1 and "hard link" in done.stderr and path.read_text() == "{}"


def test_someone_elses_entry_needs_force(world):
    path = given(world, "claude", FOREIGN)
    refused = world.cli("setup", "--host", "claude")
    assert refused.returncode == 1 and "--force" in refused.stderr
    for command in ("update", "uninstall"):
        assert "alone" in succeed(world, command, "--force")
    assert path.read_text() == FOREIGN

    report = world.json("setup", "--host", "claude", "--force")
    assert "env" not in entry_of("claude", path)
    assert "hunter2" not in json.dumps(report)
    assert "hunter2" not in (world.state / "installer/records.json").read_text()
    backup = world.home / report["changes"][0]["backup"]
    assert backup.read_text() == FOREIGN and stat.S_IMODE(backup.stat().st_mode) == 0o600


def test_a_write_by_the_host_after_we_planned_is_kept(in_process):
    path = given(in_process, "claude", '{"numStartups": 1}')
    plan = plan_for("claude")
    path.write_text('{"numStartups": 2}')
    carry_out(plan)
    assert meaning("claude", path)["numStartups"] == 2 and entry_of("claude", path)
    take_down()
    assert path.read_text() == '{"numStartups": 2}'


def host_writes_while_we_flush(monkeypatch, path, times):
    counts, fsync = iter(range(1, times + 1)), os.fsync

    def flush(descriptor):
        fsync(descriptor)
        if list(path.parent.glob(f".{path.name}.*")) and (count := next(counts, None)):
            path.write_text(json.dumps({"numStartups": count}))

    monkeypatch.setattr(os, "fsync", flush)


def test_a_write_by_the_host_at_the_last_moment_is_kept(in_process, monkeypatch):
    path = given(in_process, "claude", "{}")
    host_writes_while_we_flush(monkeypatch, path, times=2)
    set_up("claude")
    assert meaning("claude", path)["numStartups"] == 2 and entry_of("claude", path)


def test_a_host_that_never_stops_writing_wins(in_process, monkeypatch):
    zed, path = given(in_process, "zed", "{}"), given(in_process, "claude", "{}")
    host_writes_while_we_flush(monkeypatch, path, times=100)
    with pytest.raises(Refused, match="keeps changing"):
        set_up("zed", "claude")
    assert zed.read_text() == "{}" and list(meaning("claude", path)) == ["numStartups"]


def test_one_failed_write_rolls_the_others_back(world):
    given(world, "zed", "{} // mine")
    put(world.home / ".agents", "a file, where the skill needs a folder")
    before = tree(world.home)
    done = world.cli("setup", "--host", "zed", "--host", "codex")
    assert done.returncode == 1 and "Every file is as it was" in done.stderr
    assert tree(world.home) == before


def test_a_dry_run_shows_diffs_and_writes_nothing(world):
    given(world, "claude", '{\n  "primaryApiKey": "hunter2-hunter2"\n}\n')
    before = tree(world.home, ignoring=None)
    shown = succeed(world, "setup", "--host", "claude", "--dry-run")
    assert '@@ -1,0 +2,8 @@\n+  "mcpServers": {' in shown and "+name: pi-delegate" in shown
    assert "hunter2" not in shown
    assert tree(world.home, ignoring=None) == before


def test_backups_are_bounded_and_the_first_stays(in_process):
    path = given(in_process, "claude", '{"n": -1}')
    for count in range(changes.BACKUPS_PER_FILE):
        set_up("claude")
        if count == 0:
            os.utime(next(records.folder().glob("backups/*/*")), (1, 1))
        take_down()
        path.write_text(json.dumps({"n": count}))
    kept = [backup.read_text() for backup in records.folder().glob("backups/*/*")]
    assert len(kept) == changes.BACKUPS_PER_FILE and '{"n": -1}' in kept


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 3, "files": 0}', "has format 3"), ("{", "Delete it")]
)
def test_records_that_we_cannot_read_are_refused(world, content, message):
    put(world.state / "installer/records.json", content)
    done = world.cli("setup", "--host", "zed")
    assert done.returncode == 1 and message in done.stderr
    assert not (world.home / ".config/zed").exists()
