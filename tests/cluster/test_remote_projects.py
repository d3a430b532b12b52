"""Projects as people have them, on a machine that has never seen them."""

import os
import shutil
import sys

import pytest
from cluster_kit import THERE
from harness import BUGGY, FIX, FIXED, TEST, VERIFY
from mcp_client import host
from workspace_kit import SOURCE, editable_project

from pibridge.demo.scripted_model import bash, edit

pytestmark = pytest.mark.thorough


@pytest.mark.not_about_pi
@pytest.mark.parametrize(
    ("lock_file", "verify"), [("uv.lock", "pytest"), ("requirements.txt", ".venv/bin/pytest")]
)
def test_a_python_project_is_installed_there_and_its_own_code_is_tested(
    world, cluster, lock_file, verify
):
    folder = editable_project(world)
    world.write({".gitignore": ".venv\n", SOURCE: BUGGY})
    if lock_file == "uv.lock":
        world.must("uv", "lock")
    else:
        world.write({lock_file: "-e .\n"})
    offline = {key: world.env[key] for key in world.env if key.startswith(("PATH", "UV_", "PIP_"))}
    site = os.path.dirname(os.path.dirname(pytest.__file__))
    cluster.join("a", **offline, PYTHONPATH=site, UV_PYTHON=sys.executable)
    world.configure(cluster_authoritative=True)
    env = {"PATH": f"{folder}/bin:{world.env['PATH']}"}

    def change_to(code):
        steps = edit(SOURCE, "a - b", code), bash("python -c 'import calc; print(calc.add(2, 3))'")
        return world.exec(world.script(*steps), *THERE, verify=verify, env=env)

    task = change_to("a * b")
    assert task["status"] == "verify_failed" and "assert 6 == 5" in task["verify"]["output"], task
    task = change_to("a + b")
    assert (task["status"], task["verify"]["machine"]) == ("merged", "a"), task
    assert [file["path"] for file in task["files"]] == [SOURCE]
    assert world.tool_results()[1].strip() == "5"


@pytest.mark.not_about_pi
@pytest.mark.parametrize("sandbox", ["require", "off"])
def test_a_subfolder_of_a_young_repository_with_an_odd_name(world, cluster, sandbox):
    shutil.rmtree(world.repo / ".git")
    world.repo = world.repo.rename(world.repo.with_name("我的 pro'ject"))
    world.git("init", "-q", "--object-format=sha256")
    world.git("config", "core.autocrlf", "true")
    world.write({"pkg/calc.py": BUGGY.replace("\n", "\r\n"), "pkg/test_calc.py": TEST})
    world.write({".gitignore": "made\n", ".pibridge.toml": 'setup = "touch pkg/made"'})
    machine = cluster.prepare("a")
    (config := machine.home / world.config.relative_to(world.home)).parent.mkdir(parents=True)
    config.write_text(f'sandbox = "{sandbox}"')
    cluster.join("a")
    folder = world.repo / "pkg"
    verify = f'test -f "{folder}/made" && {VERIFY}'
    text = world.script(bash("pwd; ls"), FIX)

    task = world.exec(text, *THERE, "--scope", "calc.py", verify=verify, cwd=folder)

    assert (task["status"], task["machine"], task["notes"]) == ("merged", "a", []), task
    assert (task["workspace"] == "none") == (sandbox == "off")
    assert (world.read("pkg/calc.py"), world.read("calc.py")) == (
        FIXED.replace("\n", "\r\n"),
        BUGGY,
    )
    assert "made" in world.tool_results()[0]


@pytest.mark.not_about_pi
@pytest.mark.anyio
async def test_a_host_says_where(world, cluster):
    cluster.join("gpu-box")
    async with host(world) as agent:
        text = await agent.call(
            "pi_execute", task=world.script(FIX), verify=VERIFY, where="cluster"
        )
    assert "merged" in text and "gpu-box" in text and world.read("calc.py") == FIXED
