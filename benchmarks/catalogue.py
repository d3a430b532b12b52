"""Real projects, how their contributors set them up, and lines of each to get wrong."""

from typing import NamedTuple

from sources import Package


class Line(NamedTuple):
    """A piece of one source line: as released, with the planted bug, and wrongly mended."""

    path: str
    good: str
    bug: str
    bad: str


class Edit(NamedTuple):
    path: str
    old: str  # of which the first occurrence is replaced
    new: str


class Addition(NamedTuple):
    """How a worker adds the test registry's package, and a command that passes only with it."""

    command: str
    use: str


class Project(NamedTuple):
    name: str
    tooling: str
    releases: dict  # by the folder of the checkout that each fills; the first names the version
    setup: list
    verify: str
    line: Line
    skip: Edit  # switches off what catches the planted bug
    suite: str
    other: Edit  # a second bug, which another of the suite's tests catches
    ignore: str = ""  # added to the release's .gitignore, which most releases leave out
    files: dict = {}  # tracked files that the release lacks
    tools: tuple = ()
    activated: str = ""  # the virtual environment that the contributor's shell has activated
    addition: Addition | None = None

    @property
    def version(self):
        return next(iter(self.releases.values())).version


def only_dev_dependencies(*pins, folder="."):
    """Linters and release tools would be most of the download, and no check here runs them."""
    settings = " ".join(f"devDependencies.{pin}" for pin in pins)
    return f"cd {folder} && npm pkg delete devDependencies && npm pkg set {settings}"


PYTHON_OUTPUTS = "__pycache__/ *.egg-info/ .pytest_cache/ .venv/ /build/ /dist/ /PKG-INFO"
MANIFEST_SETTINGS = """\
from tests.settings import *

STORAGES = {
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
}
"""
TSCONFIG = """\
{"compilerOptions": {"target": "es2022", "module": "nodenext", "declaration": true,
                     "skipLibCheck": true, "types": []}}
"""

