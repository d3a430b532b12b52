"""From a running local server to a task, and back out again."""

import json
import shutil
import tomllib

import pytest
from harness import FIX, Gate, trail, until
from hypothesis import given, settings
from hypothesis import strategies as st
from installing import carry_out, examine, put, said, succeed, tree
from local_servers import Ollama, llama_cpp, lm_studio
from servers import Server
from terminal import Terminal

from pibridge.config import Settings
from pibridge.demo.scripted_model import Reply, bash, provider, say, write, write_agent_dir
from pibridge.installer import local_servers, models_json, plans, records
from pibridge.installer.changes import InstallPlan
from pibridge.installer.formats import Document

CODER, CHAT = "ollama/coder:7b", "ollama/chat:latest"


def providers(world):
    return Document.load("jsonc", (world.agent / "models.json").read_bytes()).data["providers"]


@pytest.fixture
def ollama(world):
    with Ollama(world) as server:
        yield server


@pytest.mark.all_real
def test_from_an_empty_home_to_a_merged_task_and_back(world, ollama):
    shutil.rmtree(world.home / ".pi")
    preview = succeed(world, "setup", "--local", "coder:7b", "--dry-run")
    assert '"contextWindow": 32768' in preview and tree(world.home, ignoring=None) == {}
    succeed(world, "setup", "--local", "coder:7b")
    assert f"{CODER} has 32,768 tokens" in said(examine(world), "ok", "context")
    assert trail(world.exec(world.script(FIX))) == [f"{CODER} verified"]
    succeed(world, "uninstall")
    assert not (world.agent / "models.json").exists() and CODER not in world.config.read_text()


def test_the_interview_offers_what_it_finds(world, ollama):
    terminal = Terminal(world, "setup")
    terminal.answer("Which hosts", "\x1b[A \r")  # the last: only the command line
    terminal.answer("Add these local models", "\r")
    terminal.answer("Verify this", "\r")
    terminal.answer("start with?", "\r")
    terminal.answer(f"If {CODER} fails", "strong\r")
    terminal.answer("If mock/strong fails", "\r")
    terminal.answer("Have mock/strong review", "\r")
    assert terminal.finish() == 0
    assert "ollama/chat:latest  (Ollama; cannot call tools)" in terminal.shown
    assert tomllib.loads(world.config.read_text())["escalation"] == [CODER, "mock/strong"]
    assert providers(world)["ollama"]["models"] == [{"id": "coder:7b", "contextWindow": 32768}]


@pytest.mark.parametrize("version", ["v1", "v0"])
def test_every_kind_of_server_is_listed_and_added_below_the_users_ladder(world, ollama, version):
    config = '# mine\nescalation = ["mock/weak", "mock/mid"] # cheap first\nmax_local = 2\n'
    put(world.config, config)
    before = tree(world.home)
    with llama_cpp(world), lm_studio(world, version):
        (listed,) = world.json("setup", "--host", "zed", "--dry-run")["notes"]
        report = world.json("setup", "--local", "all")
    assert listed.count("; calls tools") == 3 and listed.count("cannot call tools") == 1
    assert "cloud" not in listed and "/e " not in listed
    sizes = {CODER: 32768, "llama-cpp/m.gguf": 20480, "lmstudio/maker/model": 24000}
    added = list(providers(world).items())[2:]
    assert {f"{n}/{m['id']}": m["contextWindow"] for n, p in added for m in p["models"]} == sizes
    assert all(change["backup"] for change in report["changes"]) and all(
        map(Settings().is_local, sizes)
    )
    chosen = tomllib.loads(world.config.read_text())
    assert (chosen["default_model"], chosen["escalation"]) == (
        CODER,
        [*sizes, "mock/weak", "mock/mid"],
    )
    succeed(world, "uninstall", "--host", "zed")
    assert "ollama" in providers(world)
    succeed(world, "uninstall")
    assert tree(world.home) == before


