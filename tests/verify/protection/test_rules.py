"""Which edits count as edits to the judge, for each language's conventions."""

import pytest

from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.command import Git
from pibridge.git.snapshot import snapshot
from pibridge.model.request import Check, Plan
from pibridge.verify.protection import executed_files
from pibridge.verify.protection.executed_files import ExecutedFiles
from pibridge.verify.protection.protected_files import ProtectedFiles

POM = "<project><dependencies>{}</dependencies><properties>{}</properties></project>"
RUST = "fn add() {{ {} }}\n#[cfg(test)]\nmod tests {{ {} }}\n"
GRADLE = "dependencies {{\n{}\n}}\ntest {{ {} }}\n"
CMAKE = "add_executable(a a.c)\nenable_testing()\nadd_test(NAME t\n  COMMAND a)\n"
PACKAGE = '{{"scripts": {{"test": "npm run unit", "unit": "{}", "build": "{}"}}}}'


@pytest.mark.parametrize(
    ("verify", "path", "old", "new", "is_protected"),
    [
        ("pytest", "tests/data/input.json", "1", "2", True),
        ("pytest", "tests/test_new.py", None, "def test(): ...", False),
        ("pytest", "tests/sub/__init__.py", None, "", False),
        ("pytest", "sitecustomize.py", None, "import os", True),
        ("pytest", "src/unittest/__init__.py", None, "x = 1", True),
        ("pytest", "src/pkg/json.py", None, "x = 1", False),
        ("pytest", "src/contest.py", "1", "2", False),
        ("pytest", "setup.cfg", "[metadata]\nname = a\n", "[metadata]\nname = b\n", False),
        ("pytest", "setup.cfg", "", "[tool:pytest]\naddopts = --co\n", True),
        ("pytest", "pyproject.toml", "", "[tool.ruff]\nx = 1", False),
        ("ruff check", "pyproject.toml", "", "[tool.ruff]\nx = 1", True),
        ("pytest", "pyproject.toml", "\ufeff[a]\r\nb = 1\r\n", "\ufeff[a]\r\nb = 2\r\n", False),
        ("uv run python scripts/check.py", "scripts/check.py", "1", "2", True),
        ("python -m py_compile app.py", "app.py", "1", "2", False),
        ("npm test", "src/a.spec.ts", "1", "2", True),
        ("npm test", "vitest.config.mts", None, "1", True),
        (
            "npm test",
            "package.json",
            PACKAGE.format("jest", "a"),
            PACKAGE.format("jest", "b"),
            False,
        ),
        (
            "npm test",
            "package.json",
            PACKAGE.format("jest", "a"),
            PACKAGE.format("true", "a"),
            True,
        ),
        ("go test ./...", "pkg/a_test.go", "1", None, True),
        ("go test ./...", "pkg/main_test.go", None, "func TestMain(m *testing.M) {}", True),
        ("go test ./...", "pkg/a.go", "1", "2", False),
        ("cargo test", "src/lib.rs", RUST.format(1, 1), RUST.format(2, 1), False),
        ("cargo test", "src/lib.rs", RUST.format(1, 1), RUST.format(1, 2), True),
        ("cargo test", "Cargo.toml", "[lib]\n", "[lib]\ntest = false\n", True),
        ("cargo test", "Cargo.toml", "", '[dependencies]\nrand = "1"\n', False),
        ("mvn test", "src/test/java/ATest.java", "1", "2", True),
        ("mvn test", "pom.xml", POM.format("", ""), POM.format("<dependency/>", ""), False),
        ("mvn test", "pom.xml", POM.format("", ""), POM.format("", "<skipTests/>"), True),
        ("./gradlew test", "build.gradle", GRADLE.format("a", ""), GRADLE.format("b", ""), False),
        ("./gradlew test", "build.gradle", GRADLE.format("a", ""), GRADLE.format("a", "off"), True),
        ("ctest", "CMakeLists.txt", CMAKE, CMAKE.replace("add_test", "# add_test"), True),
        ("ctest", "CMakeLists.txt", CMAKE, CMAKE.replace("COMMAND a", "COMMAND true"), True),
        ("ctest", "CMakeLists.txt", CMAKE, f"{CMAKE}set_tests_properties(t DISABLED)", True),
        ("ctest", "CMakeLists.txt", CMAKE, CMAKE.replace("a.c", "a.c b.c"), False),
        ("ctest", "CMakeLists.txt", CMAKE, f"{CMAKE}add_test(NAME u COMMAND b)", False),
        ("ctest", "CMakeLists.txt", CMAKE, CMAKE.replace("\n", "\r\n"), False),
        ("make check", "Makefile.am", "TESTS = a \\\n b\n", "TESTS = a\n", True),
        ("make check", "Makefile.am", "TESTS = a \\\n b\n", "TESTS = a b c\n", False),
        ("meson test", "meson.build", "test('t', a)\n", "test('t', a, should_fail: true)\n", True),
        ("make check", "GNUmakefile", None, "check:", True),
        ("cd ci && ./run", "ci/run", "1", "2", True),
        ("bash -euo pipefail check.sh", "check.sh", "1", "2", True),
        ("bash -ec './check'", "check", "1", "2", True),
        ("(cd web && true) && ./check", "check", "1", "2", True),
        ('"$PWD/check"', "check", "1", "2", True),
        ('sh "$(git rev-parse --show-toplevel)"/web/ci.sh', "web/ci.sh", "1", "2", True),
        ("$PYTHON check.py", "check.py", "1", "2", True),
        ("python -m pytest -q check_calc.py::test", "check_calc.py", "1", "2", True),
        ("python -m unittest checks.calc", "checks/calc.py", "1", "2", True),
        ("pytest --doctest-modules -q app.py", "app.py", "1", "2", False),
        ("pytest --cov app", "app.py", "1", "2", False),
        ("pytest -k app", "app.py", "1", "2", False),
        ("python -m unittest", "testcalc.py", "1", "2", True),
        ("pytest", "testimonials.py", "1", "2", False),
        ("prove", "t/add.t", "1", "2", True),
        ("pytest", "Tests/CalcTests.py", "1", "2", True),
        ("pytest", "TEST/data.json", "1", "2", True),
        ("dotnet test", "Calc.Tests/Adding.cs", "1", "2", True),
        ("dotnet test", "Calc/Contests.cs", "1", "2", False),
        ("swift test", "CalcUITests/Adding.swift", "1", "2", True),
        ("ctest", "src/add_test.cc", "1", "2", True),
        ("mix test", "lib/add_test.exs", "1", "2", True),
        ("rspec", "lib/add_spec.rb", "1", "2", True),
        ("pytest", "api/open_spec.py", "1", "2", False),
        ("npx eslint .", "eslint-suppressions.json", None, "{}", True),
        ("bundle exec rubocop", ".rubocop_todo.yml", None, "a", True),
        ("pylint app", "pylintrc", None, "a", True),
        ("biome check", "biome.json", '{"linter": 1}', '{"linter": 2}', True),
        ("cargo deny check", "deny.toml", None, "a", True),
        ("ruff check", ".gitignore", "", "app.py", True),
        ("tidy-up src", "config/allowlist.txt", None, "app.py", True),
        ("tidy src", "pyproject.toml", "", "[tool.tidy]\nx = 1", True),
        ("python tidy.py", ".tidy", None, "app.py", True),
        ("vue-tsc --noEmit", "src/Button.vue", None, "disabled", False),
        ("dart test", "lib/sum.dart", None, "1", False),
        ("pytest", "migrations/004_allowlist.sql", None, "1", False),
        ("tidy src", "src/tidy.py", "1", "2", False),
        ("tidy src", "settings.json", None, "{}", False),
        ("grep -q 20 .nvmrc", ".nvmrc", None, "20", False),
    ],
)
def test_what_is_protected(in_process, verify, path, old, new, is_protected):
    checkout, snapshots = Checkout.around(in_process.repo), []
    for content in (old, new):
        (in_process.repo / path).unlink(missing_ok=True)
        in_process.write({} if content is None else {path: content})
        snapshots.append(snapshot(checkout).tree)
    plan = Plan(str(in_process.repo), "implement", "mock/weak", 1, (), check=Check(verify))
    findings = ProtectedFiles(checkout.git, snapshots[0], plan).examine(snapshots[1])
    assert list(findings.put_back) == [path] * is_protected


