"""Ignored secrets are there for verify, and for nobody else."""

import re

import pytest
from harness import FIX, FIXED, VERIFY, WRONG, until
from hypothesis import given
from hypothesis import strategies as st

from pibridge.demo.scripted_model import bash, call, write
from pibridge.system.redaction import Redactor
from pibridge.workspace import secrets

VALUES = "hunter22", "s3cr3t-in-a-url", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
FILES = {
    ".env": f"\ufeffMODE=development\r\nexport PW='{VALUES[0]}' # mine\r\n",
    ".env.local": f"DB=postgres://me:{VALUES[1]}@localhost/db\n",
    "private/keys/server.pem": f"-----BEGIN PRIVATE KEY-----\n{VALUES[2]}\n",
    "private/readme": "",
}


@pytest.mark.parametrize("setup", ["", "setup = 'touch private/made'"], ids=["plain", "setup"])
@pytest.mark.real_pi
@pytest.mark.quick_cases(1)
def test_verify_has_them_and_the_worker_the_model_and_the_store_do_not(each_level, setup):
    world = each_level
    world.commit({".gitignore": ".env*\nprivate/\n", ".pibridge.toml": setup})
    world.write(FILES)
    look = (
        bash("cat .env* private/keys/*; ls private"),
        call("read", {"path": f"{world.repo}/.env"}),
    )
    verify = f"cat .env* private/keys/* && echo {VALUES[1][:4]}''{VALUES[1][4:]} && {VERIFY}"
    world.configure(escalation=["mock/weak", "mock/strong"])
    text = world.script(*look, WRONG, strong=[bash("sed -i 's/-/+/' calc.py")])
    task = world.exec(text, verify=verify)
    assert task["status"] == "merged" and "readme" in world.asked[1].texts("tool")[0]
    assert "MODE=development" in task["verify"]["output"]
    assert "PW='[redacted PW]'" in task["verify"]["output"]
    assert ".env, .env.local, private/keys/server.pem" in world.asked[0].texts("user")[0]
    until(lambda: not world.processes())
    stored = (p.read_bytes() for p in world.state.rglob("*") if p.is_file() and not p.is_symlink())
    everything = b"".join([*stored, *(str(asked.body).encode() for asked in world.asked)])
    assert [value for value in VALUES if value.encode() in everything] == []


def test_worktreeinclude_gives_one_to_the_worker(each_level):
    world = each_level
    world.commit({".gitignore": ".env*\nprivate/\n", ".worktreeinclude": "/.env\n"})
    world.write(FILES)
    task = world.exec(world.script(bash("cat .env*"), FIX))
    assert "export PW=" in world.tool_results()[0] and "DB=" not in world.tool_results()[0]
    assert VALUES[0] not in world.cli("log", task["id"]).stdout


@pytest.mark.real_pi
def test_a_worker_that_explores_cannot_read_them(world):
    world.commit({".gitignore": ".env*\n"})
    world.write(FILES)
    steps = call("read", {"path": ".env"}), call("read", {"path": "NOTES.md"})
    world.exec(world.script(*steps), "--mode", "explore", verify=None)
    assert world.tool_results() == [".env is withheld from this task.", "notes\n"]


@given(
    value=st.from_regex(r"[A-Za-z0-9][A-Za-z0-9+/_.@!-]{7,40}", fullmatch=True),
    form=st.sampled_from(
        ["K={}", "export K = '{}'", 'K="{}" # c', "K={} # c", '  "K": "{}",', "K:\t{}"]
    ),
    start=st.sampled_from(["", "\ufeff", "# comment\n", "OTHER=\n"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_a_value_is_masked_however_the_file_is_written(tmp_path, value, form, start, newline):
    line = form.replace("K", "API_KEY").format(value)
    (tmp_path / ".env").write_bytes(f"{start}{line}\n".replace("\n", newline).encode())
    masked = Redactor(from_files=secrets.values(tmp_path, ".env"))(f"got {value}.")
    assert masked == "got [redacted API_KEY]."


@pytest.mark.real_pi
def test_a_password_that_is_a_word_of_the_projects_garbles_nothing(either_world):
    world = either_world
    world.repo = world.repo.rename(world.folder / "postgres-tools")
    code = "import minioadmin  # postgres, dev-Pass-123\n"
    world.commit({"db.py": code})
    world.env |= {"POSTGRES_PASSWORD": "postgres", "S3_SECRET": "minioadmin"}
    world.env |= {"DEV_PASSWORD": "dev-Pass-123", "MQ_PASSWORD": "rabbitmq", "KEY": "swordfish"}
    world.configure(worker_variables=["KEY"])
    steps = bash("cat db.py; pwd; echo $KEY | tee log"), bash("echo rabbitmq; rm db.py"), WRONG
    task = world.exec(world.script(*steps), verify=f"git show HEAD:db.py; cat log; {VERIFY}")
    assert (
        "minioadmin  # postgres, [redacted DEV_PASSWORD]\n[redacted KEY]"
        in task["verify"]["output"]
    )
    assert f"{world.repo}/test_calc.py" in task["verify"]["output"]
    task = world.json("continue", task["id"], world.script(write("calc.py", FIXED)))
    assert task["status"] == "merged"
    shown, word, *_ = world.tool_results()
    folder = world.repo.name if world.level == "overlay" else r"\.pibridge-+\d\d"
    assert shown.startswith(code) and re.search(rf"/{folder}\n\[redacted KEY\]\n\Z", shown)
    assert word == "rabbitmq\n"