@pytest.mark.parametrize(
    ("config", "rungs"),
    [
        ("max_local = 2\n", [CODER, CHAT, "mock/weak"]),
        (
            '\ufeffescalation = [\r\n\t"local-mock/tiny", # free\r\n\t"mock/mid",\r\n]\r\n',
            ["local-mock/tiny", CODER, CHAT, "mock/mid"],
        ),
        (f'default_model = "{CODER}"\nescalation = ["{CODER}"] # mine\n', [CODER, CHAT]),
    ],
)
def test_later_models_go_above_earlier_ones_and_only_ours_come_off(world, ollama, config, rungs):
    put(world.config, config)
    succeed(world, "setup", "--local", CODER)
    succeed(world, "setup", "--local", CHAT, "--force")
    chosen = Document.load("toml", world.config.read_bytes()).data
    assert (chosen["default_model"], chosen["escalation"]) == (rungs[0], rungs)
    assert ("still names" in succeed(world, "uninstall")) == (CODER in config)
    assert world.config.read_bytes() == config.encode()


def test_a_model_without_tools_or_an_unknown_one_is_refused(world, ollama):
    before = tree(world.home)
    for name, cause in (("chat", "cannot call tools"), ("other", CODER)):
        done = world.cli("setup", "--host", "zed", "--local", name)
        assert done.returncode == 2 and cause in done.stderr and tree(world.home) == before
    assert CODER in world.cli("setup").stderr  # it found no host, and lists them all the same
    put(world.agent / "models.json", '{"providers": {')
    done = world.cli("setup", "--local", "chat", "--force")
    assert done.returncode == 1 and "line 1" in done.stderr and not world.config.exists()


def test_another_program_at_the_port_is_passed_over(world):
    routes = {"/api/tags": ["x"], "/api/v0/models": "x"} | {"/v1/models": {"data": [{}]}}
    with Server(routes) as other:
        world.env |= dict.fromkeys(
            ["OLLAMA_HOST", "LLAMA_BASE_URL", "LMSTUDIO_BASE_URL"], other.url
        )
        assert world.json("setup", "--host", "zed")["notes"] == [] and other.requests


@pytest.mark.parametrize("changed", ["contextWindow", "baseUrl"])
def test_what_the_user_changed_stays(world, ollama, changed):
    succeed(world, "setup", "--local", "all", "--force")
    edited = providers(world)
    (edited["ollama"] if changed == "baseUrl" else edited["ollama"]["models"][0])[changed] = 7
    write_agent_dir(world.agent, edited)
    assert "since you changed" in succeed(world, "uninstall")
    left = [model["id"] for model in providers(world)["ollama"]["models"]]
    assert left == ["coder:7b", *["chat:latest"] * (changed == "baseUrl")]
    assert tomllib.loads(world.config.read_text())["default_model"] == CODER


@pytest.mark.real_pi
def test_a_small_context_is_warned_of_until_it_is_raised(world, ollama):
    ollama.context = 4096
    assert "4,096 tokens" in succeed(world, "setup", "--local", CODER)
    ollama.running.clear()
    (warning,) = (one for one in examine(world) if one["subject"] == "context")
    assert warning["level"] == "warning" and "OLLAMA_CONTEXT_LENGTH=32768" in warning["fix"]
    assert ollama.running == set()
    ollama.context = 32768
    succeed(world, "setup", "--local", CODER)
    assert providers(world)["ollama"]["models"] == [{"id": "coder:7b", "contextWindow": 32768}]


@pytest.mark.thorough
def test_the_users_own_entry_is_checked_against_the_server(world, ollama):
    entry = provider(f"{ollama.url}/v1", {"coder:7b": 0})
    entry["models"][0]["contextWindow"] = 65536
    write_agent_dir(world.agent, {"ollama": entry})
    assert "as little as 4,096" in said(examine(world), "warning", "context")
    assert "Kept your own entry" in succeed(world, "setup", "--local", CODER)
    assert "Pi counts on 65,536" in said(examine(world), "warning", "context")


