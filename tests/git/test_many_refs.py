"""A repository with a file for each of many refs."""

from review_kit import adds

LIST = "git for-each-ref --format='%(refname) %(objectname) %(*objectname) %(symref)'"
OTHERS = "grep -v -e ^refs/pibridge -e ^refs/stash"


def test_a_check_sees_many_refs_as_the_user_has_them_at_the_time(world):
    head, expected = world.git("rev-parse", "HEAD"), world.folder / "expected"
    world.git("tag", "-a", "v1", "-m", "One")
    world.git("branch", "moved")
    world.git("pack-refs", "--all")
    lines = (f"create refs/remotes/origin/n{n % 7}/{n} {head}\n" for n in range(300))
    world.git("update-ref", "--stdin", input="".join(lines))
    world.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/n0/0")
    world.commit({"NOTES.md": "newer\n"})
    check = f"{LIST} | {OTHERS} | cmp - {expected} && test $(find .git/refs -type f | wc -l) = 2"
    changes = [
        ("status",),
        ("branch", "-f", "moved"),
        ("update-ref", "-d", "refs/remotes/origin/n1/1"),
    ]
    for number, change in enumerate(changes):
        world.git(*change)
        expected.write_text(world.must("sh", "-c", f"{LIST} | {OTHERS}") + "\n")
        adds(world, f"file{number}", verify=f"{check} && test -e .git/refs/heads/main")
