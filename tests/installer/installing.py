"""What the installer's tests share."""

import json

from pibridge.installer import changes, plans
from pibridge.installer.formats import Document
from pibridge.installer.hosts import HOSTS

GLOBAL_FILES = {
    "codex": ".codex/config.toml",
    "zed": ".config/zed/settings.json",
    "opencode": ".config/opencode/opencode.json",
    "claude": ".claude.json",
    "cursor": ".cursor/mcp.json",
    "windsurf": ".codeium/windsurf/mcp_config.json",
}
SKILL = ".agents/skills/pi-delegate/SKILL.md"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def given(world, host, content):
    return put(world.home / GLOBAL_FILES[host], content)


def meaning(host, path):
    return Document.load(HOSTS[host].syntax, path.read_bytes()).data


def entry_of(host, path):
    return meaning(host, path)[HOSTS[host].table]["pibridge"]


def change_entry(host, path, **values):
    """Edit a JSON entry as a host would: by writing the whole file anew."""
    data = meaning(host, path)
    data[HOSTS[host].table]["pibridge"] |= values
    path.write_text(json.dumps(data, indent=4, sort_keys=True))


def tree(folder, ignoring=".local"):
    """Every file and folder, with its bytes. pibridge's own state is in `.local`."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
        if path.relative_to(folder).parts[0] not in (ignoring, ".git")
    }


def succeed(world, *arguments, **options):
    done = world.cli(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def plan_for(*hosts):
    return plans.setup({HOSTS[host]: None for host in hosts}, ["mcp"], force=False)


def carry_out(plan):
    assert plan.problems == []
    changes.apply(plan.changes)


def set_up(*hosts):
    """The entry alone, in this process: for tests that run it many times."""
    carry_out(plan_for(*hosts))


def take_down():
    carry_out(plans.uninstall(plans.InstallSelection(), ["mcp"], force=False))


def examine(world, *flags, **options):
    done = world.cli("doctor", "--json", *flags, **options)
    report = json.loads(done.stdout)
    findings = report["findings"]
    assert all(finding["fix"] for finding in findings if finding["level"] != "ok")
    assert report["ok"] == (done.returncode == 0) == (not said(findings, "problem"))
    return findings


def said(findings, level, subject=None):
    return "\n".join(
        f"{finding['subject']}: {finding['message']}"
        for finding in findings
        if finding["level"] == level and subject in (None, finding["subject"])
    )
