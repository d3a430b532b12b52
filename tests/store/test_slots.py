"""Who gets a slot, on generated input."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pibridge.store.slots import Ticket, positions


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 4), st.integers(1, 2), st.randoms())
def test_slots_are_never_overdrawn_never_idle_and_first_come(is_local, workers, local, random):
    sizes = {"workers": workers, "local": local}
    line = [
        Ticket(str(number), sizes if wants_local else {"workers": workers}, False)
        for number, wants_local in enumerate(is_local)
    ]
    while line:
        may_run = {ticket.task for ticket, place in positions(line) if not place}
        line = [t._replace(granted=t.granted or t.task in may_run) for t in line]
        used = Counter(pool for ticket in line if ticket.granted for pool in ticket.sizes)
        assert all(used[pool] <= size for pool, size in sizes.items())
        for at, ticket in enumerate(line):
            if not ticket.granted:
                assert any(used[pool] == sizes[pool] for pool in ticket.sizes)
                assert not any(t.granted and t.sizes == ticket.sizes for t in line[at:])
        line.remove(random.choice([ticket for ticket in line if ticket.granted]))
