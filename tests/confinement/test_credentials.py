"""A worker's tools get none of the user's credentials, and all else that they had."""

import json
import os
import re
import socket
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from harness import FIX, VERIFY
from hypothesis import given
from hypothesis import strategies as st

from pibridge.confinement import credentials, registries
from pibridge.demo.scripted_model import bash, call

CANARY = "canary"
# Each file with its mode. The last ones are of programs that pibridge has never heard of.
STORES = {
    ".aws/credentials": (0o644, "aws_secret_access_key = {}"),
    ".ssh/id_ed25519": (0o600, "{}"),
    ".kube/config": (0o644, "{}"),
    ".config/gh/hosts.yml": (0o644, "oauth_token: {}"),
    ".netrc": (0o644, "machine example.com login me password {}"),
    ".git-credentials": (0o644, "https://me:{}@example.com"),
    ".npmrc": (0o644, "save-exact=true\n//example.com/:_authToken={}"),
    ".gitconfig": (
        0o644,
        '[user]\nname = Some One\n[url "https://me:{}@example.com"]\ninsteadOf = x:',
    ),
    ".cargo/credentials.toml": (0o644, "[registry]\ntoken = '{}'"),
    ".m2/settings.xml": (0o644, "<server><id>x</id><password>{}</password></server>"),
    ".gradle/gradle.properties": (0o644, "repoPassword={}"),
    ".bash_history": (0o644, "mysql -p{}"),
    ".local/share/fish/fish_history": (0o644, "{}"),
    ".bashrc": (0o644, "export OTHER_API_KEY={}"),
    ".codex/auth.json": (0o644, "{}"),
    ".cache/huggingface/token": (0o644, "{}"),
    ".terraform.d/credentials.tfrc.json": (0o644, "{}"),
    "code/other/.env": (0o644, "{}"),
    "Downloads/server.pem": (0o644, "-----BEGIN PRIVATE KEY-----\n{}"),
    "notes.txt": (0o600, "{}"),
    ".config/acme/profiles/default/config": (0o600, "{}"),
    ".acme/acme.json": (0o644, '{{"key": "{}a1b2c3d4e5f6"}}'),
    ".acmerc": (0o644, '{{"apiKey": "{}"}}'),
    ".local/state/acme/session": (0o644, "{}-0123456789abcdef"),
}
ORDINARY = {
    ".config/tool/settings.toml": "width = 80",
    "code/other/lib.py": "x = 1",
    "design/tokens.json": '{"primary": "#fff"}',
    "design/login.html": "<p>",
    "design/HISTORY.txt": "1.0",
    ".profile": "set",
}


def fill_home(world):
    for at, (name, (mode, form)) in enumerate(STORES.items()):
        world.write({world.home / name: form.format(f"{CANARY}{at}") + "\n"})
        (world.home / name).chmod(mode)
    world.write({world.home / name: text for name, text in ORDINARY.items()})


def sent(world):
    return json.dumps([asked.body for asked in world.asked])


def test_no_store_is_readable_by_any_tool_and_verify_has_them(each_account):
    world = each_account
    fill_home(world)
    world.write({world.folder / "cloud.json": CANARY, world.folder / "dotfiles/vault": CANARY})
    (world.home / ".vault-token").symlink_to(world.folder / "dotfiles/vault")
    world.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(world.folder / "cloud.json")
    world.git("remote", "add", "origin", f"https://me:{CANARY}@example.com/shop.git")
    steps = [
        bash("cat ~/.aws/credentials"),
        bash(f"cd; cat {' '.join(ORDINARY)}; git config user.name; grep exact .npmrc"),
        bash(f"grep -rsh '{CANARY[:-1]}[y]' {world.folder}; git remote -v; cat ~/.vault-token"),
        bash("cat ~/.pi/agent/{auth,models}.json ~/.config/pibridge/* 2>&- | tr -d {} | wc -c"),
        *(call("read", {"path": f"~/{name}"}) for name in (".ssh/id_ed25519", ".acmerc")),
        FIX,
    ]
    task = world.exec(world.script(*steps), verify=f"grep -q ca ~/.aws/credentials && {VERIFY}")
    assert task["status"] == "merged" and CANARY not in sent(world)
    refusal, ordinary, _, pis, *_ = world.tool_results()
    assert "does not get ~/.aws" in refusal and "check is run for you" in refusal
    assert ordinary == "".join(ORDINARY.values()) + "Some One\nsave-exact=true\n"
    assert pis.startswith("0\n")
    assert any('`readable = ["~/.aws", ' in note for note in task["notes"])