@pytest.mark.all_real
@pytest.mark.parametrize("more", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_doctor_tries_each_model_only_when_asked(world, more):
    replies = {
        "weak": say('{"name": "write", "arguments": {"path": "hello.txt"'),
        "mid": write("hello.txt", "hello"),
        "strong": bash("true"),
        "free": Reply("bad key", http_status=401),
    }
    world.model.script = lambda asked: say("Done.") if asked.step else replies[asked.model]
    world.configure(escalation=["mock/mid"], fallback=["mock/strong", "mock/free"] * more)
    before = tree(world.folder)
    done = world.cli("doctor", "--try-models", "--json")
    assert done.returncode == 1 and "spends tokens" in done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert "mock/mid used tools and did the task" in said(findings, "ok", "trial")
    assert "mock/weak cannot use tools" in said(findings, "problem", "trial")
    assert ("mock/strong used tools, but" in said(findings, "warning", "trial")) == more
    assert ("mock/free ended unreachable" in said(findings, "problem", "trial")) == more
    assert not world.state.exists() and world.read("calc.py").encode() == before["repo/calc.py"]


@pytest.mark.plain_workspace
def test_local_servers_take_turns_and_a_gateway_on_loopback_does_not(world):
    names = ["ollama", "llama-cpp", "lm-studio", "gpu-box", "gateway"]
    write_agent_dir(world.agent, {name: provider(world.model.url, {"m": 0}) for name in names})
    world.configure(local=["gpu-box"])
    gates = [Gate() for _ in names]
    ids = [
        world.start(world.script(g), "--model", f"{n}/m") for n, g in zip(names, gates, strict=True)
    ]
    until(lambda: gates[0].reached.is_set() and gates[-1].reached.is_set())
    assert [task["status"] for task in world.json("result", *ids[1:4])] == ["queued"] * 3
    for gate in gates:
        gate.open()
    assert {task["status"] for task in world.result(*ids)} == {"no_changes"}
    assert Settings().is_local("llama.cpp/m") and not Settings().is_local("ollama/big:cloud")


@pytest.mark.parametrize(
    ("env", "urls"),
    [
        ({}, [":11434", ":8080", ":9931", ":1234"]),
        ({"OLLAMA_HOST": "0.0.0.0", "LLAMA_ARG_HOST": "::1"}, [":11434", "[::1]:8080", ":1234"]),
        (
            {"OLLAMA_HOST": "'box:9'", "LLAMA_BASE_URL": "http://[", "LM_STUDIO_API_BASE": ":7"},
            ["box:9", ":7"],
        ),
    ],
)
def test_where_it_looks(monkeypatch, env, urls):
    monkeypatch.setattr("os.environ", env)
    wanted = [f"http://{'127.0.0.1' * url.startswith(':')}{url}" for url in urls]
    assert [server.url for server in local_servers.usual_addresses()] == wanted


OURS = '"baseUrl": "http://localhost:11434/v1"'
FILES = [
    "",
    "{}",
    '{"providers":{}}',
    '{ "providers": { "ollama": { "baseUrl": "http://box:11434/v1" } } }',
    '{\n  "providers": {\n    "mine": {\n      ' + OURS + "\n    } // last\n  }\n}\n",
    '{"providers": {"ollama": {' + OURS + ', "models": [ ]}}}',
    '{"providers": {"ollama": {' + OURS + ', "models": [{"id": "own"}]}}}',
    '// top\n{"providers": {"o": {'
    + OURS
    + ',\n  "models": [\n    {"id": "own"}, // it\n  ],\n},},}',
    '{"providers": {"o": {' + OURS + ', "models": [\n    {\n  "id": "own"\n  } // it\n\n]}}}',
    '{"providers": {"o": {' + OURS + ', "models": [ // none yet\n]}}}',
]


@settings(max_examples=50)
@given(
    st.sampled_from(FILES),
    st.sampled_from([("", "\n", "  "), ("\ufeff", "\r\n", "\t")]),
    st.lists(
        st.tuples(st.text(min_size=1, max_size=4), st.sampled_from([4096, 32768])),
        min_size=1,
        max_size=3,
    ),
)
def test_models_go_in_and_out_and_every_other_byte_stays(in_process, text, form, models):
    saved = form[0] + text.replace("\n", form[1]).replace("  ", form[2])
    path = put(in_process.agent / "models.json", saved)
    server = local_servers.LocalServer(local_servers.OLLAMA, "http://127.0.0.1:11434")
    for name, context in models:
        chosen = models_json.provider_names([server])[server]
        model = local_servers.LocalModel(name, True, context)
        (plan := InstallPlan()).add(
            models_json.add_models([(chosen, server, model)], records.load())
        )
        carry_out(plan)
        found = providers(in_process)[chosen]
        assert {"id": name, "contextWindow": context} in found["models"]
        assert local_servers.root_of(found["baseUrl"]) == server.url
        rest = iter(path.read_bytes())
        assert all(byte in rest for byte in saved.encode())
    carry_out(plans.uninstall(plans.InstallSelection(), ["models"], force=False))
    assert path.read_bytes() == saved.encode()
