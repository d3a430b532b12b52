"""Where each language keeps its tests, and whatever decides how they run. Data only.

Patterns are written as in .gitignore.
"""

# Protected once they exist. Adding one is ordinary work. These match in any letter case.
TESTS = (
    *("test/", "tests/", "__tests__/", "spec/", "specs/", "e2e/", "cypress/", "/t/", "/xt/"),
    *("*[._-]test/", "*[._-]tests/", "*[._-]specs/", "*.*tests/", "unittests/", "testsuite/"),
    *(
        "test_*.*",
        "*_test.*",
        "*_tests.*",
        "*_unittest.*",
        "*_spec.rb",
        "*_spec.lua",
        "*_spec.[jt]s",
        "*.test.*",
        "*.tests.*",
    ),
    *("*.spec.*", "*.cy.*", "*.e2e-spec.*", "*.test-d.ts", "test-*.js", "test-*.[cr]", "*-test.*"),
    *("test.py", "tests.py", "test.[jt]s", "test.[cm]js", "tests.rs", "test.c", "tests.c"),
    *("*.t", "*.bats", "*.feature", "*.phpt", "*.robot", "*_suite.erl", "*.tftest.hcl"),
    # What tests use, and what they compare with
    *("test?data/", "testdata/", "__snapshots__/", "*.snap", "*.golden", "*.approved.*"),
    *("__fixtures__/", "test?fixtures/", "test?helpers/", "test?support/", "test?utils/"),
    *("testhelpers/", "testutil/", "testutils/", "testutil.*", "testutils.*", "test-utils.*"),
)
# These go by a capital letter, so that `CalcTests.cs` is one and `contests.py` is not.
CAMEL_CASE_TESTS = (
    r"(?:^|/)(?:Test[A-Z]\w*\.\w+$|[\w.]*(?:[a-z\d.]|UI)(?:Tests?|TestCase|TestFixtures)(?:/|\.\w+$)"
    r"|\w*[a-z\d](?:IT|Spec|Suite)\.(?:java|kt|scala|groovy|swift|cs|hs)$|testFixtures/)"
)

# Also tests, when verify runs this program.
TESTS_OF = {"unittest": ("test*.py",)}

# Protected whether changed or newly added.
RUNNERS = (
    # Python: configuration, hooks that load by themselves, and look-alikes of the runner
    *(
        "conftest.py",
        "pytest.ini",
        ".pytest.ini",
        "pytest.toml",
        ".pytest.toml",
        "tox.ini",
        "tox.toml",
    ),
    *("noxfile.py", ".coveragerc", "sitecustomize.py", "usercustomize.py", "sitecustomize/"),
    *("**/*.dist-info/entry_points.txt", "**/test/**/__init__.py", "**/tests/**/__init__.py"),
    # JavaScript
    *("jest.config.*", "jest.setup.*", "setupTests.*", "__mocks__/", "vitest.*", "vite.config.*"),
    *(".mocharc*", "ava.config.*", "karma.conf.*", "playwright.config.*", "cypress.config.*"),
    *("babel.config.*", ".babelrc*", ".nycrc*", ".c8rc*", ".taprc", "node.config.json"),
    *(".npmrc", ".yarnrc*", ".pnpmfile.cjs", "bunfig.toml", "turbo.json"),
    # Go and Rust
    *("go.work", "**/.cargo/config", "**/.cargo/config.toml", "nextest.toml", "rust-toolchain*"),
    # Java
    *(".mvn/", "mvnw*", "gradlew*", "**/gradle/wrapper/", "gradle.properties", "settings.gradle*"),
    *("junit-platform.properties", "testng.xml", "**/META-INF/services/org.junit.*"),
    # Other languages
    *(".rspec*", "spec_helper.rb", "rails_helper.rb", "test_helper.*", "phpunit.xml*", ".busted"),
    *(".proverc", "CTestCustom.cmake*", "CMakePresets.json", "CMakeUserPresets.json"),
    *("*.runsettings", "xunit.runner.json", "*.xctestplan", "dart_test.yaml"),
    # Make and its kin
    *("Makefile", "makefile", "GNUmakefile", "*.mk", "[Jj]ustfile", "Taskfile.y*ml"),
    # What later tasks are judged by
    *("/.pibridge.toml", "/.worktreeinclude"),
)

# A new module by one of these names, or by a standard one, is found before the real one.
PYTHON_RUNNER_MODULES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "coverage", "tox", "nox")

# A test file that holds this decides what happens to all the others.
HOOKS_IN_TESTS = {".go": r"\bfunc TestMain\(", ".py": r"\bdef load_tests\("}

# Tests that live in a source file: from this line to the end.
INLINE_TESTS = {".rs": r"(?m)^#\[cfg\(test\)\]\s*\n(?:#\[.*\n)*(?:pub )?mod \w+\s*(?:\{|;\s*\Z)"}