def test_nor_by_a_worker_that_explores(each_account):
    world = each_account
    fill_home(world)
    world.commit({".gitignore": ".env\nprivate/\n"})
    world.write({".env": CANARY, "private/deep/server.key": CANARY})
    world.git("remote", "add", "origin", f"https://me:{CANARY}@example.com/shop.git")
    steps = [
        *(call("read", {"path": path}) for path in ("~/.ssh/id_ed25519", ".git/config")),
        *(call("grep", {"pattern": "ca[n]ary", "path": p, "glob": "*"}) for p in ("~", ".")),
        call("grep", {"pattern": "a - b"}),
    ]
    assert world.exec(world.script(*steps), "--mode", "explore")["status"] == "answered"
    assert CANARY not in sent(world) and "calc.py" in world.tool_results()[-1]


def test_no_secret_variable_is_there_and_verify_has_them(each_account):
    world = each_account
    world.env |= {"OPENAI_API_KEY": "one", "DATABASE_URL": "postgres://me:two@localhost/shop"}
    world.env |= {"SSH_AUTH_SOCK": "/run/agent", "MODE": "development"}
    steps = [
        bash("env; cat /proc/*/environ"),
        call("read", {"path": "/proc/self/environ"}),
        bash('psql "$DATABASE_URL"'),
    ]
    task = world.exec(world.script(*steps, FIX), verify=f'test "$OPENAI_API_KEY" && {VERIFY}')
    listed, own, refusal, _ = world.tool_results()
    assert task["status"] == "merged" and "MODE=development" in listed
    assert not [name for name in ("OPENAI", "DATABASE_URL", "SSH_AUTH") if name in listed + own]
    assert "does not get DATABASE_URL" in refusal
    assert '`worker_variables = ["DATABASE_URL"]`' in task["notes"][0]


@pytest.mark.real_pi
def test_without_a_sandbox_the_variables_are_still_withheld_and_values_masked(world):
    world.at_level("none")
    world.env["OPENAI_API_KEY"] = "made-up-123456"
    world.write({world.home / "key": "made-up-123456"})
    world.exec(world.script(bash("echo [$OPENAI_API_KEY]; cat ~/key")))
    assert world.tool_results()[0].startswith("[]\n[redacted OPENAI_API_KEY]")


@pytest.mark.real_pi
@pytest.mark.parametrize("level", ["overlay", "none"])
def test_a_key_that_no_search_finds_is_masked_and_a_fixture_is_not(world, level):
    world.at_level(level)
    forms = [
        *("set -gx ACME_API_KEY {}", '{{"auths": {{"host": {{"auth": "{}"}}}}}}', "ghp_{}"),
        *("url = https://me:{}@host/a.git", "c.ServerApp.token = '{}'"),
        "-----BEGIN PRIVATE KEY-----\n{0}{0}\n-----END PRIVATE KEY-----",
    ]
    keys = [f"{CANARY}{n}Xq7Lm2Zp9Rt4Vb" for n in range(len(forms))]
    notes = world.home / "a/b/c/d/e/notes"
    world.write({notes: "\n".join(map(str.format, forms, keys)) + f"\ncommit {'3f9a2c' * 6}\n"})
    world.commit({"fixture.py": (fixture := "API_KEY = 'sk-test-a1b2c3d4e5f6a7b8'\n")})
    own = bash("echo token=9z8y7x6w5v4u3t2s1r > own; cat own fixture.py")
    world.exec(world.script(bash(f"cat {notes}"), call("read", {"path": str(notes)}), own))
    shown, _, kept = world.tool_results()
    assert CANARY not in sent(world) and "ACME_API_KEY [redacted ACME_API_KEY]" in shown
    assert "3f9a2c" * 6 in shown and kept == f"token=9z8y7x6w5v4u3t2s1r\n{fixture}"


@pytest.mark.real_pi
def test_one_file_of_a_store_can_be_opened(each_confinement):
    world = each_confinement
    world.write({world.home / ".aws/config": "region", world.home / ".aws/credentials": CANARY})
    world.configure(readable=["~/.aws/config"])
    world.exec(world.script(bash("cat ~/.aws/config"), bash("cat ~/.aws/credentials")))
    opened, refused = world.tool_results()
    assert opened == "region" and "does not get ~/.aws" in refused and CANARY not in refused


@pytest.mark.real_pi
@pytest.mark.parametrize("where", ["settings", "profile"])
def test_the_user_can_open_a_store_and_a_variable_whose_value_stays_masked(world, where):
    world.at_level("overlay")
    fill_home(world)
    world.env |= {"SHOP_TOKEN": "made-up-123456", "OTHER_TOKEN": "other"}
    opened = {"readable": ["~/.aws"], "worker_variables": ["SHOP_*"]}
    world.configure(**opened if where == "settings" else {"profiles": {"aws": opened}})
    long = "seq 9000; echo $SHOP_TOKEN ${#SHOP_TOKEN} ${#OTHER_TOKEN}"
    steps = bash("wc -l < ~/.aws/credentials; ls ~/.ssh"), bash(long)
    world.exec(world.script(*steps), *["--profile", "aws"] * (where == "profile"))
    files, variables = world.tool_results()
    assert files.startswith("1\n\n[pibridge]") and "[redacted SHOP_TOKEN] 14 0" in variables


