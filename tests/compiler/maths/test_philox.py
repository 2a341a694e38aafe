import numpy as np
import pytest

from twinstep.compiler.maths.philox import WORDS_PER_ITEM, random_bits_text
from twinstep.compiler.native.driver import Address, Call, CallTable
from twinstep.compiler.native.loader import compile_object, load
from twinstep.compiler.native.target import NAMED_TARGETS


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 1003])
@pytest.mark.parametrize("key", [(0, 0), (-1, 2**63 - 1), (12345, -6789)])
def test_gives_numpys_words_and_writes_no_further(count, key):
    key = np.array(key, np.int64)
    out = np.full(count + 8, 7, np.int32)
    blocks = -(-count // WORDS_PER_ITEM)
    call = Call(load(random_bits_text()), [Address(0), Address(1), count], blocks, chunk=5)
    assert CallTable([call]).run((out, key)) == 0
    expected = np.random.Philox(key=key.view(np.uint64), counter=0).random_raw(count)
    np.testing.assert_array_equal(out, [*expected.view(np.int32)[:count], *[7] * 8])


@pytest.mark.parametrize("target", NAMED_TARGETS.values(), ids=NAMED_TARGETS)
def test_compiles_for_every_target(target):
    assert b"kernel" in compile_object(random_bits_text(), target)
