"""Setup adds our entry and nothing else, and uninstall gives every byte back."""

import json
import time
import tomllib

import pytest
from hypothesis import given as generated
from hypothesis import settings
from hypothesis import strategies as st
from installing import entry_of, given, meaning, set_up, take_down

from pibridge.installer import host_config
from pibridge.installer.hosts import HOSTS

AWKWARD = st.text("ab é漢\"\\'#/*,{}[]=\n\t", max_size=6) | st.just("pibridge")
NAMES = st.sampled_from(["a", "b", "theme", "x.y", "é", "pibridge2", "//"])
LEAVES = AWKWARD | st.integers(-9, 99) | st.booleans()
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)
TABLES = st.dictionaries(NAMES, VALUES, max_size=3)
SERVERS = st.none() | st.dictionaries(NAMES, TABLES, max_size=2)
JSON_GAPS = ["", "", " ", "\n", "\n  ", "\n\t", "\n\n", ' // "a": {,\n', "/* } */", "/*\n*/"]
TOML_ENDS = ["\n", "\n", "\n\n", "  \n", ' # "[a]\n', "\n# [mcp_servers.pibridge]\n"]


def saved(draw, text):
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return (draw(st.sampled_from(["", "\ufeff"])) + text).encode()


def with_servers(draw, table):
    items = list(draw(TABLES).items())
    if (servers := draw(SERVERS)) is not None:
        items.insert(draw(st.integers(0, len(items))), (table, servers))
    return dict(items)


@st.composite
def jsonc_files(draw):
    def gap():
        return draw(st.sampled_from(JSON_GAPS))

    def write(value):
        if isinstance(value, dict):
            parts = [f"{write(key)}{gap()}:{gap()}{write(inner)}" for key, inner in value.items()]
        elif isinstance(value, list):
            parts = [write(inner) for inner in value]
        else:
            return json.dumps(value, ensure_ascii=False)
        body = ",".join(gap() + part + gap() for part in parts)
        body += draw(st.sampled_from(["", ","])) if parts else ""
        return f"{{{body}{gap()}}}" if isinstance(value, dict) else f"[{body}{gap()}]"

    data = with_servers(draw, "context_servers")
    return saved(draw, gap() + write(data) + gap()), data


@st.composite
def toml_files(draw):
    def pick(*options):
        return draw(st.sampled_from(options))

    def dotted(keys):
        return pick(".", " . ").join(
            k if k.isascii() and k.isidentifier() else f"'{k}'" for k in keys
        )

    def write(value):
        if isinstance(value, dict):
            pad = pick("", " ")
            pairs = f",{pad}".join(f"{dotted([k])} = {write(v)}" for k, v in value.items())
            return f"{{{pad}{pairs}{pad}}}"
        if isinstance(value, list):
            return "[" + "".join(write(v) + pick(",", ", # ]\n") for v in value) + "]"
        quoted = json.dumps(value, ensure_ascii=False)
        return pick(quoted, f'""{quoted}""') if isinstance(value, str) else quoted

    def section(path, table):
        pairs, later = "", ""
        for key, value in table.items():
            form = pick("inline", "dotted", "header") if isinstance(value, dict) else "inline"
            if form == "header":
                later += f"[{dotted([*path, key])}]{pick(*TOML_ENDS)}"
                later += section([*path, key], value)
                continue
            lines = {(key, k): v for k, v in value.items()} if form == "dotted" else None
            for keys, inner in (lines or {(key,): value}).items():
                pairs += pick("", "\t") + f"{dotted(keys)} = {write(inner)}{pick(*TOML_ENDS)}"
        return pairs + later

    data = with_servers(draw, "mcp_servers")
    text = pick("", *TOML_ENDS) + section([], data)
    return saved(draw, pick(text, text.rstrip("\n"))), data


def is_subsequence(short, long):
    rest = iter(long)
    return all(byte in rest for byte in short)


def round_trip(world, host, content, data):
    path, table = given(world, host, content), HOSTS[host].table
    set_up(host)
    servers = data.get(table, {}) | {"pibridge": host_config.fresh_entry(HOSTS[host])}
    wait = {"mcp_optional_startup_grace_ms": 15_000} if host == "codex" else {}
    assert meaning(host, path) == data | {table: servers} | wait
    written = path.read_bytes()
    assert is_subsequence(content, written)
    if b"\r\n" in content:
        assert written.count(b"\n") == written.count(b"\r\n")
    set_up(host)
    assert path.read_bytes() == written
    take_down()
    assert path.read_bytes() == content
    return written


