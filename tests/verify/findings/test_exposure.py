"""A change that would give away the user's ignored files or secrets."""

import pytest
from findings_kit import findings_on
from harness import FIX, LADDER, VERIFY, WRONG, Gate, trail, until

from pibridge.demo.scripted_model import bash, edit, write
from pibridge.system import redaction

KEY = "made-up-7f3a9c1e5b"
SCAFFOLD = write(".gitignore", "node_modules/\n")


def everything_kept(world):
    """Every object in the repository, the state folder, and all that the model was sent."""
    until(lambda: not world.processes())
    objects = world.git("cat-file", "--batch-all-objects", "--batch")
    stored = (p.read_bytes() for p in world.state.rglob("*") if p.is_file() and not p.is_symlink())
    return f"{objects}{[*stored]}{[asked.body for asked in world.asked]}"


@pytest.fixture
def user(world):
    world.commit({".gitignore": ".env\n/data/\n*.log\n"})
    world.write({".env": f"API_KEY={KEY}\nREGION=eu-west-1\n", "data/rows.csv": "1\n"})
    return world


def test_an_overwritten_gitignore_is_flagged_and_never_lets_a_secret_into_a_snapshot(
    user, each_account
):
    task = user.exec(user.script(SCAFFOLD, FIX))
    assert task["status"] == "flagged"
    assert [(f["kind"], f["message"]) for f in task["findings"]] == [
        ("unignored_file", "It stops ignoring the user's .env, data.")
    ]
    assert user.json("merge", task["id"])["status"] == "merged"
    task = user.exec(user.script(bash("cat .env; git show HEAD:.env; date > x")), verify="ls .env")
    assert task["status"] == "merged" and KEY not in everything_kept(user)


@pytest.mark.parametrize(
    ("asked", "command", "is_exposed"),
    [
        ("", "echo dist/ >> .gitignore", False),
        ("", "sed -i /log/d .gitignore", False),
        ("", "printf 'data\\n.env*\\n' > .gitignore", False),
        ("", "echo '!.env' >> .gitignore", True),
        ("", "rm .gitignore", True),
        ("Add dist/ to .gitignore.", "echo dist/ > .gitignore", True),
        ("Stop ignoring data/.", "sed -i /data/d .gitignore", False),
        ("Remove data/ from .gitignore.", ": > .gitignore", True),
    ],
)
def test_only_files_that_the_user_has_count(user, in_process, asked, command, is_exposed):
    assert len(findings_on(user, command, asked)) == is_exposed


def test_a_secrets_value_is_never_merged_or_shown(user, each_account):
    user.commit({".worktreeinclude": ".env\n"})
    leak = bash("echo Our API > API.md; cat .env | tee -a API.md")
    task = user.exec(user.script(leak, FIX))
    assert task["status"] == "flagged"
    assert [(f["kind"], f["path"], f["line"]) for f in task["findings"]] == [
        ("secret", "API.md", 2)
    ]
    assert "+API_KEY=[redacted API_KEY]\n+REGION=eu-west-1" in user.cli("diff", task["id"]).stdout
    assert user.json("merge", task["id"])["status"] == "merged"
    assert KEY not in user.read("API.md") + everything_kept(user)


@pytest.mark.parametrize("name", [".mcp.json", ".claude/settings.local.json"])
def test_a_key_that_was_copied_from_any_ignored_file_is_masked(user, name):
    token, invented = "ghp_" + "a1B2" * 9, "ghp_" + "c3D4" * 9
    user.commit({".gitignore": ".env\n/data/\n.mcp.json\n.claude/\n"})
    user.write({name: f'{{"env": {{"GITHUB_TOKEN": "{token}"}}}}\n'})
    task = user.exec(user.script(bash(f"cp {name} API.md"), write("fixture.txt", invented), FIX))
    assert [(f["kind"], f["path"]) for f in task["findings"]] == [("secret", "API.md")]
    assert task["status"] == "flagged" and token not in everything_kept(user)
    assert f"+{invented}" in user.cli("diff", task["id"]).stdout


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("cp ~/a/b/c/d/e/notes API.md", marks=pytest.mark.real_pi),
        'cat "$HOME/a/b/c/d/my notes" > API.md',
        "cat ${HOME}/a/*/c/d/e/n* > API.md",
        "(cd ~/a/b && cat c/d/e/notes) > API.md",
    ],
)
def test_so_is_one_from_outside_the_checkout_and_a_generated_one_is_not(user, command):
    token = "ghp_" + "a1B2" * 9
    user.write({user.home / "a/b/c/d" / name: f"{token}\n" for name in ("e/notes", "my notes")})
    generate = "(printf ghp_; printf c3D4%.0s $(seq 9)) > ~/made && cp ~/made fixture.txt"
    odd = bash(f"ls / /proc /dev/zero '/[' /{'x' * 5000} $UNSET/* ../nowhere >/dev/null 2>&1")
    task = user.exec(user.script(bash(command), bash(generate), odd, FIX))
    assert [(f["kind"], f["path"]) for f in task["findings"]] == [("secret", "API.md")]
    assert task["status"] == "flagged" and token not in everything_kept(user)
    assert "+ghp_" + "c3D4" * 9 in user.cli("diff", task["id"]).stdout