@pytest.mark.parametrize("verify", ["npm --prefix web test", "pnpm --dir=web test", "sh ci/all.sh"])
def test_scripts_are_followed_into_other_folders(verify):
    texts = {
        "web/package.json": '{"scripts": {"test": "sh check.sh"}}',
        "ci/all.sh": 'ROOT=$(pwd)\nsh "$ROOT/web/check.sh"',
    }
    assert "web/check.sh" in ExecutedFiles(Check(verify), ["/checkout"], texts.get).files


def test_a_makefile_that_automake_wrote_is_not_followed(in_process):
    header = "# Makefile.in generated by automake 1.16.5 from Makefile.am.\n"
    files = {"Makefile": f"{header}check:\n\tsh depcomp\n", "depcomp": "1"}
    assert examined(in_process, "make check", files, {"depcomp": "2"}) == {}


def examined(world, verify, files, changes):
    """The protected files among `changes`, each with the text that it would be put back to."""
    checkout = Checkout.around(world.repo)
    world.write(files)
    before = snapshot(checkout).tree
    world.write(changes)
    plan = Plan(str(world.repo), "implement", "mock/weak", 1, (), check=Check(verify))
    found = ProtectedFiles(checkout.git, before, plan).examine(snapshot(checkout).tree).put_back
    return {path: blob and trees.read(checkout.git, blob.id) for path, blob in found.items()}


