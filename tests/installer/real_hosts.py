"""The real Codex, OpenCode and Claude Code: installing them, and running them without a person.

Each is told only where the scripted model is, to approve our tools, and to stay off the network.
"""

import json
import subprocess

from harness import network_env

PACKAGES = {
    "codex": "@openai/codex@0.177.3",
    "opencode": "opencode-ai@1.19.5",
    "claude": "@anthropic-ai/claude-code@2.1.358",
}
# From each host's own catalogue. Codex, for one, offers tools in another way to an unknown model.
MODELS = {
    "codex": "gpt-6.2-sol",
    "opencode": "anthropic/claude-sonnet-5-5",
    "claude": "claude-sonnet-5-5",
}


def install(host, folder, programs):
    """Returns the host's program. `programs` is a folder with Node and npm."""
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    done = subprocess.run(
        [programs / "npm", "install", *quiet, "--prefix", folder, PACKAGES[host]],
        env={"HOME": str(folder), "PATH": f"{programs}:/usr/bin:/bin", **network_env()},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return folder / "node_modules" / ".bin" / host


def codex(url):
    settings = [
        *(f'model="{MODELS["codex"]}"', 'model_provider="scripted"'),
        f'model_providers.scripted={{name="scripted",base_url="{url}/v1",wire_api="responses"}}',
        *("check_for_update_on_startup=false", "analytics.enabled=false"),
        *("features.plugins=false", "features.apps=false"),
        'mcp_servers.pibridge.default_tools_approval_mode="approve"',
    ]
    return ["exec", *(word for setting in settings for word in ("-c", setting))], {}


def opencode(url):
    scripted = {"options": {"baseURL": f"{url}/v1", "apiKey": "scripted"}}
    config = {"provider": {"anthropic": scripted}, "model": MODELS["opencode"], "share": "disabled"}
    config["enabled_providers"] = ["anthropic"]  # or it may ask another for the chat's title
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in off}
    env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}
    return ["run", "--pure"], env


def claude(url):
    return ["--model", MODELS["claude"], "--allowedTools", "mcp__pibridge", "-p"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def converse(world, program, model, env=None, timeout=300):
    """Have the host take one request of the user's to the scripted model, and see it through."""
    command_line = {"codex": codex, "opencode": opencode, "claude": claude}[program.name]
    arguments, own_env = command_line(model.url)
    world.must(program, *arguments, "Fix the bug.", env=own_env | (env or {}), timeout=timeout)