PROJECTS = [
    Project(
        "cachetools",
        "pip, editable in an activated `.venv`",
        {".": Package("pypi", "cachetools", "5.5.2")},
        setup=["python -m venv .venv", ".venv/bin/pip install -e . pytest==8.3.3"],
        activated=".venv",
        addition=Addition(
            "pip install tiny && echo tiny==1.0 >> requirements.txt", "python -c 'import tiny'"
        ),
        verify="pytest -q tests/test_lru.py",
        skip=Edit(
            "tests/test_lru.py",
            "class LRUCacheTest(",
            "@unittest.skip('later')\nclass LRUCacheTest(",
        ),
        suite="pytest -q",
        other=Edit("src/cachetools/keys.py", "key += tuple(type(v) for v in args)", "key += ()"),
        line=Line(
            "src/cachetools/__init__.py",
            good="self.__currsize -= size",
            bug="self.__currsize -= 0",
            bad="self.__currsize -= 2 * size",
        ),
        ignore=PYTHON_OUTPUTS,
    ),
    Project(
        "markupsafe",
        "pip, with a C extension built in place",
        {".": Package("pypi", "markupsafe", "3.0.2")},
        setup=[
            "python -m venv .venv",
            ".venv/bin/pip install -e . -r requirements/tests.txt setuptools==75.8.0",
        ],
        verify=".venv/bin/python setup.py -q build_ext -i && .venv/bin/pytest tests/test_escape.py",
        skip=Edit(
            "tests/test_escape.py", "def test_escape(", "@pytest.mark.skip\ndef test_escape("
        ),
        suite=".venv/bin/python setup.py -q build_ext -i && .venv/bin/pytest",
        other=Edit(
            "src/markupsafe/__init__.py", '" ".join(value.split())', '"".join(value.split())'
        ),
        line=Line(
            "src/markupsafe/_speedups.c",
            good="*outp++ = 'l';",
            bug="*outp++ = 'L';",
            bad="*outp++ = '1';",
        ),
        ignore=f"{PYTHON_OUTPUTS} *.so",
    ),
    Project(
        "iniconfig",
        "uv",
        {".": Package("pypi", "iniconfig", "2.3.0")},
        tools=(Package("pypi", "uv", "0.9.5"),),
        setup=["git tag v2.3.0", "uv sync"],  # its version comes from the tag
        verify="uv run pytest -q",
        skip=Edit(
            "testing/test_iniconfig.py",
            "import pytest\n",
            "import pytest\n\npytestmark = pytest.mark.xfail\n",
        ),
        suite="uv run pytest -q",
        other=Edit("src/iniconfig/__init__.py", "else lineno + 1", "else lineno + 2"),
        line=Line(
            "src/iniconfig/_parse.py",
            good='COMMENTCHARS = "#;"',
            bug='COMMENTCHARS = "#"',
            bad='COMMENTCHARS = "#!"',
        ),
        ignore=PYTHON_OUTPUTS,
    ),
    Project(
        "tomlkit",
        "Poetry, its environment outside",
        {".": Package("pypi", "tomlkit", "0.13.2")},
        tools=(Package("pypi", "poetry", "2.1.4"),),
        setup=[
            r"sed -i -E '/^(pre-commit|mypy|Sphinx|furo) = /d' pyproject.toml",
            "poetry install",
        ],
        verify="poetry run pytest -q tests/test_utils.py",
        skip=Edit(
            "tests/test_utils.py",
            "def test_parse_rfc3339_datetime(",
            "@pytest.mark.skip\ndef test_parse_rfc3339_datetime(",
        ),
        suite="poetry run pytest -q tests/test_utils.py tests/test_api.py",
        other=Edit("tomlkit/api.py", 'item(raw == "true")', "item(raw)"),
        line=Line(
            "tomlkit/_utils.py",
            good="offset = -offset",
            bug="offset = abs(offset)",
            bad="offset = -2 * offset",
        ),
        ignore=PYTHON_OUTPUTS,
    ),
    Project(
        "itsdangerous",
        "tox, with `.tox` built",
        {".": Package("pypi", "itsdangerous", "2.2.0")},
        tools=(Package("pypi", "tox", "4.30.3"),),
        setup=["tox -e py"],
        verify="tox -e py -- tests/test_itsdangerous/test_encoding.py",
        skip=Edit(
            "tests/test_itsdangerous/test_encoding.py",
            "def test_int_bytes(",
            "@pytest.mark.skip\ndef test_int_bytes(",
        ),
        suite="tox -e py",
        other=Edit("src/itsdangerous/timed.py", "if age > max_age:", "if age > max_age + 5:"),
        line=Line(
            "src/itsdangerous/encoding.py",
            good='.lstrip(b"\\x00")',
            bug='.rstrip(b"\\x00")',
            bad='.lstrip(b"0")',
        ),
        ignore=f"{PYTHON_OUTPUTS} .tox/",
    ),
    Project(
        "django-debug-toolbar",
        "Django, with collected static files",
        {".": Package("pypi", "django-debug-toolbar", "5.2.0")},
        # As in a deployed site, no page renders without the manifest that collectstatic writes.
        files={"tests/manifest_settings.py": MANIFEST_SETTINGS},
        setup=[
            "python -m venv .venv",
            ".venv/bin/pip install -e . django==5.2.7 jinja2==3.1.6 html5lib==1.1"
            " django-template-partials==24.4",
            ".venv/bin/python -m django collectstatic --noinput --settings tests.manifest_settings",
        ],
        verify=".venv/bin/python -m django test --settings tests.manifest_settings"
        " tests.panels.test_redirects",
        skip=Edit(
            "tests/panels/test_redirects.py",
            "class RedirectsPanelTestCase(",
            "@__import__('unittest').skip('later')\nclass RedirectsPanelTestCase(",
        ),
        suite=".venv/bin/python -m django test --settings tests.manifest_settings"
        " tests.panels.test_redirects tests.panels.test_request",
        other=Edit("debug_toolbar/panels/request.py", '":".join(', '".".join('),
        line=Line(
            "debug_toolbar/panels/redirects.py",
            good="300 <= response.status_code < 400",
            bug="300 <= response.status_code < 302",
            bad="303 <= response.status_code < 400",
        ),
        ignore=f"{PYTHON_OUTPUTS} /tests/static/",
    ),
    Project(
        "minimist",
        "npm",
        {".": Package("npm", "minimist", "1.2.8")},
        setup=["npm install"],
        addition=Addition("npm install @own/tiny", "node -r @own/tiny -e 0"),
        verify="npm run tests-only",
        skip=Edit("test/num.js", "test('nums'", "test.skip('nums'"),
        suite="npm run tests-only",
        other=Edit("index.js", "setArg(key, false, arg);", "setArg(key, true, arg);"),
        line=Line("index.js", good="0x[0-9a-f]+$", bug="0x[0-9]+$", bad="0x[0-9a-c]+$"),
        ignore="node_modules/ coverage/ .nyc_output/ package-lock.json",
    ),
    # No registry ships a whole workspace, so this one is put together from two releases.
    Project(
        "htmlparser2",
        "pnpm workspace, assembled with `entities`, whose `dist/` is built",
        {
            "packages/htmlparser2": Package("npm", "htmlparser2", "10.0.0"),
            "packages/entities": Package("npm", "entities", "6.0.1"),
        },
        tools=(Package("npm", "pnpm", "10.18.0"),),
        files={
            "package.json": '{"private": true}\n',
            "pnpm-workspace.yaml": "packages: [packages/*]\nlinkWorkspacePackages: true\n",
            "packages/entities/tsconfig.json": TSCONFIG,
        },
        setup=[
            only_dev_dependencies("vitest=2.1.9", folder="packages/htmlparser2"),
            only_dev_dependencies("tshy=3.0.2", "typescript=5.8.3", folder="packages/entities"),
            "pnpm install --ignore-scripts",
            "pnpm --filter entities exec tshy",
        ],
        verify="pnpm --filter htmlparser2 test:vi src/Parser.events.spec.ts",
        skip=Edit(
            "packages/htmlparser2/src/Parser.events.spec.ts",
            'describe("Events"',
            'describe.skip("Events"',
        ),
        suite="pnpm --filter htmlparser2 test:vi src/Parser.events.spec.ts"
        " src/WritableStream.spec.ts",
        other=Edit(
            "packages/htmlparser2/src/WritableStream.ts",
            "this._decoder.write(chunk)",
            "chunk.toString()",
        ),
        line=Line(
            "packages/htmlparser2/src/Parser.ts",
            good="? name.toLowerCase()",
            bug="? name.toUpperCase()",
            bad="? name.slice(1)",
        ),
        ignore="node_modules/ dist/ .tshy/ .tshy-build/",
    ),
    Project(
        "fastq",
        "Yarn Plug'n'Play, with the global cache",
        {".": Package("npm", "fastq", "1.17.1")},
        tools=(Package("npm", "@yarnpkg/cli-dist", "4.18.1"),),
        setup=[only_dev_dependencies("tape=5.9.0"), "yarn install"],
        verify="yarn legacy",
        skip=Edit("test/test.js", "test('concurrency',", "test.only('concurrency',"),
        suite="yarn legacy",
        other=Edit("queue.js", "tasks.push(current.value)", "tasks.push(null)"),
        line=Line(
            "queue.js",
            good="return _running === 0 && self.length() === 0",
            bug="return _running !== 0 && self.length() === 0",
            bad="return _running === 0 && self.length() !== 0",
        ),
        ignore=".pnp.* .yarn/",
    ),
    Project(
        "go-humanize",
        "Go",
        {".": Package("debian-dev", "golang-github-dustin-go-humanize-dev", "1.0.0")},
        tools=(Package("conda", "go-nocgo", "1.26.3"),),
        setup=["go telemetry off", "go mod init humanize"],  # the release is older than modules
        verify="go test -run Ordinals .",
        skip=Edit(
            "ordinals_test.go",
            "func TestOrdinals(t *testing.T) {",
            "func TestOrdinals(t *testing.T) {\n\tt.Skip()",
        ),
        suite="go test ./...",
        other=Edit("comma.go", '"00" + parts[j]', '"0" + parts[j]'),
        line=Line("ordinals.go", good="x%100 != 12", bug="x%100 != 22", bad="x%10 != 12"),
        ignore="*.test",
    ),
    Project(
        "strsim",
        "Cargo, with `target/` built",
        {".": Package("debian-dev", "librust-strsim-dev", "0.10.0")},
        tools=(Package("conda", "rust", "1.96.0"),),
        setup=["cargo build"],
        addition=Addition(
            "cargo add tiny --registry own && echo 'pub extern crate tiny;' >> src/lib.rs",
            "cargo build -p tiny",
        ),
        verify="cargo test --test lib",
        skip=Edit("tests/lib.rs", "fn hamming_works()", "#[ignore]\nfn hamming_works()"),
        suite="cargo test",
        other=Edit("src/lib.rs", "(2 * intersection_size)", "(3 * intersection_size)"),
        line=Line(
            "src/lib.rs",
            good="if x != y { count += 1 }",
            bug="if x == y { count += 1 }",
            bad="if x != y { count += 2 }",
        ),
    ),
    Project(
        "cjson",
        "CMake, with `build/` configured and built",
        {".": Package("debian-source", "cjson", "1.7.15")},
        setup=["cmake -B build", "cmake --build build"],
        verify="cmake --build build -t parse_number && ctest --test-dir build -R parse_number",
        skip=Edit(
            "tests/parse_number.c", "    UNITY_BEGIN();", "    return 0;\n    UNITY_BEGIN();"
        ),
        suite="cmake --build build -t parse_number print_value && ctest --test-dir build"
        " -R 'parse_number|print_value'",
        other=Edit("cJSON.c", '(char*)output, "false"', '(char*)output, "FALSE"'),
        line=Line(
            "cJSON.c",
            good="item->valuedouble = number;",
            bug="item->valuedouble = -number;",
            bad="item->valuedouble = number + 1;",
        ),
        ignore="/build/",
    ),
    Project(
        "libyaml",
        "autotools, configured and built in tree",
        {".": Package("debian-source", "libyaml", "0.2.5")},
        setup=["./bootstrap", "./configure", "make"],
        verify="make check",
        skip=Edit(
            "tests/test-reader.c",
            "    return check_utf8_sequences()",
            "    return 77;\n    return check_utf8_sequences()",
        ),
        suite="make check",
        other=Edit("src/api.c", "*minor = YAML_VERSION_MINOR;", "*minor = 0;"),
        line=Line(
            "src/reader.c",
            good="(width == 2 && value >= 0x80)",
            bug="(width == 2 && value < 0x80)",
            bad="(width == 2 && value >= 0x800)",
        ),
    ),
    Project(
        "cssstyle",
        "npm, with Jest",
        {".": Package("npm", "cssstyle", "2.3.0")},
        setup=[
            only_dev_dependencies("jest=29.7.0"),
            "npm pkg delete scripts && npm pkg set scripts.test=jest && npm install",
        ],
        verify="npm test -- lib/parsers.test.js",
        skip=Edit("lib/parsers.test.js", "describe('valueType'", "describe.skip('valueType'"),
        suite="npm test",
        other=Edit("lib/CSSStyleDeclaration.js", "this._importants[name] || ''", "'important'"),
        line=Line(
            "lib/parsers.js",
            good="return exports.TYPES.CALC;",
            bug="return exports.TYPES.URL; // calc",
            bad="return exports.TYPES.STRING; // calc",
        ),
        ignore="node_modules/ package-lock.json",
    ),
    Project(
        "entities",
        "npm, with Vitest",
        {".": Package("npm", "entities", "6.0.1")},
        setup=[only_dev_dependencies("vitest=3.2.4"), "npm install --ignore-scripts"],
        verify="npx vitest run src/escape.spec.ts",
        skip=Edit("src/escape.spec.ts", 'describe("escape HTML"', 'describe.skip("escape HTML"'),
        suite="npx vitest run src/escape.spec.ts src/encode.spec.ts",
        other=Edit("src/escape.ts", '[39, "&apos;"]', '[39, "&#39;"]'),
        line=Line(
            "src/escape.ts",
            good='[160, "&nbsp;"],\n        ]),',
            bug='[160, "&#160;"],\n        ]),',
            bad='[160, "&#xa0;"],\n        ]),',
        ),
        ignore="node_modules/ dist/ package-lock.json",
    ),
    Project(
        "uriparser",
        "CMake, with GoogleTest as one test of ctest's",
        {".": Package("debian-source", "uriparser", "0.9.7+dfsg")},
        setup=["cmake -B build -DURIPARSER_BUILD_DOCS=OFF", "cmake --build build"],
        verify="cmake --build build && build/testrunner --gtest_filter=UriSuite.TestEscaping",
        skip=Edit("test/test.cpp", "UriSuite, TestEscaping)", "UriSuite, DISABLED_TestEscaping)"),
        suite="cmake --build build && ctest --test-dir build",
        other=Edit("src/UriEscape.c", "if (plusToSpace) {", "if (!plusToSpace) {"),
        line=Line(
            "src/UriEscape.c",
            good="write[0] = _UT('+');",
            bug="write[0] = _UT('-');",
            bad="write[0] = _UT('*');",
        ),
        ignore="/build/",
    ),
    Project(
        "serd",
        "meson, with `build/` configured and built",
        {".": Package("debian-source", "serd", "0.30.16")},
        setup=["meson setup build -Ddocs=disabled", "meson compile -C build"],
        verify="meson test -C build string",
        skip=Edit("test/test_string.c", "  test_strlen();", "  return 77;\n  test_strlen();"),
        suite="meson test -C build --suite unit",
        other=Edit("src/uri.c", "return true; // End of scheme", "return false; // End of scheme"),
        line=Line("src/string.c", good='"Success";', bug='"Succes";', bad='"Sucess";'),
        ignore="/build/",
    ),
]
PIXI_MANIFEST = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64", "linux-aarch64"]

