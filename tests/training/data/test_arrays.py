import io
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import DataError
from dalsegno.training.data import arrays
from dalsegno.training.data.arrays import read_array

ENDS = st.none() | st.integers(0, 9)
SLICES = st.builds(slice, ENDS, ENDS, st.none() | st.integers(1, 4))


@given(st.lists(st.integers(1, 8), min_size=1, max_size=3), st.lists(SLICES, max_size=3), st.sampled_from([0, 1000]))
def test_a_slice_of_a_stored_array_is_numpys(shape, index, one_read):
    whole, index = np.arange(np.prod(shape), dtype=">i2").reshape(shape), index[: len(shape)]
    with patch.object(arrays, "ONE_READ", one_read):
        part = read_array(io.BytesIO(b"abc" + whole.tobytes()), ">i2", shape, index, offset=3)
    np.testing.assert_array_equal(part, whole[tuple(index)], strict=True)


def test_a_file_that_has_been_cut_short_is_not_read_as_zeros():
    with pytest.raises(DataError, match="cut short"):
        read_array(io.BytesIO(bytes(15)), "<f4", [4])
