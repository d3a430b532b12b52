"""Every way of making a commit for the user.

`create` makes the commit object, and the one commit of `merge=commit`. `series` makes those of
`pibridge commit`, whose trees come from `splitter`. The merge journal moves the branch, so that a
crash leaves either the old state or the new.
"""
