"""The rules about the source that import-linter cannot hold."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for folder in ("pibridge", "installer")
    for path in (ROOT / folder).rglob("*.py")
}


def matching(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_only_the_life_cycle_writes_a_task():
    assert matching(r"\.write_task\(") == {"pibridge/store/lifecycle.py"}


def test_only_one_module_imports_gitpython():
    assert matching(r"(?m)^ *(import|from) git\b") == {"pibridge/git/command.py"}


def test_each_folder_of_tests_is_named_after_a_package():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/**/test_*.py")}
    packages = {name.split("/")[-2] for name in SOURCES}
    assert folders - packages == {"promises"}