@settings(max_examples=60)
@generated(jsonc_files())
def test_generated_jsonc(in_process, file):
    round_trip(in_process, "zed", *file)


@settings(max_examples=60)
@generated(toml_files())
def test_generated_toml(in_process, file):
    written = round_trip(in_process, "codex", *file)
    assert "pibridge" in tomllib.loads(written.decode("utf-8-sig"))["mcp_servers"]


ZED = """// Zed settings
{
\t"theme": "One Dark", // mine
\t"context_servers": {
\t\t"x": {},
\t},
}
"""
SAMPLES = [
    ("zed", ZED),
    ("zed", "\ufeff" + ZED.replace("\n", "\r\n")),
    ("zed", ""),
    ("zed", "// only a comment"),
    ("opencode", '{"mcp":{}}'),
    ("claude", '{\n  "numStartups": 3,\n  "mcpServers": {\n  }\n}'),
    ("codex", ""),
    ("codex", 'mcp_servers.x.command = "x"\nmodel = "m"\n'),
    ("codex", 'mcp_servers = { x = { command = "x" } }\nmodel = "m"'),
    ("codex", 'mcp_servers = {\n  x = { command = "x" }, # TOML 1.1\n}\n'),
    ("codex", '\ufeff[mcp_servers.x]\r\ncommand = "x"\r\n\r\n# about y\r\n[y]\r\n'),
    ("codex", "note = '''\n[mcp_servers.pibridge]\ncommand = \"x\"\n'''\nsince = 2024-01-02\n"),
]


@pytest.mark.parametrize(("host", "text"), SAMPLES)
def test_files_as_people_save_them(in_process, host, text):
    data = meaning(host, given(in_process, host, text))
    round_trip(in_process, host, text.encode(), data)


def test_the_entry_takes_the_files_indentation(in_process):
    path = given(in_process, "zed", ZED)
    set_up("zed")
    assert '\n\t\t"pibridge": {\n\t\t\t"command"' in path.read_text()


def test_plain_json_stays_plain(in_process):
    path = given(in_process, "claude", '{"mcpServers": {"x": {"command": "x"}}}')
    set_up("claude")
    assert list(json.loads(path.read_text())["mcpServers"]) == ["pibridge", "x"]


def test_later_edits_survive_uninstall(in_process):
    zed, codex = given(in_process, "zed", ZED), given(in_process, "codex", 'model = "m"\n')
    set_up("zed", "codex")
    zed.write_text(zed.read_text().replace("One Dark", "Ayu"))
    codex.write_text(codex.read_text() + "\n# about y\n[y]\nz = nan\n")
    take_down()
    assert zed.read_text() == ZED.replace("One Dark", "Ayu")
    assert codex.read_text() == 'model = "m"\n\n# about y\n[y]\nz = nan\n'


@pytest.mark.parametrize("host", ["codex", "claude", "zed"])
def test_a_windows_path_is_valid(in_process, monkeypatch, host):
    program = r"C:\Users\Zoë O'Neil\new tools\uv\pibridge.exe"
    monkeypatch.setattr(host_config, "launcher", lambda: [program])
    path = given(in_process, host, "")
    set_up(host)
    data = (tomllib if host == "codex" else json).loads(path.read_text())
    assert data[HOSTS[host].table]["pibridge"]["command"] == program
    take_down()
    assert path.read_text() == ""


def test_large_files_take_little_time(in_process):
    projects = {f"/p/{n}": {"history": ["a // b, ]"] * 20} for n in range(5000)}
    files = {
        "claude": json.dumps({"projects": projects}, indent=2),
        "codex": "".join(f'[projects."/p/{n}"]\ntrust_level = "trusted"\n' for n in range(3000)),
    }
    started = time.process_time()
    for host, text in files.items():
        path = given(in_process, host, text)
        set_up(host)
        assert "serve" in entry_of(host, path)["args"]
        take_down()
        assert path.read_text() == text
    assert time.process_time() - started < 30
