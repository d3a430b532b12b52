"""pi-subagents, cut down to children that the worker waits for. subagents.js confines them."""

import json
from pathlib import Path

from pibridge.pi import extras_agent
from pibridge.request import Mode

_READING = ("read", "grep", "find", "ls")
_TOOLS: dict[Mode, tuple[str, ...]] = {
    "explore": _READING,
    "implement": (*_READING, "bash", "edit", "write"),
}
# The package's other roles start other vendors' agents, or need tools that children lack.
_ROLES = ("delegate", "worker", "scout", "reviewer", "oracle")
_FEATURES_OFF = (
    *("agent-management", "watchdog", "panes", "missions", "lane-management", "preflight"),
    *("spawn-budget-grants", "lane-metadata", "gates", "usage-budgets", "tool-budgets"),
    *("control-overrides", "extension-bindings", "external-machines", "workflow-scripts"),
)

# In place of the user's own: those may name other models, and reports that the package would
# write into the working directory by itself, even in explore mode.
SETTINGS = {
    "modelScope": {"enforce": True, "strict": True, "allow": ["inherit"]},
    "disableThinking": True,
    "agentOverrides": {
        role: {"output": False, "defaultReads": False, "defaultContext": "fresh"} for role in _ROLES
    },
}


def configure(agent: Path, package: Path, mode: Mode, model: str) -> dict[str, str]:
    """Write the package's configuration into `agent`, and return the variables for it."""
    # Children's transcripts may show secrets, so they go when the worker ends.
    scratch = agent.with_name("children")
    config = {
        "asyncByDefault": False,
        "autoResume": False,
        "maxSubagentDepth": 1,
        "toolActivation": "eager",
        "disabledFeatures": _FEATURES_OFF,
        "scheduledRuns": {"enabled": False},
        "missions": {"enabled": False},
        "intercomBridge": {"mode": "off"},
        "artifactDir": "temp",
        "defaultSessionDir": str(scratch / "sessions"),
    }
    extras_agent.write_json(agent / "extensions" / "subagent" / "config.json", config)
    limits = {"package": str(package), "model": model, "roles": _ROLES, "tools": _TOOLS[mode]}
    return {"PIBRIDGE_SUBAGENTS": json.dumps(limits), "PI_SUBAGENTS_TEMP_ROOT": str(scratch)}
