"""Verify commands as they are written on Windows. Linux reads them, told that it is Windows."""

import pytest
from other_platforms import pretend_platform

from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.model.request import Check, Plan
from pibridge.system import shell
from pibridge.verify.protection import executed_files
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.protected_files import ProtectedFiles

TEXTS = {
    "scripts/check.py": "",
    "scripts/check.ps1": "",
    "scripts/all.bat": "@echo off\r\n@python %~dp0check.py\r\n",
    "all.cmd": "call scripts\\all.bat\r\n",
    "package.json": r'{"scripts": {"test": "python scripts\\check.py"}}',
}


@pytest.fixture
def on_windows(monkeypatch):
    pretend_platform(monkeypatch, "win32", shell, executed_files)


@pytest.mark.parametrize(
    "verify",
    [
        r"python scripts\check.py",
        r'python ".\scripts\check.py"',
        r"scripts\check.py",
        r"cd scripts\ && py -3 check.py",
        r".venv\Scripts\python.exe scripts\check.py",
        r"python C:\repo\scripts\check.py",
        "python c:/repo/scripts/check.py",
        r"scripts\all.bat",
        r"cmd /c all.cmd",
        "npm.cmd test",
    ],
)
def test_the_script_is_found(on_windows, verify):
    assert "scripts/check.py" in ExecutedFiles(Check(verify), [r"C:\repo"], TEXTS.get).files


def test_powershells_script_is_found(on_windows):
    check = Check(r"powershell -ExecutionPolicy Bypass -File scripts\check.ps1")
    assert "scripts/check.ps1" in ExecutedFiles(check, [r"C:\repo"], TEXTS.get).files


def test_a_shell_scripts_escapes_still_escape(on_windows):
    assert shell.simple_commands('sh my\\ check.sh \\\n \\"a\\; b') == [
        ["sh", "my check.sh", '"a;', "b"]
    ]


def test_the_script_is_protected_in_whatever_case_it_is_named(in_process, on_windows):
    checkout, trees = Checkout.around(in_process.repo), []
    for text in ("1", "2"):
        in_process.write({"scripts/check.py": text})
        trees.append(snapshot(checkout).tree)
    check = Check(r"python Scripts\Check.py")
    plan = Plan(str(in_process.repo), "implement", "mock/weak", 1, (), check=check)
    assert [*ProtectedFiles(checkout.git, trees[0], plan).examine(trees[1]).put_back] == [
        "scripts/check.py"
    ]