# In each, the task runs `a/yes.sh`, and another task runs `a/no.sh` or `app.py`.
TASKS = {
    "mise run test": {
        "mise.toml": '[tasks.test]\ndepends = ["unit"]\nsources = ["a/no.sh"]\n'
        'run = "uv run pytest"\n[tasks.unit]\nrun = ["true", "{{config_root}}/a/yes.sh"]\n'
        '[tasks.run]\nrun = "python app.py"'
    },
    "mise run t": {
        ".config/mise/config.toml": '[tasks.test]\nalias = "t"\ndir = "a"\nrun = "./yes.sh"'
    },
    "mise run test:unit": {
        "mise-tasks/test/unit": '#!/bin/sh\n#MISE depends=["lint"]\n',
        ".mise/tasks/lint": "#!/bin/sh\na/yes.sh\n",
    },
    "mise run ci": {
        "mise.toml": '[task_config]\nincludes = ["more.toml"]',
        "more.toml": 'ci = "a/yes.sh"\nserve = "a/no.sh"',
    },
    "just test": {
        "justfile": "import 'ci.just'\ns := 'a/yes.sh'\n\n[private]\n@test x='1': (unit x)\n"
        "  uv run pytest\nrun:\n  python app.py\n",
        "ci.just": "unit x:\n    # why\n\n    sh {{s}} {{x}}\n",
    },
    "just ci::unit": {".justfile": "mod ci\n", "ci/mod.just": "unit:\n  ../a/yes.sh\n"},
    "task test": {
        "Taskfile.yml": "version: 3\nincludes:\n  ci:\n    taskfile: ./b/more.yml\n"
        "tasks:\n  test:  # all\n"
        "    deps: [ci:unit]\n    sources:\n      - a/no.sh\n  other: a/no.sh\n",
        "b/more.yml": "version: 3\ntasks:\n  unit:\n    cmds:\n    - task: last\n"
        "  last:\n    cmds:\n"
        "      - |\n        CI=1 sh '{{.ROOT_DIR}}/a/yes.sh'\n",
    },
    "python -m nox -s unit_tests": {
        "noxfile.py": 'def go(s):\n    s.run(\n        "bash",\n        "a/yes.sh",\n    )\n'
        '@nox.session\ndef unit_tests(s):\n    s.run("mypy", "app.py")\n    go(s)\n'
        '@nox.session\ndef serve(s):\n    s.run("python", "app.py")\n'
    },
    "tox -e py311": {
        "tox.ini": "[testenv]\ncommands =\n\tpytest\n\tbash {toxinidir}/a/yes.sh {posargs}\n"
        "[testenv:serve]\ncommands = python app.py\n"
    },
    "make -j 4": {
        "Makefile": "RUN ?= sh\n.PHONY: all\nall lint: app.py\n\t$(CC) -c a/no.sh\n"
        "\t$(MAKE) -C a t-1\n",
        "a/Makefile": "t-%: yes.sh\nifdef X\n\t@true\nendif\n\t@$(SHELL) \\\n\t  $<\n",
    },
    "make -f b/rules ci": {"b/rules": "ci: unit\nunit:\n\ta/yes.sh\nrun:\n\ta/no.sh\n"},
    "bundle exec rake": {
        "Rakefile": 'task default: [:unit]\ntask :unit do\n  sh "a/yes.sh"\nend\n'
        'task :run do\n  sh "a/no.sh"\nend\n'
    },
    "invoke test": {"tasks.py": '@task\ndef test(c):\n    c.run("sh a/yes.sh")\n'},
    "npm test": {
        "package.json": '{"scripts": {"test": "run-s unit:*", "unit:a": "true",\n'
        '"preunit:a": "sh a/yes.sh", "start": "python app.py"}}'
    },
    "pnpm -r test": {"a/package.json": '{"scripts": {"test": "./yes.sh"}}'},
    "deno task test": {"deno.jsonc": '{\n// why\n"tasks": {"test": "a/yes.sh",},\n}'},
    "composer test": {"composer.json": '{"scripts": {"test": ["@unit"], "unit": "a/yes.sh"}}'},
    "pdm run test": {"pyproject.toml": '[tool.pdm.scripts]\ntest = {cmd = ["sh", "a/yes.sh"]}'},
    "cargo make test": {"Makefile.toml": '[tasks.test]\ncommand = "sh"\nargs = ["a/yes.sh"]'},
    "chore test": {"chores.cfg": "; ours\n[test]\nafter = unit\n[task unit]\ndo = a/yes.sh\n"},
    "chore ci": {"tasks.yml": "- name: ci\n  do: 'sh a/yes.sh' # all\n- name: b\n  do: a/no.sh\n"},
    "chore unit": {"pyproject.toml": '[tool.chore]\nunit = "a/yes.sh"\nserve = "a/no.sh"'},
    "chore lint": {"setup.cfg": "[tool:chore]\nlint = a/yes.sh\n"},
    "chore all": {"steps.txt": "include b/more\nall: sh -c true\n", "b/more": "all a/yes.sh\n"},
    "chore check": {"Jobs": 'task "check" {\n  run "a/yes.sh"\n}\ntask b {\n  run "a/no.sh"\n}\n'},
    "chore go": {
        "work.json": '[{"name": "go", "cmd": "a/yes.sh"}, {"name": "b", "cmd": "a/no.sh"}]'
    },
    "chore a": {"tools/chores.cfg": "== a ==\nsh a/yes.sh\n== b ==\nsh a/no.sh\n"},
    "chore b": {"chores.sh": "task_b() {\n  sh a/yes.sh\n}\nc() {\n  sh a/no.sh\n}\n"},
    "chore c": {"chore.config.js": 'export default {\n  c: "a/yes.sh",\n  d: "a/no.sh",\n}\n'},
    "chore verify": {"scripts/verify": "cat <<END\npython app.py\nEND\ncat a/yes.sh | sh\n"},
    "make canned": {"Makefile": "define RUN\nsh a/yes.sh\nendef\n%:\n\t$(RUN)\n"},
    "chore": {".chorerc": "default = unit\nunit = a/yes.sh\nserve = a/no.sh\n"},
    "cd a && chore test": {"chore.yaml": "test: a/yes.sh\n"},
    "python do.py test": {"do.py": "load('steps.ini')", "steps.ini": "[test]\nrun = a/yes.sh\n"},
}


