"""Every way of making a commit for the user.

`on_merge` makes the one of `merge=commit`, and `series` those of `pibridge commit`, whose trees
come from `splitter`. Both have `create` make the commit object, and the merge journal move the
branch, so that a crash leaves either the old state or the new.
"""
