import random

import pytest
from fuzz_sources import TARGETS, edit_and_convert


@pytest.mark.parametrize("target", range(len(TARGETS)))
def test_an_edited_source_converts_or_is_refused(target):
    assert edit_and_convert(bytes([target, 0]))
    draw = random.Random(target)
    converted = [edit_and_convert(bytes([target]) + draw.randbytes(1 + 3 * draw.randint(1, 3))) for _ in range(40)]
    assert not all(converted)
