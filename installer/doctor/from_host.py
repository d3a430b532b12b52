"""Run by the probe in a host's environment. Prints the first problems seen from there, as JSON."""

import json

from pibridge.config import load_settings
from pibridge.errors import PibridgeError
from pibridge.installer.doctor import machine, models
from pibridge.installer.doctor.findings import from_error


def main() -> None:
    findings = [machine.git()]
    try:
        findings += models.examine(load_settings(), [])
    except PibridgeError as error:
        findings.append(from_error("config", error))
    print(json.dumps([finding for finding in findings if finding.level == "problem"][:5]))


if __name__ == "__main__":
    main()
