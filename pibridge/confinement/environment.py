"""The variables and git settings of a worker's tools.

The variables are the user's, without the secrets, and led to the proxy. The worker's git directory
is a copy of the user's, and is made harmless to their remotes.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from pibridge.confinement import registries
from pibridge.confinement.network import BUNDLE, FOR_JAVA
from pibridge.git.worktree import Worktree
from pibridge.model.profile import Address, Permissions
from pibridge.system import redaction
from pibridge.workspace import secrets
from pibridge.workspace.provision import git_dir

_FOR_PI_ALONE = re.compile(r"PIBRIDGE_(GUARD|CONFINE|PACKAGES|SUBAGENTS|MCP_\d+)")
# A program's own setting for a proxy outranks the usual variables, and Yarn reads no other.
_TO_THE_PROXY = (
    *("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"),
    *("npm_config_proxy", "npm_config_https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
    *("PIP_PROXY", "CARGO_HTTP_PROXY"),
)
_NOT_THROUGH_IT = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
_TO_THE_BUNDLE = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "npm_config_cafile", "CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY"),
    *("DENO_CERT", "BUNDLE_SSL_CA_CERT"),
)
_OF_JAVA_BUILDS = ("MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS")

# Each by name too, since that outranks the general rule.
_NO_TRANSPORTS = "[protocol]\n\tallow = never\n" + "".join(
    f'[protocol "{name}"]\n\tallow = never\n' for name in ("file", "git", "ssh", "http", "https")
)


def withheld_variables(env: Mapping[str, str], reach: Permissions) -> set[str]:
    secret = {name for name, value in env.items() if redaction.may_be_secret(name, value)}
    secret = {name for name in secret if not reach.has_variable(name)}
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in secret):
        secret.add("GIT_CONFIG_COUNT")  # git does not start if one that it counts is missing
    return secret.union(filter(_FOR_PI_ALONE.fullmatch, env))


def without_signing(env: Mapping[str, str]) -> dict[str, str]:
    """Switch off git's signing: the user's key is hidden, and tests may well make commits."""
    ours = "'commit.gpgsign=false' 'tag.gpgsign=false'"
    return {"GIT_CONFIG_PARAMETERS": f"{env.get('GIT_CONFIG_PARAMETERS', '')} {ours}".strip()}


def for_the_proxy(
    env: Mapping[str, str], reach: Permissions, proxy: Address, trust: Path | None
) -> dict[str, str]:
    """`trust` is the folder of certificates, if the proxy reads TLS."""
    added = dict.fromkeys(_TO_THE_PROXY, f"http://{proxy}")
    added |= dict.fromkeys(("no_proxy", "NO_PROXY", "npm_config_noproxy"), _NOT_THROUGH_IT)
    if reach.places:  # some versions of Node print a warning for it
        added["NODE_USE_ENV_PROXY"] = "1"
    java = ["-Daether.connector.http.useSystemProperties=true"]
    for scheme in ("http", "https"):
        java += [f"-D{scheme}.proxyHost={proxy.host}", f"-D{scheme}.proxyPort={proxy.port}"]
    if trust:
        added |= dict.fromkeys(_TO_THE_BUNDLE, str(trust / BUNDLE))
        java += [f"-Djavax.net.ssl.trustStore={trust / FOR_JAVA}"]
    added |= {name: " ".join([env.get(name, ""), *java]).strip() for name in _OF_JAVA_BUILDS}
    # npm takes its variables in either case.
    npms = (name for name in env if name.lower().startswith("npm_") and name.lower() in added)
    return added | {name: added[name.lower()] for name in npms}


def disarm_remotes(worktree: Worktree, *, has_sandbox: bool) -> None:
    """With no sandbox to keep the remotes out of reach, git itself is told to call none."""
    for path in git_dir.settings_files(worktree):
        text = registries.text_of(path)
        clean = registries.without_logins(text) + ("" if has_sandbox else f"\n{_NO_TRANSPORTS}")
        if clean != text:
            path.write_bytes(clean.encode("utf-8", "surrogateescape"))
    for path in (worktree.path / ".git").glob("*"):
        if path.is_file() and (secrets.is_named_like_one(path.name) or "credential" in path.name):
            path.unlink()
