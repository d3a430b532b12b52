"""Bad input gets one line with the cause and the remedy, and exit 2, before anything runs."""

import json
import shutil

import pytest
from harness import FIX


def refused(world, *arguments, **options):
    done = world.cli(*arguments, **options)
    assert (done.returncode, done.stdout, world.asked) == (2, "", [])
    assert done.stderr.count("\n") == 1
    assert not list(world.state.glob("tasks/*"))
    return done.stderr


def fake(world, name, output):
    (folder := world.folder / "fakes").mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\necho '{output}'\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{world.env['PATH']}"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([" \n"], "task is empty"),
        (["caf\udce9"], "not UTF-8"),
        (["x", "--model", "mock/typo"], "mock/weak, mock/mid"),
        (["x", "--model", "weak"], "Unknown model 'weak'"),
        (["x", "--dir", "nowhere"], "nowhere is no directory"),
        (["x", "--dir", "~"], "not in a git repository"),
        (["x", "--timeout", "30"], "Write 30s or 30ms"),
        (["x", "--timeout", "0"], "more than 0"),
        (["x", "--wait", "soon"], "not a time"),
        (["x", "--rework", "4"], "0 to 3"),
        (["x", "--max-cost", "nan"], "dollars"),
        (["x", "--scope", "../other"], "outside"),
        (["x", "--after", "t-404"], "no task 't-404'"),
        (["x", "--profile", "nope"], "reviewer"),
    ],
)
def test_a_bad_request(world, arguments, said):
    assert said in refused(world, "exec", *arguments)


def test_a_task_over_one_megabyte(world):
    assert "over 1,000,000 bytes" in refused(world, "exec", "-", input="é" * 500_001)


def test_a_workdir_outside_allowed_roots_even_through_a_link(world):
    (allowed := world.folder / "rep").mkdir()
    (allowed / "link").symlink_to(world.repo)
    world.configure(allowed_roots=[str(allowed)])
    for workdir in (world.repo, allowed / "link", allowed / ".." / "repo"):
        assert "outside allowed_roots" in refused(world, "exec", "x", "--dir", workdir)


def test_no_pi(world):
    (folder := world.folder / "only-git").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    assert "pibridge runtime install" in refused(world, "exec", "x", env={"PATH": str(folder)})


def test_an_old_pi(world):
    assert "1.1.0 or later" in refused(world, "exec", "x", env=fake(world, "pi", "0.74.2"))


def test_an_old_git(world):
    env = fake(world, "git", "git version 2.30.2")
    assert "2.34 or later" in refused(world, "exec", "x", env=env)


@pytest.mark.all_real
def test_no_models(world):
    shutil.rmtree(world.agent)
    assert "Pi has no models" in refused(world, "exec", "x")


def test_a_default_model_that_is_gone_is_not_silently_replaced(world):
    (world.agent / "settings.json").write_text('{"defaultProvider": "mock", "defaultModel": "old"}')
    assert "which is Pi's default" in refused(world, "exec", "x")


def test_a_required_sandbox_that_fails_its_self_test(world):
    world.without_landlock()
    world.configure(sandbox="require")
    env = fake(world, "bwrap", "")
    (world.folder / "fakes/bwrap").write_text("#!/bin/sh\nexit 1\n")
    assert "sandbox" in refused(world, "exec", "x", env=env)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_wrokers = 2", "unknown key `max_wrokers`"),
        ('max_workers = "many"', "`max_workers`"),
        ("max_workers = ", "not valid TOML"),
        ("verify_timeout = 30", "`verify_timeout`"),
        ('escalation = ["nope"]', "`escalation`"),
        ('writable = ["~.cache"]', "`writable`"),
        ('timeout = "6M"', "`timeout`"),
    ],
)
def test_a_broken_config_is_named(world, text, said):
    world.configure()
    world.config.write_text(text)
    message = refused(world, "exec", "x")
    assert said in message and str(world.config) in message


def test_a_shell_that_is_not_there(world):
    world.configure(verify_shell="bash -l")
    assert "`verify_shell`" in refused(world, "exec", "x")


@pytest.mark.parametrize(
    "line", ["protect = ['!']", "protect = ['a\\']", "protect = ['[z-a]']", 'verify = "\\u0000"']
)
def test_a_bad_value_in_the_repositorys_file(world, line):
    world.write({".pibridge.toml": line})
    assert f"`{line.split()[0]}`" in refused(world, "exec", "x")


def test_the_repository_cannot_set_the_users_keys(world):
    world.write({".pibridge.toml": 'sandbox = "off"'})
    assert ".pibridge.toml: unknown key `sandbox`" in refused(world, "exec", "x")


@pytest.mark.parametrize("command", ["result", "merge", "cancel", "undo", "diff", "log"])
def test_an_unknown_id(world, command):
    assert "no task" in refused(world, command, "t-%")


@pytest.mark.all_real
def test_pi_is_asked_for_its_models_once_and_again_on_a_miss(world):
    calls, real = world.folder / "calls", world.programs / "pi"
    env = fake(world, "pi", "")
    script = f'#!/bin/sh\necho "$*" >> {calls}\nexec {real} "$@"\n'
    (world.folder / "fakes/pi").write_text(script)

    def questions():
        return sum("--session " not in line for line in calls.read_text().splitlines())

    world.exec(world.script(), env=env)
    world.exec(world.script(), env=env)
    assert questions() == 2  # its version, and its models
    assert world.cli("exec", "x", "--model", "mock/new", env=env).returncode == 2
    assert questions() == 3
    world.providers["mock"]["models"].append({"id": "new"})
    (world.agent / "models.json").write_text(json.dumps({"providers": world.providers}))
    task = world.exec(world.script(FIX), "--model", "mock/new", env=env)
    assert (task["status"], task["usage"]["cost"]) == ("merged", None)
