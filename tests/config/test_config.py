import json

import pytest
from harness import FIX
from hypothesis import given
from hypothesis import strategies as st

from pibridge.config import load_project, load_settings, parse_duration
from pibridge.errors import UsageError

CONFIG = """# Mine
default_model = "small"\t# the cheap one
escalation = [
\t"small",
\t"best",
]
[models]
small = "mock/weak"
best = "mock/strong"
[routing]
review = "best"
"""
LEGACY = {
    "$comment": "kept for years",
    "aliases": {"$comment2": "", "q": {"provider": "mock", "model": "mid"}},
    "routing": {"coding": "q"},
    "maxConcurrent": 3,
    "timeoutMs": 90000,
    "verifyShell": "bash",
    "somethingElse": 1,
}
AS_SAVED = [
    lambda text: text.encode(),
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.rstrip().encode(),
]


@pytest.mark.parametrize("saved", AS_SAVED)
def test_files_mean_the_same_however_an_editor_saved_them(in_process, saved):
    (old := in_process.home / ".pi-bridge/config.json").parent.mkdir()
    old.write_bytes(saved(json.dumps(LEGACY, indent="\t")))
    settings = load_settings()
    assert settings.model_id(settings.default_model) == "mock/mid"
    assert (settings.max_local, settings.timeout, settings.verify_shell) == (3, 90000, "bash")

    in_process.configure()
    in_process.config.write_bytes(saved(CONFIG))
    settings = load_settings()
    assert (settings.model_id("review"), settings.escalation) == ("mock/strong", ("small", "best"))
    assert settings.max_local == 1

    in_process.write({".pibridge.toml": saved('verify = """\na\nb"""\n')})
    assert load_project(in_process.repo).verify == "a\nb"


def test_a_protected_path_may_start_with_a_dot(tmp_path):
    (tmp_path / ".pibridge.toml").write_text('protect = ["./golden/", "*.snap"]')
    assert load_project(tmp_path).protect == ("/golden/", "*.snap")


def test_another_encoding_is_named(in_process):
    in_process.write({".pibridge.toml": 'verify = "x"'.encode("utf-16")})
    with pytest.raises(UsageError, match="not UTF-8"):
        load_project(in_process.repo)


def test_variables_override_the_file(in_process, monkeypatch):
    in_process.configure(max_local=2, models={"small": "mock/weak", "other": "mock/free"})
    monkeypatch.setenv("PI_EXE", "/some/pi")
    monkeypatch.setenv("PI_BRIDGE_ALIASES", '{"small": {"provider": "mock", "model": "mid"}}')
    monkeypatch.setenv("PI_BRIDGE_CONCURRENCY", "5")
    monkeypatch.setenv("PI_WORKER_ALLOWED_ROOTS", "/a:/b")
    settings = load_settings()
    assert (settings.pi, settings.max_local, settings.allowed_roots) == (
        "/some/pi",
        5,
        ("/a", "/b"),
    )
    assert settings.models == {"small": "mock/mid", "other": "mock/free"}


@pytest.mark.real_pi
def test_a_routing_key_picks_the_model_and_pibridge_home_holds_everything(world):
    (home := world.folder / "elsewhere").mkdir()
    (home / "config.toml").write_text(CONFIG)
    env = {"PIBRIDGE_HOME": "../elsewhere"}
    task = world.exec(world.script(FIX), "--model", "review", env=env)
    assert (task["status"], task["model"]) == ("merged", "mock/strong")
    assert (home / "state/tasks.sqlite").exists() and not world.state.exists()


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("1500", 1.5), ("0", 0), ("2d", 172800)]
)
def test_times(text, seconds):
    assert parse_duration(text) == seconds


@given(st.text("0123456789.smhde- ٣", max_size=12))
def test_any_time_is_understood_or_refused(text):
    try:
        assert 0 <= parse_duration(text) < 1e9
    except UsageError as error:
        assert "Write" in str(error) or "shorter" in str(error)
