"""Which paths a scope admits, on generated input."""

import re

from hypothesis import given
from hypothesis import strategies as st

from pibridge.verify import scope

names = st.text("ab.[?]", min_size=1, max_size=2)
paths = st.lists(names, min_size=1, max_size=4)


@given(paths, paths)
def test_a_literal_scope_admits_exactly_what_lies_below_it(entry, path):
    assert scope.admits("/".join(entry), "/".join(path)) == (path[: len(entry)] == entry)


@given(st.lists(st.sampled_from(["a", "b", "*", "a*", "*b", "**"]), min_size=1, max_size=4), paths)
def test_stars_in_a_scope_match_as_a_regular_expression_does(entry, path):
    parts = ["([^/]+/)*" if part == "**" else part.replace("*", "[^/]*") + "/" for part in entry]
    expected = re.match("".join(parts), "/".join(path) + "/")
    assert scope.admits("/".join(entry), "/".join(path)) == bool(expected)