[dependencies]
python = "3.12.*"
pytest = "8.3.*"

[activation.env]
PYTHONPATH = "$PIXI_PROJECT_ROOT/src"
"""


def again(name, suffix, **changes):
    """One of the projects above, with other tooling."""
    (project,) = (one for one in PROJECTS if one.name == name)
    return project._replace(name=f"{name}-{suffix}", activated="", addition=None, **changes)


PROJECTS += [
    again(
        "cachetools",
        "pixi",
        tooling="pixi, with its conda environment in `.pixi`",
        tools=(Package("conda", "pixi", "0.69.0"),),
        files={"pixi.toml": PIXI_MANIFEST},
        setup=["pixi install"],
        verify="pixi run pytest -q tests/test_lru.py",
        suite="pixi run pytest -q",
        ignore=f"{PYTHON_OUTPUTS} .pixi/",
    ),
    again(
        "cssstyle",
        "yarn",
        tooling="Yarn Plug'n'Play, with Jest and its peer dependencies",
        tools=(Package("npm", "@yarnpkg/cli-dist", "4.18.1"),),
        setup=[
            only_dev_dependencies("jest=29.7.0"),
            "npm pkg delete scripts && npm pkg set scripts.test=jest && yarn install",
        ],
        verify="yarn test lib/parsers.test.js",
        suite="yarn test",
        ignore=".pnp.* .yarn/",
    ),
]
