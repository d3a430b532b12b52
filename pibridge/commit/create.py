"""Making a commit object as the user. No branch is moved here."""

import re

from pibridge.errors import Refused, Stalled
from pibridge.repo.checkout import Checkout
from pibridge.system import waits
from pibridge.system.text import one_line

_SIGNING_SECONDS = 15
_NO_WAY_TO_PROMPT = {
    **dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "SSH_ASKPASS"), ""),
    "SSH_ASKPASS_REQUIRE": "never",
}


def identity(checkout: Checkout) -> dict[str, str]:
    """The user's, as variables. Their settings may choose it by the path of the checkout."""
    found: dict[str, str] = {}
    for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
        said = checkout.git.text("var", f"{role}_IDENT", accept=(0, 128))
        if not (named := re.match(r"(.*) <(.*)>", said)):
            raise Refused("git does not know who you are. It needs user.name and user.email.")
        found |= {f"{role}_NAME": named[1], f"{role}_EMAIL": named[2]}
    return found


def as_the_user(checkout: Checkout, tree: str, parent: str | None, message: str) -> str:
    """A commit with the user's identity, signed if they sign. No hook runs."""
    git = checkout.git.using(**_NO_WAY_TO_PROMPT)
    signs = git.text("config", "--type=bool", "commit.gpgsign", accept=(0, 1)) == "true"
    options = [*(["-p", parent] if parent else []), *(["-S"] if signs else [])]
    try:
        with waits.on_behalf_of(waits.waiter()._replace(patience=_SIGNING_SECONDS)):
            done = git.run("commit-tree", *options, tree, input=message.encode(), accept=range(256))
    except Stalled:
        raise Refused("Signing the commit waits for a prompt. Unlock the key first.") from None
    if done.returncode:
        git.run("cat-file", "-e", tree)  # a tree that was pruned just now is made again
        wanted = "user.name, user.email" + (" and a key that signs without a prompt" * signs)
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(f"git cannot make the commit: {one_line(last, 200)}. It needs {wanted}.")
    return done.stdout.decode().strip()
