"""The commands that test and format a repository, going by its files."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pibridge.errors import UsageError
from pibridge.system import files

_BY_MARKER = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "mvnw": "./mvnw -q test",
    "pom.xml": "mvn -q test",
}
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run"}
_PYTHON_MANAGERS = {"uv.lock": "uv run ", "poetry.lock": "poetry run "}
_PYTEST_FILES = ("pytest.ini", "conftest.py", "test_*.py", "test*/test_*.py", "test*/*/test_*.py")
_NODE_RUNNERS = {"pnpm-lock.yaml": "pnpm exec", "yarn.lock": "yarn", "bun.lock": "bunx"}


def likely_verify(root: Path) -> str | None:
    if _has_test_script(_text(root / "package.json")):
        return f"{_first(root, _NODE_MANAGERS, 'npm')} test"
    if command := _first(root, _BY_MARKER):
        return command
    is_pytests = any(any(root.glob(name)) for name in _PYTEST_FILES)
    if is_pytests or "pytest" in _text(root / "pyproject.toml"):
        return f"{_first(root, _PYTHON_MANAGERS)}pytest -q"
    return "make test" if re.search(r"(?m)^test *:(?!=)", _text(root / "Makefile")) else None


def likely_format(root: Path) -> str | None:
    return " && ".join(_formatters(root)) or None


def _formatters(root: Path) -> Iterator[str]:
    """Ruff's own settings show no more than that a project lints with it."""
    names = ("pyproject.toml", "ruff.toml", ".ruff.toml", ".pre-commit-config.yaml", "Makefile")
    python, run = "\n".join(_text(root / name) for name in names), _first(root, _PYTHON_MANAGERS)
    if re.search(r"(?m)ruff[ .-]format|^\[format\]", python):
        yield f"{run}ruff format --force-exclude {{}}"
    elif re.search(r"\[tool\.black\]|id: black", python):
        yield f"{run}black -q {{}}"
    run = _first(root, _NODE_RUNNERS, "npx --no --")
    if any(root.glob("biome.json*")):
        yield f"{run} biome format --write --no-errors-on-unmatched {{}}"
    elif '"prettier"' in _text(root / "package.json") or any(root.glob(".prettierrc*")):
        yield f"{run} prettier --write --ignore-unknown {{}}"
    if (root / "go.mod").exists():
        yield "gofmt -w {}"
    if (root / ".clang-format").exists():
        yield "clang-format -i {}"
    if (root / "Cargo.toml").exists():
        yield "cargo fmt"


def _first(root: Path, by_file: Mapping[str, str], default: str = "") -> str:
    return next((word for name, word in by_file.items() if (root / name).exists()), default)


def _text(path: Path) -> str:
    try:
        return files.read_settings(path)
    except UsageError:
        return ""


def _has_test_script(manifest: str) -> bool:
    try:
        return "no test specified" not in json.loads(manifest)["scripts"]["test"]
    except (ValueError, KeyError, TypeError):
        return False
