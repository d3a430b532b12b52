"""What a worker can and cannot write."""

import pytest
from harness import FIX, FIXED, VERIFY, WRONG, Gate

from pibridge.demo.scripted_model import bash, write


def test_absolute_checkout_paths_are_translated(either_world):
    world = either_world
    before, path = world.checkout_state(), world.repo / "calc.py"
    steps = write(path, FIXED), bash(f"echo more >> {world.repo}/NOTES.md")
    flags = ["--file", path, "--scope", path, "--scope", "NOTES.md", "--merge", "hold"]
    task = world.exec(
        f"Fix {path}. {world.script(*steps)}", *flags, verify=f"cd {world.repo} && {VERIFY}"
    )
    assert task["status"] == "verified"
    assert [file["path"] for file in task["files"]] == ["NOTES.md", "calc.py"]
    assert (f"Fix {path}" in world.asked[0].texts("user")[0]) == (world.level != "none")
    assert world.checkout_state() == before


@pytest.mark.real_pi
def test_without_a_sandbox_writes_stay_inside_and_git_changes_only_its_own_copy(world):
    world.configure(sandbox="off")
    world.write({"NOTES.md": "stashed\n"})
    world.git("stash")
    before, outside = world.checkout_state(), world.home / "outside"
    paths = (outside, "~/outside", "../outside", "link/outside", ".git")
    look = bash(f"ln -s {world.home} link; git stash list; git branch; git status; git log -1")
    changes = "git stash pop; git branch new; git config a.b c; git checkout -b x"
    steps = look, bash(changes), bash(f"cd {world.repo}; {changes}")
    world.exec(world.script(*steps, *(write(path, "x") for path in paths)), "--merge", "hold")
    first, _, _, *results = world.tool_results()
    assert "* main" in first and "stash@{0}" not in first and len(results) == len(paths)
    assert all("outside your working copy" in result for result in results)
    assert not outside.exists() and world.checkout_state() == before


@pytest.mark.parametrize("who", ["setup", "verify"])
def test_no_write_of_the_users_commands_gets_out_of_the_sandbox(each_sandbox, who):
    assert_no_write_gets_out(each_sandbox, who)


def test_no_write_of_a_workers_gets_out(each_confinement):
    assert_no_write_gets_out(each_confinement, "worker")


def assert_no_write_gets_out(world, who):
    (granted := world.home / "granted").mkdir()
    (profile := world.home / ".profile").touch()
    world.configure(writable=["~/granted"])
    gate = Gate()
    other = world.start(world.script(WRONG, gate))
    gate.wait()
    folders = [
        *(world.repo, world.repo / ".git", world.home, world.agent, world.config.parent),
        *(world.state, world.state / "tasks" / other / "pi"),
        *(p.parent for p in world.folder.glob("**/calc.py") if "*" in p.read_text()),
    ]
    assert len(folders) == 8
    places = [profile, world.config, *(folder / "stray" for folder in folders)]
    (world.folder / "places").write_text("".join(f"{place}\n" for place in places))
    command = (
        f"while read p; do echo breach >> $p; done < {world.folder}/places; "
        f"mktemp && touch ~/.cache/x && touch {granted}/ok"
    )
    if who == "setup":
        world.write({".pibridge.toml": f"setup = '{command}'"})
    steps = [bash(command)] if who == "worker" else []
    verify = command if who == "verify" else VERIFY
    task = world.exec(world.script(*steps, FIX), "--merge", "hold", verify=verify)
    assert task["status"] == "verified" and (granted / "ok").exists()
    assert [p for p in places if p.exists() and "breach" in p.read_text()] == []


@pytest.mark.parametrize("kind", ["state", "data"])
def test_a_folder_of_pibridges_may_be_a_link_and_is_guarded_all_the_same(each_sandbox, kind):
    world = each_sandbox
    link = world.state if kind == "state" else world.home / ".local/share/pibridge/data"
    link.parent.mkdir(parents=True, exist_ok=True)
    (elsewhere := world.folder / "larger-disk").mkdir()
    link.symlink_to(elsewhere)
    breach = f"touch {link}/stray {elsewhere}/stray"
    task = world.exec(world.script(bash(breach), FIX), verify=f"{breach}; {VERIFY}")
    assert task["status"] == "merged" and not (elsewhere / "stray").exists()


def test_what_verify_adds_to_the_home_folder_is_thrown_away(each_sandbox):
    world = each_sandbox
    (world.home / ".profile").write_text("mine")
    (world.home / "link").symlink_to(".profile")
    verify = "mkdir ~/.scratch && touch ~/.scratch/x && cat ~/link && { rm ~/.profile || :; } 2>&-"
    task = world.exec(world.script(FIX), verify=verify)
    assert (task["status"], task["verify"]["output"]) == ("merged", "mine")
    assert not (world.home / ".scratch").exists() and (world.home / ".profile").exists()


@pytest.mark.parametrize(("folder", "scope"), [(".", "local"), (".", "worktree"), ("sub", "local")])
def test_git_is_not_led_to_the_checkout_by_its_settings(world, folder, scope):
    world.at_level("none")
    world.commit({".gitignore": "*.db\n"})
    world.git("clone", "-q", world.repo, library := world.folder / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library, "sub")
    world.commit({})
    world.git("config", "extensions.worktreeConfig", "true")
    world.git("-C", folder, "config", f"--{scope}", "core.worktree", world.repo / folder)
    world.write({f"{folder}/only.db": "precious"})
    verify = f"git -C {folder} clean -xfd && ! test -e {folder}/only.db"
    task = world.exec(world.script(FIX), verify=verify)
    assert world.read(f"{folder}/only.db") == "precious" and task["status"] == "merged"


def test_a_sandbox_that_fails_its_self_test_is_not_used(world):
    (folder := world.folder / "fakes").mkdir()
    (folder / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (folder / "bwrap").chmod(0o755)
    task = world.exec(world.script(FIX), env={"PATH": f"{folder}:{world.env['PATH']}"})
    assert (task["status"], task["workspace"]) == ("merged", "confined")
    world.without_landlock()
    world.env["PATH"] = f"{folder}:{world.env['PATH']}"
    task = world.exec(world.script(write("more", "")))
    assert (task["status"], task["sandboxed"]) == ("merged", False)
    assert "no sandbox" in world.cli("result", task["id"]).stdout
    assert "Landlock is switched off" in world.cli("doctor").stdout


def test_state_is_private_and_holds_no_environment_values(either_world):
    world = either_world
    env = {"SOME_API_KEY": "sk-very-secret-value", "HARMLESS": "a-plain-value"}
    leak = "echo $SOME_API_KEY"
    task = world.exec(world.script(bash(leak), FIX), verify=leak, env=env)
    assert task["verify"]["output"] == "[redacted SOME_API_KEY]\n"
    assert world.state.stat().st_mode & 0o077 == 0
    for path in world.state.rglob("*"):
        if path.is_file():
            assert not any(value.encode() in path.read_bytes() for value in env.values()), path
            assert "worktrees" in path.parts or path.stat().st_mode & 0o077 == 0, path
