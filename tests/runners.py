"""Tiny projects for real test runners, in which each test passes, fails or is skipped as asked."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness import network_env
from programs import from_conda_forge

from pibridge.system import files, paths
from pibridge.system.locks import locked

NODE_PACKAGES = {
    "@yarnpkg/cli-dist": "4.18.1",
    "jest": "30.5.2",
    "vitest": "3.2.7",
    "mocha": "11.8.0",
    "bun": "1.5.0",
    "tape": "5.12.0",
    "eslint": "9.39.5",
}
# Two files each. The old failure comes first, so a runner that stops there misses the rest.
GROUPS = {"one": ["old", "adds"], "two": ["keeps", "other"]}


class Runner(NamedTuple):
    command: str
    path: str  # of a group's file
    frame: str  # its text, around the tests
    test: str
    words: dict  # what the test's `{}` become, for "pass", "fail" and "skip"
    others: dict = {}
    equip: Callable = lambda world: None

    def files(self, **states):
        def text(group):
            tests = (
                self.test.replace("NAME", name).format(*self.words[states.get(name, "pass")])
                for name in GROUPS[group]
                if states.get(name) != "gone"
            )
            return self.frame.replace("GROUP", group).replace("TESTS", "\n".join(tests)) + "\n"

        return {self.path.format(group): text(group) for group in GROUPS} | self.others


def needs(*programs):
    def equip(world):
        for program in programs:
            world.require(program)

    return equip


def installed_packages(world, packages):
    """Their `node_modules`. They are fetched once, and kept beside the private runtime."""
    name = "-".join(f"{name.partition('/')[0]}{version}" for name, version in packages.items())
    folder = files.private_dir(paths.data_dir() / "for-tests" / name)
    with locked(folder / "lock", "another download", 1800):
        if not (folder / "ready").exists():
            manifest = {"dependencies": packages, "allowScripts": {"bun": True}}
            (folder / "package.json").write_text(json.dumps(manifest))
            quiet = "--no-audit", "--no-fund", "--no-update-notifier"
            world.must("npm", "install", *quiet, cwd=folder, env=network_env(), timeout=900)
            (folder / "ready").touch()
    world.env |= {"DO_NOT_TRACK": "1", "npm_config_update_notifier": "false"}
    return folder / "node_modules"


def node_packages(world):
    folder = installed_packages(world, NODE_PACKAGES)
    world.env["PATH"] += f":{folder}/.bin"
    world.env["NODE_PATH"] = str(folder)


def nextest(world):
    world.require("cargo")
    world.env["PATH"] += f":{from_conda_forge('cargo-nextest')}"


def go(world):
    """With a cache that lasts, since a new one has to be filled with the standard library."""
    world.require("go")
    world.env |= {"GOCACHE": str(files.private_dir(paths.data_dir() / "for-tests" / "go-cache"))}
    world.env |= {"GOPROXY": "off", "GOTOOLCHAIN": "local", "GOTELEMETRY": "off"}


def pytest_plugins(world):
    world.env["PYTEST_PLUGINS"] = "pytest_rerunfailures"


PYTEST = Runner(
    "python -m pytest -q -p no:cacheprovider",
    "test_{}.py",
    "import pytest\nTESTS",
    "{}def test_NAME():\n    assert {}",
    {"pass": ("", True), "fail": ("", False), "skip": ("@pytest.mark.skip\n", False)},
)
UNITTEST = Runner(
    "python -m unittest",
    "test_{}.py",
    "import unittest\nclass Case(unittest.TestCase):\nTESTS",
    "    {}def test_NAME(self):\n        assert {}",
    {"pass": ("", True), "fail": ("", False), "skip": ("@unittest.skip('')\n    ", False)},
)
JEST = Runner(
    "npm test",
    "{}.test.js",
    "describe('GROUP', () => {\nTESTS\n});",
    "it{}('NAME', () => {{ if (!{}) throw new Error('no'); }});",
    {"pass": ("", 1), "fail": ("", 0), "skip": (".skip", 0)},
    {"package.json": '{"scripts": {"test": "jest -i"}}'},
    node_packages,
)
CARGO = Runner(
    "cargo test --offline",
    "tests/{}.rs",
    "TESTS",
    "#[test] {}\nfn NAME() {{ assert!({}); }}",
    {"pass": ("", "true"), "fail": ("", "false"), "skip": ("#[ignore]", "false")},
    {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n', "src/lib.rs": ""},
    needs("cargo"),
)
PERL = Runner(
    "prove",
    "t/{}.t",
    "use Test::More;\nTESTS\ndone_testing;",
    "SKIP: {{ {} ok({}, 'NAME'); }}",
    {"pass": ("", 1), "fail": ("", 0), "skip": ("skip 'NAME', 1;", 0)},
    equip=needs("prove"),
)
# Each test is a program of its own.
SCRIPTS = Runner(
    "",
    "{}.sh",
    "case $1 in\nTESTS\nesac",
    "NAME) exit {};;",
    {"pass": (0,), "fail": (1,), "skip": (77,)},
)
EACH = [(group, name) for group, names in GROUPS.items() for name in names]
GOOGLETEST = Runner(
    "c++ one_test.cc two_test.cc -lgtest -lgtest_main -pthread -o built && ./built",
    "{}_test.cc",
    "#include <gtest/gtest.h>\nTESTS",
    "TEST(Calc, {}NAME) {{ EXPECT_TRUE({}); }}",
    {"pass": ("", "true"), "fail": ("", "false"), "skip": ("DISABLED_", "false")},
    equip=needs("c++"),
)
CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(calc NONE)\nenable_testing()\n"
CTEST = "cmake -B build >/dev/null && ctest --test-dir build"
MESON = "{ [ -d build ] || meson setup build >/dev/null; } && meson test -C build"
SITE = Path(sys.prefix, "lib", f"python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
TOX = (
    "[tox]\nskipsdist = true\nenv_list = py\n[testenv]\ncommands = python -m pytest -q\n"
    f"set_env =\n  PYTHONPATH = {SITE}\n  PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1\n"
)

RUNNERS = {
    "pytest": PYTEST,
    "unittest": UNITTEST,
    "node:test": JEST._replace(
        command="node --test",
        frame=f"const {{ describe, it }} = require('node:test');\n{JEST.frame}",
        equip=needs(),
    ),
    "pytest --reruns": PYTEST._replace(
        command=f"{PYTEST.command} --reruns 1", equip=pytest_plugins
    ),
    "pytest in tox": PYTEST._replace(
        command="VIRTUALENV_NO_SEED=1 python -m tox", others={"tox.ini": TOX}
    ),
    "unittest -v in make": UNITTEST._replace(
        command="make test",
        others={
            "Makefile": "test: one two\none two:\n\tpython -m unittest -v test_$@\n",
        },
        equip=needs("make"),
    ),
    "Django": UNITTEST._replace(
        command="python -m django test --settings settings", others={"settings.py": ""}
    ),
    "jest": JEST,
    "jest --verbose": JEST._replace(command="jest -i --verbose"),
    "vitest": JEST._replace(command="vitest run --globals"),
    "mocha": JEST._replace(command="mocha '*.test.js'"),
    "Bun": JEST._replace(command="bun test"),
    "go test": Runner(
        "go test ./...",
        "{0}/{0}_test.go",
        'package GROUP\nimport "testing"\nTESTS',
        "func Test_NAME(t *testing.T) {{ {} }}",
        {"pass": ("",), "fail": ("t.Fail()",), "skip": ("t.Skip()",)},
        {"go.mod": "module calc\n"},
        go,
    ),
    "cargo test": CARGO,
    "cargo test -q": CARGO._replace(command="cargo test --offline -q"),
    "nextest": CARGO._replace(command="cargo nextest run --offline", equip=nextest),
    "ctest": SCRIPTS._replace(
        command=CTEST,
        others={
            "CMakeLists.txt": CMAKE
            + "".join(
                f"add_test({name} sh ${{CMAKE_SOURCE_DIR}}/{group}.sh {name})\n"
                f"set_tests_properties({name} PROPERTIES SKIP_RETURN_CODE 77)\n"
                for group, name in EACH
            )
        },
        equip=needs("ctest"),
    ),
    "meson": SCRIPTS._replace(
        command=MESON,
        others={
            "meson.build": "project('calc')\n"
            + "".join(
                f"test('{name}', find_program('sh'), args: [files('{group}.sh'), '{name}'])\n"
                for group, name in EACH
            )
        },
        equip=needs("meson", "ninja"),
    ),
    "automake": SCRIPTS._replace(
        command="{ [ -f Makefile ] || { autoreconf -i && ./configure; }; } && make check",
        others={
            "configure.ac": "AC_INIT([calc], [1])\nAM_INIT_AUTOMAKE([foreign])\n"
            "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
            "Makefile.am": f"LOG_COMPILER = sh\nTESTS = {' '.join(name for _, name in EACH)}\n",
            **{name: f"sh {group}.sh {name}\n" for group, name in EACH},
        },
        equip=needs("autoreconf", "automake", "make"),
    ),
    "googletest": GOOGLETEST,
    "prove": PERL,
    "TAP from Perl": PERL._replace(command="perl t/one.t; one=$?; perl t/two.t && exit $one"),
    "tape": JEST._replace(
        command="tape '*.test.js'",
        frame="const test = require('tape');\nTESTS",
        test="test{}('NAME', t => {{ t.ok({}); t.end(); }});",
    ),
    "node:test as TAP": JEST._replace(
        command="node --test --test-reporter tap",
        frame=f"const {{ describe, it }} = require('node:test');\n{JEST.frame}",
        equip=needs(),
    ),
    "busted": Runner(
        "busted",
        "spec/{}_spec.lua",
        "describe('GROUP', function()\nTESTS\nend)",
        "{}('NAME', function() assert({}) end)",
        {"pass": ("it", "true"), "fail": ("it", "false"), "skip": ("pending", "false")},
        equip=needs("busted"),
    ),
    "a JUnit file left behind": PYTEST._replace(
        command=f"{PYTEST.command} --junitxml=build/reports/all.xml >{os.devnull}"
    ),
}
