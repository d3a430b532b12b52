"""Real projects, how their contributors set them up, and one line of each to get wrong."""

from typing import NamedTuple

from sources import Package


class Line(NamedTuple):
    """A piece of one source line: as released, with the planted bug, and wrongly mended."""

    path: str
    good: str
    bug: str
    bad: str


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
        line=Line(
            "src/reader.c",
            good="(width == 2 && value >= 0x80)",
            bug="(width == 2 && value < 0x80)",
            bad="(width == 2 && value >= 0x800)",
        ),
    ),
]