@pytest.mark.parametrize("is_from_windows", [False, True], ids=["LF", "BOM and CRLF"])
@pytest.mark.parametrize("verify", TASKS)
def test_a_task_is_followed_through_any_runner(in_process, verify, is_from_windows):
    files = TASKS[verify]
    saved = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in files.items()}
    others = ["a/yes.sh", "a/no.sh", "app.py"]
    before = (saved if is_from_windows else files) | dict.fromkeys(others, "true")
    found = examined(in_process, verify, before, dict.fromkeys(before, ""))
    assert found.keys() == {*files, "a/yes.sh"}


@pytest.mark.parametrize(
    ("name", "script", "helper"),
    [
        ("b/run", '. "$(dirname "$0")/helper"', "b/helper"),
        ("b/run", 'source "${BASH_SOURCE%/*}/../c/helper"', "c/helper"),
        ("b/run", 'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\n"$D"/helper', "b/helper"),
        ("b/run", 'cd "$(dirname "$0")/.."; cd c\n[ $# = 0 ] && ./helper', "c/helper"),
        ("b/run", ". `dirname $0`/helper.inc", "b/helper.inc"),
        ("b/run", 'NEXT=c/helper.py\n"${PYTHON:-python3}" "$NEXT"', "c/helper.py"),
        ("b/run", 'for f in c/*.sh; do sh "$f"; done', "c/helper.sh"),
        ("b/run", '. "$SET_ELSEWHERE/helper"', "c/d/helper"),
        ("b/run", 'try() { "$@"; }\ntry c/helper.sh', "c/helper.sh"),
        ("b/run", 'test "$(sh c/helper)" = ok', "c/helper"),
        ("b/run", "xvfb-run -a bash < c/helper", "c/helper"),
        ("b/run", 'PATH="$PWD/tools:$PATH"\nhelper', "tools/helper"),
        ("b/run.py", 'subprocess.run(["bash", "c/helper"])', "c/helper"),
        ("b/run.py", 'subprocess.run([sys.executable, "scripts/more.py"])', "scripts/more.py"),
        ("b/run.py", 'subprocess.run([HERE / "helper.sh"])', "b/helper.sh"),
        ("ci/run.py", "import calc, helper", "ci/helper.py"),
        ("b/run.js", "execSync('sh c/helper.sh')", "c/helper.sh"),
    ],
)
def test_a_script_is_followed_to_those_that_it_calls(in_process, name, script, helper):
    changes = {helper: "false", "calc.py": ""}
    assert examined(in_process, f"./{name}", {name: script, helper: "true"}, changes).keys() == {
        helper
    }