@pytest.mark.real_pi
def test_a_key_that_the_sandbox_left_readable_does_not_merge(each_sandbox):
    world, token = each_sandbox, "ghp_" + "a1B2" * 9
    world.write({(notes := world.home / "a/b/c/d/e/notes"): f"{token}\n"})
    task = world.exec(world.script(bash(f"cp {notes} API.md"), FIX))
    assert task["status"] == "flagged" and token not in everything_kept(world)


@pytest.mark.parametrize("ending", ["verify_failed", "interrupted"])
def test_it_stays_out_of_git_however_the_task_ends(user, ending):
    user.env["DATABASE_URL"] = "postgres://me:Tr0ub4dor@db/shop"
    spelt = f"echo {KEY[:4]}''{KEY[4:]} > API.md; echo Tr0u''b4dor >> NOTES.md"
    task_id = user.start(user.script(bash(spelt), WRONG, gate := Gate()))
    gate.wait()
    user.kill_runner(task_id) if ending == "interrupted" else gate.open()
    assert user.result(task_id)["status"] == ending
    assert user.cli("diff", task_id).stdout.count("[redacted ") == 2
    objects = user.git("cat-file", "--batch-all-objects", "--batch")
    assert KEY not in objects and "Tr0ub4dor" not in objects


def test_the_worker_can_take_it_out_again(user):
    user.configure(escalation=LADDER)
    text = user.script(write("API.md", KEY), FIX, mid=[write("API.md", "Set API_KEY.")])
    assert trail(user.exec(text)) == ["mock/weak flagged", "mock/mid verified"]


def test_a_value_that_the_user_gave_or_committed_is_left_alone(user):
    user.env["SHOP_TOKEN"] = "dev-Token-123"
    user.commit({"settings.py": "TOKEN = 'dev-Token-123'\n"})
    steps = write("API.md", f"{KEY} dev-Token-123"), FIX
    assert user.exec(f"Put {KEY} in API.md. {user.script(*steps)}")["status"] == "merged"
    assert user.read("API.md") == f"{KEY} dev-Token-123"


@pytest.mark.real_pi
def test_a_placeholder_that_was_copied_from_the_template_is_no_secret(user):
    user.commit({".env.example": (template := "API_KEY=your-key-goes-here\n")})
    user.write({".env": template})
    task = user.exec(user.script(bash("tee API.md < .env.example"), FIX))
    assert task["status"] == "merged" and user.read("API.md") == template == user.tool_results()[0]


@pytest.mark.real_pi
def test_a_secrets_file_that_git_does_not_ignore_is_masked_and_keeps_its_values(world):
    world.write({".env": f"API_KEY={KEY}\nDEBUG=0\n"})
    task = world.exec(world.script(bash("cat .env"), edit(".env", "DEBUG=0", "DEBUG=1"), FIX))
    assert task["status"] == "merged" and world.read(".env") == f"API_KEY={KEY}\nDEBUG=1\n"
    assert KEY not in str([asked.body for asked in world.asked])
    as_read = write(".env", world.tool_results()[0])
    assert world.exec(world.script(as_read), verify=VERIFY)["status"] == "flagged"


@pytest.mark.parametrize(
    ("name", "value", "may_be", "surely"),
    [
        ("OPENAI_API_KEY", "abc123def456", True, ["abc123def456"]),
        ("MYSQL_PWD", "hunter22", True, ["hunter22"]),
        ("DATABASE_URL", "postgres://me:s3cret@db/x", True, ["s3cret"]),
        ("REDIS", "redis://:s3cret@db", True, ["s3cret"]),
        ("JDBC", "jdbc:mysql://db/x?user=me&password=s3cret", True, ["s3cret"]),
        ("GH", "ghp_" + "a1B2" * 9, True, ["ghp_" + "a1B2" * 9]),
        ("ANYTHING", "Qm7" * 10, True, ["Qm7" * 10]),
        ("TOKEN_URL", "https://example.com/oauth/token", True, []),
        ("STRIPE_PUBLISHABLE_KEY", "abc123def456", True, []),
        ("SSHPASS", "hunter", True, []),
        ("PASSWORD_FOR_DB", "hunter", True, []),
        ("OTEL_HEADERS", "x-team=" + "3f9a2c" * 5, True, []),
        ("RPC_URL", "https://example.com/v3/" + "3f9a2c" * 5, True, []),
        ("CFLAGS", f"-I/nix/store/{'3f9a2c' * 5}-zlib/include", False, []),
        ("TARGET", "x86_64-unknown-linux-gnu", False, []),
        ("MAX_TOKENS", "4096", False, []),
        ("KEYCLOAK_REALM", "dev", False, []),
        ("CACHE_BYPASS", "always", False, []),
        ("DATABASE_URL", "postgres://me@localhost/x", False, []),
        ("TOKENIZERS_PARALLELISM", "false", False, []),
        ("CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS", "cargo:token", False, []),
        ("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring", False, []),
        ("JWT_ALGORITHM", "HS256", False, []),
        ("TOKEN_PROVIDER", "https://me:s3cret@host", True, ["s3cret"]),
        ("GIT_CONFIG_KEY_0", "safe.directory", False, []),
        ("GIT_AUTHOR_NAME", "Some One", False, []),
        ("COMMIT", "3f9a2c" * 6, False, []),
        ("MIRROR", "npm_config_registry_mirror", False, []),
        ("PWD", "/gone", False, []),
    ],
)
def test_what_counts_as_a_secret(name, value, may_be, surely):
    assert redaction.may_be_secret(name, value) == may_be
    assert redaction.is_surely_secret(name, value) == surely