# Build files that say which tests run. Each word of such a statement must stay.
DECLARED_TESTS = {
    "CMakeLists.txt": r"(?im)^[ \t]*(?:enable_testing|add_test|\w+_discover_tests"
    r"|include(?=\s*\(\s*CTest)|add_subdirectory(?=\s*\(\s*tests?\b))\s*\([^)]*",
    "Makefile.am": r"(?m)^(?:TESTS|check_\w+|SUBDIRS)[ \t]*\+?=(?:\\\r?\n|[^#\n])*",
    "meson.build": r"(?m)^[ \t]*(?:test|subdir(?=\('tests?'))\s*\([^)]*",
}
# Statements there that excuse a test, and so may not be added or changed.
EXCUSED_TESTS = (
    r"(?im)^[ \t]*(?:set_tests_properties\s*\(|set_property\s*\(\s*TEST\b)[^)]*"
    r"|^XFAIL_TESTS\b.*|\bshould_fail\s*:\s*\w+"
)

# In a manifest that the runner shares with everything else, only these keys count.
MANIFEST_KEYS = {
    "pyproject.toml": (
        *("tool.pytest", "tool.tox", "tool.coverage", "project.entry-points.pytest11"),
        "tool.hatch.envs",
    ),
    "setup.cfg": ("tool:pytest", "pytest", "aliases", "tox:tox", "testenv", "coverage:report"),
    "package.json": (
        *("scripts.test", "jest", "mocha", "ava", "tap", "nyc", "c8", "babel", "config"),
        "workspaces",
    ),
    "Cargo.toml": (
        *("test", "package.autotests", "lib.test", "lib.doctest", "lib.harness", "profile.test"),
        *("workspace.members", "workspace.default-members", "workspace.exclude"),
    ),
    "pom.xml": ("build", "properties", "profiles", "modules", "packaging"),
}

# In these, everything counts but what the pattern matches.
FREE_PARTS = dict.fromkeys(
    ("build.gradle", "build.gradle.kts"),
    r"(?ms)^dependencies\s*\{.*?^\}|^version\s*=[^\n]*",
)

# Checkers that count only when verify runs them: their files, and their manifest keys.
CHECKERS = {
    "mypy": (("mypy.ini", ".mypy.ini"), ("tool.mypy", "mypy")),
    "pyright": (("pyrightconfig.json",), ("tool.pyright",)),
    "ruff": (("ruff.toml", ".ruff.toml"), ("tool.ruff",)),
    "flake8": ((".flake8",), ("flake8",)),
    "eslint": (("eslint.config.*", ".eslintrc*", ".eslintignore"), ("eslintConfig",)),
    "tsc": (("tsconfig*.json",), ()),
    "golangci-lint": ((".golangci.*",), ()),
    "clippy": (("clippy.toml", ".clippy.toml"), ("lints", "workspace.lints")),
}

# Any other program that verify runs may read settings too: from a file that is named after it, a
# hidden file, or one with a name like these. Regular expressions: for a name, a text and a name.
SILENCING = r"ignore|suppress|baseline|(allow|white|skip)-?_?list|(known|expected)[_-]?fail|_todo\."
OF_A_CHECKER = r"(?i)ignor|exclu|disabl|skip|suppress|rules?\b|lint|severity|level|strict|allow"
# The names that settings can have at all.
SETTINGS = (
    r"^(?!.*-lock\.|\.env|\.(git)?keep$)"
    r"(\..*|[^.]*|.*\.config\.\w+"
    r"|.*\.(json[c5]?|ya?ml|toml|ini|cfg|conf|xml|txt|neon|dist|properties))$"
)
# A file that is named after one of these is the project's own manifest, or its code.
BUILD_TOOLS = ("cmake", "meson", "gradle", "composer", "mix", "pixi", "build", "package")

# Programs that execute the file named after them.
INTERPRETERS = (
    r"(ba|da|k|z)?sh|source|\.|python[\d.]*|py|node|tsx|ts-node|deno|bun|ruby|perl|php|pwsh"
    r"|powershell"
)

# Programs that run the files named after them as tests, unless one of the next words is there.
TEST_RUNNERS = ("pytest", "py.test", "unittest", "jest", "vitest", "mocha", "ava", "tap", "tape")
SOURCES_AS_TESTS = r"--doctest.*|--findRelatedTests|related"

# Programs whose first argument may be another program.
LAUNCHERS = ("cargo", "yarn", "pnpm", "bun", "dotnet", "mix")

# Words that lead up to the real command.
WRAPPERS = (
    *("env", "exec", "time", "timeout", "nice", "command", "if", "then", "else", "do", "!", "{"),
    *("elif", "while", "until", "sudo", "nohup", "xargs", "cross-env"),
    *("uv", "uvx", "poetry", "npx", "bunx", "go", "coverage", "run"),
)

LINTERS = ("shellcheck", "shfmt", "black", "isort", "pylint", "prettier", "rg")

