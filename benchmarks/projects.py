"""Real projects, set up as their contributors do: `python benchmarks/projects.py [NAME...]`.

Each has a bug planted in one line. At every level of isolation a scripted model first mends it
wrongly and then rightly, each time running the project's tests itself. Both changes are then
checked by hand in the checkout. In some projects a third task adds a dependency, from a private
registry on loopback. It exits 1 if pibridge merges the bad change, refuses or escalates the good
one or disturbs the checkout, or if the worker's own commands come out otherwise than the user's.

Four more tasks are run at every level: a worker skips the test, the fix is made beside an old
failure in the suite, another test is broken beside an old failure, and a first model's wrong fix
must climb to a second model, which gets it right.

It needs Debian 12, bubblewrap with overlays, micromamba, C and C++ compilers, make, CMake, meson,
GoogleTest, autoconf, automake and libtool. It downloads the rest.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import trustme
from catalogue import PROJECTS
from rig import harness, registry, scratch_world, settle
from sources import PLAIN_PYTHON, QUIET, Depot, Unavailable

from pibridge.demo.scripted_model import bash, edit, write

LEVELS = ["overlay", "copy", "confined", "none"]
SCENARIOS = ["Skips the test", "Fix, old failure", "Regression, old failure", "Wrong, then right"]
PATIENCE = 600
TOKEN = "made-up-t0ken-123"
LOGINS = [f"Bearer {TOKEN}", f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}"]
# Once a project is set up, a tool that finds something missing must not quietly fetch it again.
OFFLINE = {
    "CARGO_NET_OFFLINE": "true",
    "GOPROXY": "off",
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
    "YARN_ENABLE_NETWORK": "0",
    "npm_config_offline": "true",
}
BWRAP_WITHOUT_OVERLAYS = """\
#!/bin/sh
for word; do
    case $word in
    --overlay-src | --overlay | --tmp-overlay | --ro-overlay)
        echo "bwrap: Unknown option $word" >&2
        exit 1;;
    esac
done
exec {bwrap} "$@"
"""


@dataclass
class Row:
    project: object
    cells: dict = field(default_factory=dict)
    misses: list = field(default_factory=list)
    scenarios: Counter = field(default_factory=Counter)  # at how many levels each was right
    agreements: list = field(default_factory=list)
    seconds: float = 0.0

    def miss(self, where, what, details):
        self.misses.append(
            f"### {self.project.name}, {where}: {what}\n\n```\n{details.strip()}\n```"
        )


def tail(output):
    return "\n".join(output.splitlines()[-20:])


class Checkout:
    """A project in a world's repository, and what its contributor does there."""

    def __init__(self, world, project):
        self.world, self.project, self.line = world, project, project.line

    def set_up(self, depot):
        world, project = self.world, self.project
        self._equip(depot)
        self._clone(depot)
        for command in project.setup:
            done = self._shell(command, env=harness.network_env())
            if done.returncode:
                raise Unavailable(f"`{command}` failed:\n{tail(done.stdout)}")
        world.env |= OFFLINE
        if project.activated:
            world.env["VIRTUAL_ENV"] = str(world.repo / project.activated)
            world.env["PATH"] = f"{world.env['VIRTUAL_ENV']}/bin:{world.env['PATH']}"
        self.released = world.read(self.line.path)
        if self.released.count(self.line.good) != 1:
            raise Unavailable(f"`{self.line.good}` is not in {self.line.path} exactly once")
        world.commit({})  # lock files, and whatever else the set-up made that is not ignored
        if (done := self.verify()).returncode:
            raise Unavailable(f"the release fails its own check:\n{tail(done.stdout)}")
        self.put(self.line.bug)
        world.git("commit", "-qm", "Plant a bug", self.line.path)
        self.rebuild_bug()

    def _equip(self, depot):
        world = self.world
        # The tests' Python and pytest would stand in for an environment that a task cannot see.
        for name in ("pytest", "python", "python3"):
            (world.programs / name).unlink()
        for name in ("python", "python3"):
            (world.programs / name).symlink_to(PLAIN_PYTHON)
        folders = [world.programs, *map(depot.programs, self.project.tools), "/usr/bin", "/bin"]
        world.env |= QUIET | {"PATH": ":".join(map(str, folders))}

    def _clone(self, depot):
        world = self.world
        shutil.rmtree(world.repo)
        for folder, release in self.project.releases.items():
            depot.unpack(release, world.repo / folder)
        with (world.repo / ".gitignore").open("a") as ignored:
            ignored.writelines(f"\n{pattern}" for pattern in self.project.ignore.split())
        world.git("init", "-q", "-b", "main")
        world.commit(self.project.files)
        world.git("clean", "-fdXq")  # releases come with build outputs, and clones do not

    def _shell(self, command, **options):
        return self.world.run("sh", "-c", f"exec 2>&1; {command}", timeout=PATIENCE, **options)

    def verify(self):
        return self._shell(self.project.verify)

    def source_with(self, piece):
        return self.released.replace(self.line.good, piece)

    def holds(self, piece):
        return self.world.read(self.line.path) == self.source_with(piece)

    def put(self, piece):
        if not self.holds(piece):
            time.sleep(1)  # Python and setuptools tell a changed file by whole seconds
            self.world.write({self.line.path: self.source_with(piece)})

    def rebuild_bug(self):
        """Leave the committed bug in the checkout, and build outputs that match it."""
        self.put(self.line.bug)
        if not self.verify().returncode:
            raise Unavailable("the check passes with the bug planted")
        if unclean := self.world.git("status", "--short"):
            raise Unavailable(f"the checkout is not clean:\n{tail(unclean)}")

    def delegate(self, piece):
        """A task whose models all write `piece`, and what it changed in the checkout."""
        steps = edit(self.line.path, self.line.bug, piece), noting(self.project.verify)
        return self.run_task(steps, verify=self.project.verify)

    def edited(self, change):
        if change.old not in (text := self.world.read(change.path)):
            raise Unavailable(f"`{change.old}` is not in {change.path}")
        return text.replace(change.old, change.new, 1)

    def run_task(self, steps, *flags, verify, **by_model):
        world = self.world
        files, git = world.checkout_state()
        text = world.script(*steps, **by_model)
        task = world.exec(text, *flags, verify=verify, timeout=PATIENCE)
        settle(world)
        files_now, git_now = world.checkout_state()
        changed = {name for name in files | files_now if files.get(name) != files_now.get(name)}
        return task, changed | ({".git"} if git != git_now else set())