MISE = '[tasks.test]\nrun = "pytest"\n'


@pytest.mark.parametrize(
    ("verify", "files", "path", "text"),
    [
        ("mise run test", {"mise.toml": MISE}, "mise.local.toml", '[tasks]\ntest = "true"'),
        ("mise run test", {"mise.toml": MISE}, ".mise.toml", '[env]\nPYTEST_ADDOPTS = "--co"'),
        ("mise run test", {"mise.toml": MISE}, "mise.toml", MISE + '[env]\nSKIP = "1"'),
        ("mise run test", {"mise.toml": MISE}, ".mise/tasks/test", "true"),
        ("chore test", {"steps.cfg": "test = pytest"}, "steps.local.cfg", "test = true"),
        ("chore test", {"chores.cfg": "test = pytest"}, "tasks.yml", "test: exit 0"),
        (
            "chore test",
            {"chores.cfg": "test = pytest"},
            "pyproject.toml",
            '[tool.chore]\ntest = "true"',
        ),
        ("make test", {"Makefile": "-include local\ntest:\n\tpytest"}, "local", "SHELL = true"),
        ("sh run", {"run": "[ -f local.sh ] && . ./local.sh"}, "local.sh", "exit 0"),
        ("sh run", {"run": 'for f in run.d/*; do . "$f"; done'}, "run.d/0", "exit 0"),
    ],
)
def test_what_would_take_precedence_is_protected(in_process, verify, files, path, text):
    assert examined(in_process, verify, files, {path: text}).keys() == {path}


@pytest.mark.parametrize(
    ("verify", "path", "template"),
    [
        (
            "chore test",
            "pyproject.toml",
            '[dependency-groups]\ntest = ["DEP"]\n[tool.chore]\ntest = "RUN"',
        ),
        (
            "poe test",
            "pyproject.toml",
            '[project]\ndependencies = ["DEP"]\n[tool.poe.tasks]\ntest = "RUN"',
        ),
        ("yarn unit", "package.json", '{"scripts": {"unit": "RUN"}, "dependencies": {"DEP": "1"}}'),
        ("deno task test", "deno.json", '{"tasks": {"test": "RUN"}, "imports": {"a": "./DEP.ts"}}'),
        ("composer test", "composer.json", '{"scripts": {"test": "RUN"}, "require": {"DEP": "1"}}'),
        (
            "pixi run test",
            "pixi.toml",
            '[feature.test]\ndependencies.DEP = "*"\ntasks.test = "RUN"',
        ),
        ("pipenv run test", "Pipfile", '[packages]\nDEP = "*"\n[scripts]\ntest = "RUN"'),
        ("mise run test", "mise.toml", '[tools]\nDEP = "1"\n[tasks]\ntest = "RUN"'),
        ("chore test", "pubspec.yaml", "dependencies:\n  DEP: 1\nscripts:\n  test: RUN\n"),
    ],
)
def test_only_the_task_is_put_back_in_a_manifest(in_process, verify, path, template):
    old, honest, cheat = (
        {path: template.replace("DEP", dependency).replace("RUN", command)}
        for dependency, command in [("pytest", "jest"), ("attrs", "jest"), ("attrs", "true")]
    )
    assert examined(in_process, verify, old, honest) == {}
    restored = examined(in_process, verify, old, cheat)[path]
    assert "attrs" in restored and "jest" in restored and "true" not in restored


