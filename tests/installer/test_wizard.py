"""`setup` on a pseudo-terminal."""

import json
import tomllib

import pytest
from installing import SKILL, entry_of, given, put, tree
from terminal import Terminal

from pibridge.config import load_settings
from pibridge.installer import project_commands, settings

ENTER, DOWN, CTRL_C = "\r", "\x1b[B", "\x03"


def test_the_whole_interview(in_process):
    zed = given(in_process, "zed", "{}")
    in_process.write({"pyproject.toml": "[tool.black]\n"})
    terminal = Terminal(in_process, "setup")
    terminal.answer("Which hosts", " " + ENTER)  # Zed was detected; this adds Codex
    terminal.answer("Where?", DOWN + ENTER)
    terminal.answer("`pytest -q`", ENTER)
    terminal.answer("Format the files", ENTER)
    terminal.answer("start with?", "weak" + ENTER)
    terminal.answer("If mock/weak fails", "strong" + ENTER)
    terminal.answer("If mock/strong fails", ENTER)
    terminal.answer("Have mock/strong review", ENTER)
    assert terminal.finish() == 0
    assert "$20 in, $40 out" in terminal.shown
    assert "Codex: restart it, then trust this folder" in terminal.shown
    assert entry_of("codex", in_process.repo / ".codex/config.toml")
    assert entry_of("zed", in_process.repo / ".zed/settings.json") and zed.read_text() == "{}"
    assert (in_process.repo / SKILL).exists()
    assert in_process.read(".pibridge.toml") == 'verify = "pytest -q"\nformat = "black -q {}"\n'
    settings = load_settings()
    assert settings.default_model == "mock/weak"
    assert settings.escalation == ("mock/weak", "mock/strong")
    assert settings.reviewer == "mock/strong"


def test_a_reviewer_is_offered_once_for_a_ladder_that_is_there(in_process):
    in_process.configure(escalation=["mock/weak", "mock/mid"])
    in_process.write({".pibridge.toml": 'verify = "mine"\n'})
    terminal = Terminal(in_process, "setup", "--host", "claude-desktop")
    terminal.answer("Have mock/mid review", "n" + ENTER)
    assert terminal.finish() == 0 and load_settings().reviewer == "none"
    again = Terminal(in_process, "setup", "--host", "claude-desktop")
    assert again.finish() == 0 and "review" not in again.shown


def test_a_pi_bridge_config_is_carried_over(in_process):
    old = {
        "aliases": {"qwen 3.5": {"provider": "local-mock", "model": "tiny"}},
        "routing": {"coding": "qwen 3.5"},
        "maxConcurrent": 3,
        "timeoutMs": 90000,
        "verifyShell": "C:\\Program Files\\Git\\bin\\bash.exe",
    }
    put(in_process.home / ".pi-bridge/config.json", json.dumps(old))
    in_process.write({".pibridge.toml": 'verify = "mine"\n'})
    before = load_settings()
    terminal = Terminal(in_process, "setup", "--host", "claude-desktop")
    terminal.answer("Keep qwen 3.5", ENTER)
    terminal.answer("escalate to?", ENTER)
    assert terminal.finish() == 0
    assert in_process.config.exists() and load_settings() == before
    assert in_process.read(".pibridge.toml") == 'verify = "mine"\n'


@pytest.mark.parametrize("answered", [0, 3])
def test_ctrl_c_writes_nothing(world, answered):
    given(world, "zed", "{}")
    before = tree(world.folder)
    questions = ["Which hosts", "Where?", "Verify this", "start with?"]
    terminal = Terminal(world, "setup")
    for question in questions[:answered]:
        terminal.answer(question, ENTER)
    terminal.answer(questions[answered], CTRL_C)
    assert terminal.finish() == 1 and "Cancelled" in terminal.shown
    assert tree(world.folder) == before


def test_without_pi_the_runtime_is_offered(world):
    terminal = Terminal(world, "setup", "--host", "claude", env={"PATH": str(world.folder)})
    terminal.answer("Where?", ENTER)
    terminal.answer("Verify this", ENTER)
    terminal.answer("Download a private one", "n" + ENTER)
    assert terminal.finish() == 0 and "pibridge runtime install" in terminal.shown
    assert entry_of("claude", world.home / ".claude.json")
    assert (world.repo / ".pibridge.toml").exists() and not world.config.exists()


def test_host_and_scope_mean_no_questions(world):
    terminal = Terminal(world, "setup", "--host", "zed", "--scope", "global")
    assert terminal.finish() == 0 and "?" not in terminal.shown


def test_every_commented_setting_is_valid_once_uncommented(in_process):
    text = settings.config_text({})
    assert tomllib.loads(text) == {"models": {}, "routing": {}}
    lines = [line.removeprefix("# ") if " = " in line else line for line in text.splitlines()]
    put(in_process.config, "\n".join(lines))
    assert load_settings().model_id("review") == "provider/id"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"package.json": '\ufeff{"scripts": {"test": "x"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        ({"package.json": "[", "go.mod": ""}, "go test ./..."),
        ({"tests/test_a.py": "", "uv.lock": ""}, "uv run pytest -q"),
        ({"Makefile": "all:\r\ntest: all\r\n"}, "make test"),
    ],
)
def test_the_verify_command_that_is_offered(tmp_path, files, command):
    for name, content in files.items():
        put(tmp_path / name, content)
    assert project_commands.likely_verify(tmp_path) == command


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"pyproject.toml": "[tool.ruff.lint]\n"}, None),
        (
            {".pre-commit-config.yaml": "- id: ruff-format\r\n", "uv.lock": ""},
            "uv run ruff format --force-exclude {}",
        ),
        (
            {"package.json": '\ufeff{"prettier": {}}', "yarn.lock": "", "go.mod": ""},
            "yarn prettier --write --ignore-unknown {} && gofmt -w {}",
        ),
        ({"Cargo.toml": ""}, "cargo fmt"),
    ],
)
def test_the_format_command_that_is_offered(tmp_path, files, command):
    for name, content in files.items():
        put(tmp_path / name, content)
    assert project_commands.likely_format(tmp_path) == command