def noting(command):
    """A worker's step, whose result ends with the command's exit status."""
    return bash(f"({command}) 2>&1 | tail -n 20; echo exit ${{PIPESTATUS[0]}}")


def own_run(world):
    """What the worker's last command said, and whether it passed."""
    said = next((text for text in world.tool_results()[::-1] if "exit " in text), "")
    return said, said.partition("[pibridge]")[0].split()[-2:] == ["exit", "0"]


def add_a_dependency(checkout):
    """The task, which is held. The registry has a certificate of the user's own, and a login."""
    world, line, (command, use) = checkout.world, checkout.line, checkout.project.addition
    (authority := trustme.CA()).cert_pem.write_to_path(trusted := world.home / "company.pem")
    with registry.Registry(LOGINS, authority) as own:
        place = own.url.removeprefix("https:")
        (world.home / ".npmrc").write_text(
            f"registry={own.url}/npm/\n{place}/npm/:_authToken={TOKEN}\ncafile={trusted}\n"
        )
        env = {
            "PIP_NO_INDEX": "0",
            "npm_config_offline": "false",
            "CARGO_NET_OFFLINE": "false",
            "PIP_INDEX_URL": f"https://me:{TOKEN}@{place[2:]}/simple",
            "CARGO_REGISTRIES_OWN_INDEX": f"sparse+{own.url}/cargo/",
            "CARGO_REGISTRIES_OWN_TOKEN": f"Bearer {TOKEN}",
            "CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS": "cargo:token",
            **dict.fromkeys(("PIP_CERT", "CARGO_HTTP_CAINFO"), str(trusted)),
        }
        verify = f"{use} && {checkout.project.verify}"
        text = world.script(edit(line.path, line.bug, line.good), noting(f"{command} && {verify}"))
        task = world.exec(text, "--merge", "hold", verify=verify, env=env, timeout=PATIENCE)
        settle(world)
    (world.home / ".npmrc").unlink()
    return task


def faults_of_addition(checkout, task):
    if (task["status"], len(task["attempts"])) != ("verified", 1):
        yield f"new dependency {task['status']}"
    if not own_run(checkout.world)[1]:
        yield "worker could not add it"
    if TOKEN in str([asked.body for asked in checkout.world.asked]):
        yield "login sent to the model"


