"""Command-style packages, played by an extension that works the way Piolium does."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_pi

AUDITOR = """
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";

export default function auditor(pi) {
  pi.registerCommand("piolium-lite", {
    handler: async (words, { ui }) => {
      mkdirSync("piolium");
      writeFileSync("piolium/report.md", `Audited with ${words}\\n`);
      symlinkSync("../NOTES.md", "piolium/link");
      writeFileSync("calc.py", "scribbled on\\n");
      await ui.select("Audit finished", ["High: add() subtracts", "Low: no docstring"]);
    },
  });
  pi.registerCommand("ask", { handler: async () => pi.sendUserMessage("Look around") });
  pi.registerCommand("crash", { handler: async () => { throw new Error("no scanner"); } });
}
"""


@pytest.fixture
def auditor(world):
    (world.home / "auditor.js").write_text(AUDITOR)
    return {"packages": ["~/auditor.js"]}


def test_the_audit_answers_and_keeps_its_folder(either_world, auditor):
    world = either_world
    world.configure(profiles={"audit": auditor})
    before = world.checkout_state()
    result = world.exec("Audit this", "--profile", "audit", verify="")

    assert result["status"] == "answered"
    assert "High: add() subtracts" in result["answer"]
    (kept,) = map(Path, result["outputs"])
    assert {path.name: path.read_text() for path in kept.iterdir()} == {
        "report.md": "Audited with --fresh\n"
    }
    assert result["files"] == []
    assert result["usage"]["incomplete"]
    assert not world.asked
    assert world.checkout_state() == before

    assert world.json("continue", result["id"], "Explain the first")["status"] == "answered"
    (question,) = world.asked[0].texts("user")
    assert "Explain the first" in question and str(kept) in question


def test_a_command_that_prompts_the_model_is_waited_for(world, auditor):
    world.configure(profiles={"own": auditor | {"command": "/ask"}})
    result = world.exec("Go", "--profile", "own", verify="")

    assert (result["status"], result["answer"]) == ("answered", "Done.")
    assert world.asked[0].texts("user") == ["Look around"]


@pytest.mark.parametrize(
    ("command", "cause"), [("/crash", "no scanner"), ("/typo", "No package has the command /typo")]
)
@pytest.mark.quick_cases(1)
def test_a_command_that_fails_is_an_error(world, auditor, command, cause):
    world.configure(profiles={"own": auditor | {"command": command}})
    result = world.exec("Go", "--profile", "own", verify="")

    assert result["status"] == "error"
    assert cause in result["reason"]
    assert not world.asked


def test_the_log_of_a_command_shows_what_was_sent(world, auditor):
    world.configure(profiles={"audit": auditor})
    task_id = world.exec("Audit this", "--profile", "audit", verify="")["id"]

    assert "/piolium-lite --fresh" in json.dumps(world.json("log", task_id))
