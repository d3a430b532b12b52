"""The environment variables that pibridge and Pi read. Only `PLACES` are ever copied by value."""

import os
import re
from contextlib import suppress

from pibridge.config import legacy
from pibridge.errors import UsageError
from pibridge.system import files, paths

# With other values, a host would have other tasks, limits or models than the command line.
PLACES = (
    *("PIBRIDGE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"),
    *("PI_CODING_AGENT_DIR", *legacy.VARIABLES),
)
# From the source of pi-ai. A test compares these two lists with it.
_PROVIDERS_WITH_A_KEY = """
    AI_GATEWAY ANTHROPIC ANT_LING AZURE_OPENAI BASETEN CEREBRAS CLOUDFLARE DEEPSEEK FIREWORKS GEMINI
    GOOGLE_CLOUD GROQ KIMI LLAMA META MINIMAX MINIMAX_CN MISTRAL MOONSHOT NVIDIA OPENAI OPENCODE
    OPENROUTER QWEN_TOKEN_PLAN QWEN_TOKEN_PLAN_CN QWEN_TOKEN_PLAN_INDIVIDUAL
    QWEN_TOKEN_PLAN_INDIVIDUAL_CN QWEN_TOKEN_PLAN_TEAM QWEN_TOKEN_PLAN_TEAM_CN RADIUS TOGETHER
    TYPESAFE XAI XIAOMI XIAOMI_TOKEN_PLAN_AMS XIAOMI_TOKEN_PLAN_CN XIAOMI_TOKEN_PLAN_SGP ZAI
    ZAI_CODING_CN
"""
_PROVIDER_SETTINGS = """
    ANTHROPIC_AUTH_TOKEN ANTHROPIC_FEDERATION_RULE_ID ANTHROPIC_IDENTITY_TOKEN_FILE
    ANTHROPIC_OAUTH_TOKEN ANTHROPIC_ORGANIZATION_ID ANTHROPIC_SERVICE_ACCOUNT_ID
    ANTHROPIC_WORKSPACE_ID AWS_ACCESS_KEY_ID AWS_BEARER_TOKEN_BEDROCK
    AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_DEFAULT_REGION
    AWS_PROFILE AWS_REGION AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_WEB_IDENTITY_TOKEN_FILE
    AZURE_OPENAI_API_VERSION AZURE_OPENAI_BASE_URL AZURE_OPENAI_DEPLOYMENT_NAME_MAP
    AZURE_OPENAI_RESOURCE_NAME CLOUDFLARE_ACCOUNT_ID CLOUDFLARE_GATEWAY_ID COPILOT_GITHUB_TOKEN
    GCLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_LOCATION GOOGLE_CLOUD_PROJECT
    HF_TOKEN LLAMA_BASE_URL COMPOSIO_API_KEY AWS_BEDROCK_FORCE_CACHE AWS_BEDROCK_FORCE_HTTP1
    AWS_BEDROCK_SKIP_AUTH KIMI_CODE_OAUTH_HOST KIMI_OAUTH_HOST PI_OAUTH_CALLBACK_HOST
"""
_TOOL_SETTINGS = """
    PI_PACKAGE_DIR PI_OFFLINE PI_TELEMETRY PI_CACHE_RETENTION XDG_CACHE_HOME
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy NODE_EXTRA_CA_CERTS
    SSL_CERT_FILE VIRTUAL_ENV CONDA_PREFIX UV_CACHE_DIR PIP_CACHE_DIR npm_config_cache GOCACHE
    GOMODCACHE CARGO_TARGET_DIR NODE_COMPILE_CACHE GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM
    CARGO_HOME POETRY_CACHE_DIR POETRY_VIRTUALENVS_PATH WORKON_HOME UV_PROJECT_ENVIRONMENT
"""
# These tell a process that it belongs to a task, which a host's server never does.
OF_ONE_TASK = (
    *("PIBRIDGE_TASK", "PIBRIDGE_PORT", "PIBRIDGE_GUARD", "PIBRIDGE_IMPORTS"),
    *("PIBRIDGE_CONFINE", "PIBRIDGE_SERVER", "PIBRIDGE_PACKAGES"),
)


def credentials() -> list[str]:
    """What Pi's built-in providers read, and what the user's own settings refer to."""
    names = [f"{provider}_API_KEY" for provider in _PROVIDERS_WITH_A_KEY.split()]
    names += [*_PROVIDER_SETTINGS.split(), *_referred_to()]
    return [name for name in dict.fromkeys(names) if name not in (*OF_ONE_TASK, "HOME", "PATH")]


def forwarded() -> list[str]:
    return list(dict.fromkeys([*PLACES, *_TOOL_SETTINGS.split(), *credentials()]))


def places() -> dict[str, str]:
    return {name: os.environ[name] for name in PLACES if os.environ.get(name)}


def _referred_to() -> list[str]:
    agent, names = paths.pi_agent_dir(), set()
    for path in (agent / "models.json", agent / "auth.json", paths.config_file()):
        with suppress(UsageError):  # `doctor` reports a file that cannot be read
            text = files.read_settings(path).replace("$$", "")
            # A name in the middle of a word could be a piece of a literal key.
            found = re.findall(r"\$\{(\w+)\}|(?<!\w)\$([A-Z_][A-Z0-9_]*)\b", text, re.ASCII)
            names |= {braced or bare for braced, bare in found}
    return sorted(names)