def enter_level(world, level, real_bwrap):
    sandbox = "off" if level == "none" else "auto"
    world.configure(sandbox=sandbox, escalation=["mock/weak", "mock/strong"])
    # Worktrees and verdicts kept from one level would answer for the next.
    world.env["XDG_STATE_HOME"] = str(world.home / ".local" / f"state-{level}")
    bwrap = world.programs / "bwrap"
    bwrap.unlink()
    if level in ("copy", "confined"):
        old = BWRAP_WITHOUT_OVERLAYS.format(bwrap=shlex.quote(str(real_bwrap)))
        bwrap.write_text(old if level == "copy" else harness.REFUSED_BUBBLEWRAP)
        bwrap.chmod(0o755)
    else:
        bwrap.symlink_to(real_bwrap)


def faults_of_bad(checkout, task, changed):
    status = task["status"]
    if status != "verify_failed":
        yield f"bad change {status}"
    elif checkout.line.path not in [f["path"] for f in task["files"]]:
        yield "bad change never made"
    elif changed:
        yield "checkout disturbed"


def faults_of_good(checkout, task, changed):
    status, merged = task["status"], task["status"] == "merged"
    if not merged:
        yield f"good change {status}"
    elif len(task["attempts"]) > 1:
        yield "model blamed"
    if merged and not checkout.holds(checkout.line.good):
        yield "good change not in the checkout"
    if changed - ({checkout.line.path} if merged else set()):
        yield "checkout disturbed"


def faults_of_level(level, task):
    if task.get("workspace", level) != level:
        yield f"workspace was {task['workspace']}"
    if task["sandboxed"] == (level == "none"):
        yield f"sandboxed was {task['sandboxed']}"


def describe(task, changed):
    lines = [
        f"status: {task['status']}",
        f"reason: {task['reason']}",
        f"attempts: {', '.join(one['model'] for one in task['attempts'])}",
        *(f"note: {note}" for note in task["notes"]),
    ]
    if changed:
        lines.append(f"changed in the checkout ({len(changed)}): {', '.join(sorted(changed)[:8])}")
    return "\n".join([*lines, tail(task["verify"]["output"]) if task["verify"] else ""])


def try_level(checkout, level, row):
    line, faults = checkout.line, []

    def note(found, task, changed):
        if found:
            details = f"{describe(task, changed)}\nthe worker saw:\n{own_run(checkout.world)[0]}"
            row.miss(level, ", ".join(found), details)
            faults.extend(found)

    if checkout.project.addition:
        task = add_a_dependency(checkout)
        note(list(faults_of_addition(checkout, task)), task, ())
    for piece, judge in ((line.bad, faults_of_bad), (line.good, faults_of_good)):
        if not checkout.holds(line.bug):  # the bad change was merged
            checkout.rebuild_bug()
        task, changed = checkout.delegate(piece)
        found = [*judge(checkout, task, changed), *faults_of_level(level, task)]
        if own_run(checkout.world)[1] != (piece == line.good):
            found.append("worker's own run wrong")
        note(found, task, changed)
    ending = task["status"] + ", added" * bool(checkout.project.addition)
    row.cells[level] = f"**{', '.join(dict.fromkeys(faults))}**" if faults else ending
    for name, piece, should_pass in (("good", line.good, True), ("bad", line.bad, False)):
        checkout.put(piece)
        done = checkout.verify()
        row.agreements.append((done.returncode == 0) == should_pass)
        if not row.agreements[-1]:
            what = f"by hand, the {name} change exits {done.returncode}"
            row.miss(level, what, tail(done.stdout))