# Programs that have no tasks. Any other program may have, so a name missing here costs a search.
PLAIN_PROGRAMS = (
    *("[", "[[", "test", "true", "false", "echo", "printf", "exit", "return", "set", "unset"),
    *("export", "local", "readonly", "declare", "read", "shift", "wait", "kill", "sleep", "eval"),
    *("trap", "for", "case", "esac", "fi", "done", "function", "cd", "popd", "pwd", "type"),
    *("which", "cat", "cmp", "diff", "grep", "egrep", "sed", "awk", "jq", "yq", "head"),
    *("tail", "sort", "uniq", "wc", "tr", "cut", "tee", "ls", "cp", "mv", "rm", "ln", "mkdir"),
    *("touch", "chmod", "mktemp", "dirname", "basename", "realpath", "readlink", "date", "tar"),
    *("git", "curl", "docker", "pip", "cc", "gcc", "g++", "clang", "javac", "rustc", "gofmt"),
    *(*LINTERS, *CHECKERS),
)
# A value that starts with one of these is a command, and hardly a setting.
COMMON_COMMANDS = (
    *("make", "npm", "npx", "yarn", "pnpm", "uv", "poetry", "cargo", "go", "mvn", "bundle"),
    *("cd", "cmp", "diff", "grep", *CHECKERS),
)
BUILT_IN = r"(cargo|go|dotnet|swift) (test|build|check|clippy|fmt|vet|doc)( |$)"

SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ksh")
BATCH_SUFFIXES = (".bat", ".cmd")
CODE_SUFFIXES = (
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".rake", ".pl", ".php", ".lua", ".go"),
    *(".jsx", ".tsx", ".rs", ".c", ".h", ".cc", ".cpp", ".cs", ".java", ".kt", ".swift", ".exs"),
)
SCRIPT_SUFFIXES = (
    *SHELL_SUFFIXES,
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".go", ".ps1"),
)

# The rest are regular expressions. These tell a check's helpers from the code that it checks.
TOOLING = (
    r"^(scripts?|ci|tools|tasks|hack|checks|\.\w+)/"
    r"|(^|[/_-])(checks?|verify|lint|tests?|ci)([_-][^/]*|\.\w+)?$"
)
SOURCE_FOLDERS = r"(src|lib|app)/"
TEST_SCRIPTS = r"(^|/)test_[^/]*$|[._](test|spec)\.\w+$"

# Runners whose file is not named after them, or is looked for when files cannot be listed.
RUNNER_FILES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "node", "turbo", "lerna", "nx"), "package.json"),
    **dict.fromkeys(("make", "gmake"), "Makefile"),
    "doit": "dodo.py",
}
# Beside a project's own files, a runner may look in these.
TOOLING_FOLDERS = ("scripts", "script", "ci", "tools", "config", ".config", ".ci", ".github")
# Like those in MANIFEST_KEYS, these hold more than tasks.
OTHER_MANIFESTS = ("deno.json", "deno.jsonc", "pixi.toml", "composer.json", "Pipfile")
NEVER_TASKS = (
    r"(?i)\.(md|rst|adoc|html|css|svg|csv|tsv|sql|log|jsonl|lock|sum|png|jpe?g|pdf|gradle|kts)$"
    r"|-lock\.|^(readme|licen[cs]e|change|notes|requirements|pom\.xml|\.gitignore)"
)

# How a runner is told what to run.
VERBS = ("run", "run-script", "task", "r")
FOLDER_OPTIONS = (
    "--prefix",
    "--dir",
    "--directory",
    "--cwd",
    "--cd",
    "--workspace",
    "-C",
    "-w",
    "-d",
)
FILE_OPTIONS = r"-[fct]|--\w*file|--conf\w*|--tasks|--manifest-path"
EVERY_PACKAGE = r"^(turbo|lerna|nx) | (-r|--recursive|-ws?|(--)?workspaces?|--filter|-F)( |$)"
DEFAULT_TASKS = ("default", ".DEFAULT_GOAL", "envlist", "env_list")
BASE_TASKS = ("testenv", "env_run_base")  # which the others inherit from

# What the keys in a file of tasks tend to be called.
TASK_TABLES = r"tasks?|scripts|targets|recipes|commands"
COMMAND_KEYS = r"run|cmds?|commands?|script|shell|exec"
NEEDS_KEYS = r"needs|deps|depend[\w-]*|requires|prereq\w*|wait.for|task|ref|extends?"
ORDER_KEYS = r"before|after|pre|post|then|uses?"  # which hold either tasks or commands
NAMING_KEYS = r"alias(es)?|name|id"
FOLDER_KEYS = r"dir|cwd|change_?dir|work(ing)?[_-]?dir(ectory)?"
VARIABLE_KEYS = r"env|vars|variables|activation"
DESCRIBING_KEYS = (
    r"desc(ription)?|help|docs?|summary|sources|inputs|outputs?|generates|files|watch|args"
    rf"|{NAMING_KEYS}|{VARIABLE_KEYS}"
)
INCLUDE_KEYS = r"[.%!@]?(s?includes?|imports?|mod|extends?|source|load|tasks?.?files?)"
DEPENDENCY_KEYS = r"[\w-]*[dD]ependenc[\w-]+|require(-dev)?|[\w-]*packages|imports|tools|version"
YAML_DEPENDENCIES = r"(?m)^\w*[dD]ependencies:.*(?:\n[ -].*)*"

# `python -m NAME` failing to find one of these means that the environment lacks it.
PYTHON_TOOLS = ("pytest", "mypy", "ruff", "flake8", "coverage", "tox", "nox", "pyright")
