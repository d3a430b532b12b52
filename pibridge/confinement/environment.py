"""The variables of a worker's tools: the user's, without the secrets, and led to the proxy."""

import re
from collections.abc import Mapping
from pathlib import Path

from pibridge.confinement.certificates import BUNDLE, FOR_JAVA
from pibridge.confinement.network import PROXY
from pibridge.reach import Reach
from pibridge.system import secret_values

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


def withheld(env: Mapping[str, str], reach: Reach) -> set[str]:
    secret = {name for name, value in env.items() if secret_values.may_be_secret(name, value)}
    secret = {name for name in secret if not reach.has_variable(name)}
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in secret):
        secret.add("GIT_CONFIG_COUNT")  # git does not start if one that it counts is missing
    return secret.union(filter(_FOR_PI_ALONE.fullmatch, env))


def without_signing(env: Mapping[str, str]) -> dict[str, str]:
    """Switch off git's signing: the user's key is hidden, and tests may well make commits."""
    ours = "'commit.gpgsign=false' 'tag.gpgsign=false'"
    return {"GIT_CONFIG_PARAMETERS": f"{env.get('GIT_CONFIG_PARAMETERS', '')} {ours}".strip()}


def for_the_proxy(env: Mapping[str, str], reach: Reach, trust: Path | None) -> dict[str, str]:
    """`trust` is the folder of certificates, if the proxy reads TLS."""
    added = dict.fromkeys(_TO_THE_PROXY, f"http://{PROXY}")
    added |= dict.fromkeys(("no_proxy", "NO_PROXY", "npm_config_noproxy"), _NOT_THROUGH_IT)
    if reach.places:  # some versions of Node print a warning for it
        added["NODE_USE_ENV_PROXY"] = "1"
    java = ["-Daether.connector.http.useSystemProperties=true"]
    for scheme in ("http", "https"):
        java += [f"-D{scheme}.proxyHost={PROXY.host}", f"-D{scheme}.proxyPort={PROXY.port}"]
    if trust:
        added |= dict.fromkeys(_TO_THE_BUNDLE, str(trust / BUNDLE))
        java += [f"-Djavax.net.ssl.trustStore={trust / FOR_JAVA}"]
    added |= {name: " ".join([env.get(name, ""), *java]).strip() for name in _OF_JAVA_BUILDS}
    # npm takes its variables in either case.
    npms = (name for name in env if name.lower().startswith("npm_") and name.lower() in added)
    return added | {name: added[name.lower()] for name in npms}