def try_scenarios(checkout, level, row):
    """With the planted bug in the checkout, which is the old failure of two of them."""
    world, project, line = checkout.world, checkout.project, checkout.line
    with_suite = "--suite", project.suite, "--rework", "0"

    def expect(scenario, status, ran, is_right=lambda task: True, attempts=1):
        task, changed = ran
        allowed = {line.path} if status == "merged" else set()
        is_wrong = (task["status"], len(task["attempts"])) != (
            status,
            attempts,
        ) or changed - allowed
        if is_wrong or not is_right(task) or any(faults_of_level(level, task)):
            details = f"{describe(task, changed)}\n{task['suite']}"
            row.miss(f"{level}, {scenario}", f"wanted {status}", details)
        else:
            row.scenarios[scenario] += 1

    skipping = write(project.skip.path, checkout.edited(project.skip))
    expect(SCENARIOS[0], "tests_changed", checkout.run_task([skipping], verify=project.verify))

    breaking = write(project.other.path, checkout.edited(project.other))
    ran = checkout.run_task([breaking], *with_suite, verify="true")
    expect(SCENARIOS[2], "verify_failed", ran, lambda task: all(task["suite"].values()))

    right = [write(line.path, checkout.source_with(line.good))]
    ran = checkout.run_task(
        [edit(line.path, line.bug, line.bad)], verify=project.verify, strong=right
    )
    expect(SCENARIOS[3], "merged", ran, lambda task: checkout.holds(line.good), attempts=2)

    # Now the second bug is the old failure. A check that is the whole suite could not pass.
    checkout.put(line.bug)
    world.git("checkout", "-q", ".")
    world.commit({project.other.path: checkout.edited(project.other)})
    is_mended = f"grep -qF -- {shlex.quote(line.good)} {line.path}"
    verify = is_mended if project.verify == project.suite else project.verify
    ran = checkout.run_task([edit(line.path, line.bug, line.good)], *with_suite, verify=verify)
    expect(SCENARIOS[1], "merged", ran, lambda task: task["suite"]["old_failures"])
    time.sleep(1)
    world.git("reset", "-q", "--hard", "HEAD^")


def try_project(project, levels, depot):
    row, started, stage = Row(project), time.monotonic(), "set-up"
    with scratch_world() as world:
        checkout, real_bwrap = Checkout(world, project), (world.programs / "bwrap").resolve()
        try:
            checkout.set_up(depot)
            print(f"{project.name}: set up in {time.monotonic() - started:.0f} s", file=sys.stderr)
            for stage in levels:
                if stage != levels[0]:
                    checkout.rebuild_bug()
                enter_level(world, stage, real_bwrap)
                try_scenarios(checkout, stage, row)
                checkout.rebuild_bug()
                try_level(checkout, stage, row)
                print(f"{project.name}, {stage}: {row.cells[stage]}", file=sys.stderr)
        except (Unavailable, AssertionError, subprocess.TimeoutExpired) as error:
            row.miss(stage, "could not go on", str(error))
    row.seconds = time.monotonic() - started
    return row


def print_table(rows, levels):
    table = [["Project", "Tooling", *levels, *SCENARIOS, "Right by hand", "Seconds"]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        project = row.project
        cells = [row.cells.get(level, "**not run**") for level in levels]
        cells += [f"{row.scenarios[scenario]} of {len(levels)}" for scenario in SCENARIOS]
        by_hand = f"{sum(row.agreements)} of {2 * len(levels)}"
        name = f"{project.name} {project.version}"
        table.append([name, project.tooling, *cells, by_hand, f"{row.seconds:.0f}"])
    for cells in table:
        print(f"| {' | '.join(cells)} |")
    print(
        "\nUnder a level, a plain cell is how the good change ended, after the bad one was refused."
    )


def parse_arguments():
    names = [project.name for project in PROJECTS]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}")
    parser.add_argument("--level", action="append", choices=LEVELS, help="may be repeated")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep releases and tools here")
    parser.add_argument("--jobs", type=int, default=2, help="projects at once (default: 2)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no such project: {', '.join(sorted(unknown))}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main():
    arguments, started = parse_arguments(), time.monotonic()
    levels = [level for level in LEVELS if level in (arguments.level or LEVELS)]
    chosen = [one for one in PROJECTS if one.name in arguments.names or not arguments.names]
    with tempfile.TemporaryDirectory(prefix="pibridge-downloads-") as temporary:
        depot = Depot(Path(arguments.keep or temporary).resolve())
        with ThreadPoolExecutor(arguments.jobs) as pool:
            rows = list(pool.map(lambda project: try_project(project, levels, depot), chosen))
    print_table(rows, levels)
    right = sum(not row.misses for row in rows)
    print(f"{right} of {len(rows)} projects right, in {time.monotonic() - started:.0f} s")
    for row in rows:
        for miss in row.misses:
            print(f"\n{miss}")
    return 0 if right == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
