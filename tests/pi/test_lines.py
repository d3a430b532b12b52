"""Reading Pi's output, on generated input."""

import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.pi import json_lines


@settings(max_examples=25)
@given(st.text('a"\\\n\x00é😀', min_size=1, max_size=8), st.integers(0, 700_000), st.booleans())
def test_a_line_of_any_length_keeps_its_shape(piece, size, only_ascii):
    text = piece * (size // len(piece))
    sent = [{"type": "message_end", "text": text, "last": 1}, {"type": "agent_settled"}]
    stream = "".join(json.dumps(record, ensure_ascii=only_ascii) + "\n" for record in sent)
    first, second = json_lines.records(io.BytesIO(stream.encode()))

    assert (first["last"], second) == (1, sent[1])
    assert first["text"] == text or text.startswith(first["text"].removesuffix(" [cut]")[:-1])
    assert len(first["text"]) < 2 * json_lines.LONGEST_STRING
