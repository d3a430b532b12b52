"""A real Ollama and a real small model, from an empty HOME to a merged task.

It is no part of CI, since it downloads 3.5 GB. CONTRIBUTING.md says how to run it.
"""

import asyncio
import json
import shutil
import subprocess

import pytest
from harness import BUGGY, VERIFY, missing, until, unused_address
from installing import said

pytestmark = [pytest.mark.ollama, pytest.mark.all_real]

OLLAMA, MODEL = "ollama ==0.24.0 cpu*", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The model's own template leaves the tools out. This one has the format that it was trained on,
# a worked example and a reminder. Without those, a model this small mostly answers in prose.
# `top_k` makes it repeatable, where a request from Pi would override `temperature`.
WITH_TOOLS = '''
PARAMETER top_k 1
PARAMETER num_predict 200
PARAMETER stop <|im_end|>
TEMPLATE """<|im_start|>system
{{ .System }}{{ if .Tools }}

These are your tools:
<tools>[{{ range $at, $tool := .Tools }}{{ if $at }}, {{ end }}{{ $tool }}{{ end }}]</tools>

Give paths as the user does. To use a tool, reply with exactly this, and nothing else:
<tool_call>[{"name": "func_name", "arguments": {"argument1": "value1"}}]</tool_call>
{{- end }}<|im_end|>
<|im_start|>user
Save the word "milk" as list.md.

Reply with a <tool_call>.<|im_end|>
<|im_start|>assistant
<tool_call>[{"name": "write", "arguments": {"path": "list.md", "content": "milk"}}]</tool_call>
{{- "" }}<|im_end|>
<|im_start|>user
<tool_response>Successfully wrote to list.md</tool_response><|im_end|>
<|im_start|>assistant
I wrote list.md.<|im_end|>
{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>
{{- if eq .Role "tool" }}user
<tool_response>{{ .Content }}</tool_response>
{{- else }}{{ .Role }}
{{ .Content }}{{ if eq .Role "user" }}

Reply with a <tool_call>.{{ end }}{{ end }}
{{- if .ToolCalls }}<tool_call>[
{{- range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}]</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    import rattler

    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        missing("huggingface_hub")
    folder = tmp_path_factory.mktemp("downloads")

    async def install():
        gateway = rattler.Gateway(cache_dir=folder / "cache")
        machine = rattler.VirtualPackage.detect()
        found = await rattler.solve(
            ["conda-forge"], [OLLAMA], gateway=gateway, virtual_packages=machine
        )
        await rattler.install(
            found, folder / "ollama", cache_dir=folder / "cache", show_progress=False
        )

    asyncio.run(install())
    wanted = ["config.json", "model.safetensors", "token*.json", "special_tokens_map.json"]
    snapshot_download(MODEL, local_dir=folder / "model", allow_patterns=wanted, token=False)
    yield folder
    shutil.rmtree(folder)


def test_from_an_empty_home_to_a_real_models_merged_edit(world, downloads):
    shutil.rmtree(world.home / ".pi")
    ollama = downloads / "ollama" / "bin" / "ollama"
    world.env |= {"OLLAMA_HOST": unused_address(), "OLLAMA_NO_CLOUD": "1"}
    world.env["OLLAMA_MODELS"] = str(downloads / "store")

    def serve(**variables):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen([ollama, "serve"], env=world.env | variables, **quiet)
        until(lambda: not world.run(ollama, "list").returncode)
        return server

    def show(*arguments):
        done = world.cli(*arguments, timeout=1500)
        print(f"\n$ pibridge {' '.join(arguments)}\n{done.stderr}{done.stdout}")
        return done

    server = serve()
    for name, recipe, *flags in (
        ("stock", f"FROM {downloads / 'model'}", "--quantize", "q8_0"),
        ("small", f"FROM stock{WITH_TOOLS}"),
    ):
        (modelfile := world.folder / "Modelfile").write_text(recipe)
        world.must(ollama, "create", name, "-f", modelfile, *flags, timeout=900)

    assert "cannot call tools" in show("setup", "--local", "stock").stderr
    assert "context of 4,096 tokens" in show("setup", "--local", "small").stdout
    assert "ollama/small:latest with a context of 4,096" in show("doctor").stdout

    server.terminate()
    server.wait()
    server = serve(OLLAMA_CONTEXT_LENGTH="32768")
    assert show("setup", "--local", "small").returncode == 0
    providers = json.loads((world.agent / "models.json").read_text())["providers"]
    # Ollama gives no more than the model was trained with.
    assert providers["ollama"]["models"] == [{"id": "small:latest", "contextWindow": 8192}]
    findings = json.loads(show("doctor", "--try-models", "--json").stdout)["findings"]
    assert "used tools" in said(findings, "ok", "trial") + said(findings, "warning", "trial")

    dictated = "Use the write tool to create the file hello.txt with the content: hello"
    flags = ("--verify", "grep -qi hello hello.txt", "--rework", "2")
    assert show("exec", dictated, *flags).returncode == 0
    assert "hello" in world.read("hello.txt").lower()

    # What the model makes of a task of its own is open. The checkout must be right either way.
    done = show("exec", "add() in calc.py subtracts. Make it add.", "--verify", VERIFY)
    assert world.run("sh", "-c", VERIFY).returncode == done.returncode
    assert (world.read("calc.py") == BUGGY) == bool(done.returncode)
    server.terminate()
    server.wait()