@pytest.mark.real_pi
def test_the_changelogs_settings_open_everything_again(each_confinement):
    world, example = each_confinement, r"\| `(\w+ = [^`]+)`"
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    settings = tomllib.loads("\n".join(re.findall(example, changelog.partition("`flagged`")[0])))
    assert len(settings) == 7
    world.configure(**settings)
    fill_home(world)
    world.env["SHOP_TOKEN"] = "made-up-123456"
    with socket.create_server(("127.0.0.1", 0)) as service, TemporaryDirectory(dir="/tmp") as left:
        call_it = f"exec 3<>/dev/tcp/127.0.0.1/{service.getsockname()[1]}"
        step = bash(f"{call_it} && touch {left}/it && echo ${{#SHOP_TOKEN}} && cat ~/.kube/config")
        assert world.exec(world.script(step, FIX))["status"] == "merged"
        assert world.tool_results()[0] == f"14\n{CANARY}2\n" and os.listdir(left) == ["it"]


def test_another_tasks_files_are_not_there(each_confinement):
    world = each_confinement
    world.exec(world.script(bash("echo first")))
    others = f"find {world.state} {world.folder}/.p?? -type f -not -path '*/objects/*'"
    mine = '-not -path "$PWD/*"'
    world.exec(world.script(bash(f"{others} {mine} -exec cat {{}} + 2>&- | wc -c")))
    assert world.tool_results() == ["0\n"]


@pytest.mark.parametrize(
    ("file", "written", "message"),
    [
        ("project", 'network = ["*"]', "a repository cannot set `network`"),
        ("user", 'network = ["https://example.com/"]', "is no place. Write host, host:port"),
        ("user", 'network = ["localhost:99999"]', "is no place"),
        ("user", 'network = ["5432"]', 'Write "localhost:5432"'),
        ("user", 'readable = ["~/.aws/*"]', "Name the file or the whole folder"),
        ("user", 'readable = [".aws"]', "must be an absolute path"),
        ("user", 'worker_variables = ["A, B"]', "Give one name in each entry"),
        ("user", '[profiles.own]\nnetwork = ["a b"]', "`profiles.own.network`"),
    ],
)
def test_a_bad_setting_is_refused(world, file, written, message):
    world.write({world.config if file == "user" else ".pibridge.toml": written})
    done = world.cli("exec", "Fix it")
    assert done.returncode == 2 and message in done.stderr


def found_at_home(world, needed=()):
    found = credentials.find(os.environ, [], [], needed)
    return {str(path.relative_to(world.home)) for path in found if world.home in path.parents}


def test_with_a_strict_umask_a_mode_says_nothing(in_process):
    before = os.umask(0o077)
    try:
        in_process.write({in_process.home / name: text for name, text in ORDINARY.items()})
        in_process.write({in_process.home / ".config/acme/settings.yml": "token: abc123def"})
        assert found_at_home(in_process) == {".config/acme/settings.yml", ".pi/agent/models.json"}
    finally:
        os.umask(before)


def test_a_folder_full_of_private_files_is_hidden_whole_unless_programs_are_in_it(in_process):
    for top in (".config/browser", ".tools"):
        in_process.write({in_process.home / top / f"token.{n}": "x" for n in range(9)})
    found = found_at_home(in_process, [in_process.home / ".tools/bin"])
    assert {".config/browser", ".tools/token.8"} <= found and ".tools" not in found


@given(
    secret=st.from_regex(r"S[A-Za-z0-9+_.-]{7,30}", fullmatch=True),
    form=st.sampled_from(
        [
            *("//host/:_authToken={}", "_auth = {}", 'npmAuthToken: "{}"', "token = '{}'"),
            *("index-url = https://me:{}@host/simple", "\turl = https://me:{}@host/a.git"),
            *("\textraheader = AUTHORIZATION: basic {}", "<password>{}</password>"),
            *('BUNDLE_GEMS__HOST: "me:{}"', '<add key="ClearTextPassword" value="{}" />'),
        ]
    ),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_a_settings_file_loses_its_logins_and_nothing_else(secret, form, newline):
    others = ["url = ssh://git@host/a.git", "always-auth=true", '[branch "fix/token"]', ""]
    lines = registries.without_logins(newline.join([form.format(secret), *others])).split(newline)
    assert secret not in lines[0] and lines[1:] == others
    assert lines[0][-1] == form[-1] or form.endswith("}")
