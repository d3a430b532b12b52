"""Run by the probe in a host's environment. Prints the first problems seen from there, as JSON."""

import json

from pibridge.cluster.client import connection
from pibridge.config import load_settings
from pibridge.errors import PibridgeError
from pibridge.installer.doctor import machine
from pibridge.installer.doctor.result import from_error


def main() -> None:
    findings = [machine.git()]
    try:
        settings = load_settings()
        findings += machine.examine_models(
            settings, [], connection.last_roster().models if settings.cluster else ()
        )
    except PibridgeError as error:
        findings.append(from_error("config", error))
    print(json.dumps([finding for finding in findings if finding.level == "problem"][:5]))


if __name__ == "__main__":
    main()
