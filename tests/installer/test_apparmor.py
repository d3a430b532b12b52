"""The offer of an AppArmor profile. Ubuntu is played by a file, and by a `sudo` of the test's."""

import os

import pytest
from harness import FIX
from terminal import Terminal

from pibridge.installer import apparmor

SETUP = "setup", "--host", "claude", "--scope", "global"
STARTUP = """
import sys
if sys.orig_argv[1].endswith("pibridge"):
    from pibridge.installer import apparmor
    apparmor.PROFILES, apparmor.self_test._APPARMOR = {profiles!r}, {switch!r}
"""


@pytest.fixture
def ubuntu(world):
    """Its bubblewrap starts only while a profile that names it is loaded."""
    world.require_sandbox()
    profiles, switch, loaded = (world.folder / name for name in ("profiles", "switch", "loaded"))
    profiles.mkdir()
    switch.write_text("1\n")
    startup = STARTUP.format(profiles=str(profiles), switch=str(switch))
    world.write({world.folder / "startup/sitecustomize.py": startup})
    world.env["PYTHONPATH"] = str(world.folder / "startup")
    bwrap = f'[ "$1" = --help ] || grep -qsF "\\"$0\\"" {loaded} || exit 1'
    world.add_program("bwrap", f'#!/bin/sh\n{bwrap}\nexec {world.programs}/bwrap "$@"\n')
    world.add_program("sudo", f'#!/bin/sh\necho "$@" >> {world.signals}/sudo; exec "$@"\n')
    parser = f"if [ $1 = --replace ]; then cp $2 {loaded}; else rm {loaded}; fi"
    world.add_program("apparmor_parser", f"#!/bin/sh\n{parser}\n")
    return world


def test_setup_shows_the_profile_and_installs_it_and_uninstall_removes_it(ubuntu):
    terminal = Terminal(ubuntu, *SETUP)
    terminal.answer("Install it?")
    assert "userns," in terminal.shown and not (ubuntu.signals / "sudo").exists()
    terminal.answer("Install it?", "y\r")
    assert terminal.finish() == 0 and "level is now overlay" in terminal.shown
    assert ubuntu.exec(ubuntu.script(FIX))["workspace"] == "overlay"
    assert "AppArmor" not in ubuntu.cli(*SETUP).stdout

    assert "sudo rm" in ubuntu.cli("uninstall").stdout
    terminal = Terminal(ubuntu, "uninstall")
    terminal.answer("Remove the AppArmor profile?", "y\r")
    assert terminal.finish() == 0 and not os.listdir(ubuntu.folder / "profiles")
    assert not (ubuntu.folder / "loaded").exists()


@pytest.mark.thorough
def test_sudo_is_never_used_unasked(ubuntu):
    assert "in a terminal" in ubuntu.cli(*SETUP).stdout
    assert Terminal(ubuntu, *SETUP, "--dry-run").finish() == 0
    terminal = Terminal(ubuntu, *SETUP)
    terminal.answer("Install it?", "\r")
    assert terminal.finish() == 0 and not (ubuntu.signals / "sudo").exists()
    (found,) = (one for one in ubuntu.json("doctor")["findings"] if one["subject"] == "sandbox")
    assert "level is confined" in found["message"] and "pibridge setup" in found["fix"]


@pytest.mark.thorough
def test_a_refusal_by_sudo_is_reported(ubuntu):
    ubuntu.add_program("sudo", "#!/bin/sh\nexit 1\n")
    terminal = Terminal(ubuntu, *SETUP)
    terminal.answer("Install it?", "y\r")
    assert terminal.finish() == 0 and "not in force" in terminal.shown


def test_a_path_cannot_change_the_profile():
    assert '"/a\\x20b/\\x2a\\x22\\x0a\\x7b/bwrap"' in apparmor.profile('/a b/*"\n{/bwrap')
