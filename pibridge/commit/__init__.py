"""Making commits for the user. Where plain `git commit` would succeed, these are to as well.

There is one way, in `create`, for `pibridge commit` (`series`) and for `merge=commit` (`on_merge`):

1. `splitter` takes each task's change out of the uncommitted work, as a tree of its own.
2. `planning` verifies each tree, and finds by trying what uncommitted work it needs.
3. `hooks` runs the user's hooks. What they restage is taken, and verified again.
4. The commit is made as the user, with its `message`, and signed if they sign.

Only then does the merge journal move the branch, once, so that a crash leaves all or none.
"""