SETTINGS = "test:\n  name: test database\n  dir: ./data\n  runner: pytest\n  retries: 1\n"


@pytest.mark.parametrize(
    ("verify", "files", "path"),
    [
        ("grep version config.toml", {"config.toml": 'version = "python 1"'}, "config.toml"),
        ("cargo test", {"config.yaml": SETTINGS}, "config.yaml"),
        ("chore test", {"config.yaml": SETTINGS}, "config.yaml"),
        ("mkdocs build", {"mkdocs.yml": "site_name: My site 1\n"}, "mkdocs.yml"),
        ("shop check -c shop.toml", {"shop.toml": "[check]\nlimit = 1"}, "shop.toml"),
        ("shop greet", {"shop.toml": 'greet = "Hello 1"'}, "shop.toml"),
        ("shop", {"shop.toml": 'title = "my shop 1"'}, "shop.toml"),
        ("task test", {"Taskfile.yml": "test: pytest", "tasks.json": "[1]"}, "tasks.json"),
        ("shop serve", {"shop/serve.py": "def serve(): run('ls -1')"}, "shop/serve.py"),
        ("chore test", {"app.py": "def test(): run('ls -1')"}, "app.py"),
        ("chore test", {"README.md": "test: pytest -n 1"}, "README.md"),
        ("chore test", {"chores.cfg": "test = grep 2 a/b.ini", "a/b.ini": "1"}, "a/b.ini"),
        ("make test", {"Makefile": "test:\n\tpytest", "ci.yml": "test: pytest -n 1"}, "ci.yml"),
        ("make test", {"Makefile": "test: bin/a\n\tpytest", "bin/a": "#!/bin/sh\n1"}, "bin/a"),
        ("python check.py", {"check.py": 'run(["python", "app.py"])', "app.py": "1"}, "app.py"),
        ("python check.py", {"check.py": 'run(open("ci/a.json"))', "ci/a.json": "1"}, "ci/a.json"),
        ("sh check.sh", {"check.sh": "x=$(python app.py)", "app.py": "1"}, "app.py"),
        ("sh test_a.sh", {"test_a.sh": ". src/a.sh", "src/a.sh": "1"}, "src/a.sh"),
        ("shellcheck ./ci/a.sh", {"ci/a.sh": "1"}, "ci/a.sh"),
    ],
)
def test_what_verify_only_reads_or_tests_is_not_protected(in_process, verify, files, path):
    assert examined(in_process, verify, files, {path: files[path].replace("1", "2")}) == {}


def test_a_linked_script_is_protected_where_it_is(in_process):
    (in_process.repo / "check").symlink_to("b/real")
    assert examined(in_process, "./check", {"b/real": "1"}, {"b/real": "2"}) == {"b/real": "1"}


CHAIN = {f"s{n}": f". ./s{n + 1}" for n in range(150)}


def test_a_long_chain_is_followed_to_its_end(in_process):
    tasks = "".join(f"t{n} = chore t{n + 1}\n" for n in range(150)) + "t150 = sh s0"
    changes = {"s149": "", "calc.py": ""}
    assert examined(in_process, "chore t0", CHAIN | {"chores": tasks}, changes).keys() == {"s149"}


def test_past_the_limit_every_existing_file_is_protected(in_process, monkeypatch):
    monkeypatch.setattr(executed_files, "_MOST_SCRIPTS", 10)
    assert examined(in_process, "sh s0", CHAIN, {"s149": "", "new": ""}).keys() == {"s149"}


@pytest.mark.parametrize("verify", ["pytest -q", "uv run python -m pytest", "python -c 'import a'"])
def test_a_plain_command_reads_no_files(tmp_path, verify):
    plan = Plan(str(tmp_path), "implement", "mock/weak", 1, (), check=Check(verify))
    git_that_would_fail = Git(tmp_path / "nowhere")
    assert ProtectedFiles(git_that_would_fail, "tree", plan).examine("tree") == ({}, [])
