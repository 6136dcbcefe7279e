import numpy as np
import pytest

from dalsegno.errors import DataError
from dalsegno.training.methods.world_model.actions import read_actions


def read(tmp_path, content):
    path = tmp_path / "actions.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_actions(path, path.name)


@pytest.mark.parametrize(
    "content",
    [
        "0.5,-1\n2,0.25",
        "x,y\n0.5,-1\n2,0.25\n",
        "\ufeffx, y\r\n0.5, -1\r\n\r\n2, 0.25\r\n,\r\n",
        "x;y\n0,5;-1\n2;0,25\n",
        'x,y\n"0,5",−1\n2,"0,25"\n',
        "x\ty\n0.5\t-1\n2\t.25\n".encode("utf-16"),
        "# x y\n5e-1 -1.0\n2.0  2.5e-1\n",
        "Run of the arm\n\nx,y,\n0.5,-1,\nx,y,\n2,0.25,\n",
        "sep=;\n0,5;-1\n2;0,25\n",
        ",x,y\n0,0.5,-1\n1,2,0.25\n",
        ",0,1\n0,0.5,-1\n1,2,0.25\n",
        "Timestamp,x,y\n12:00:00,0.5,-1\n12:00:01,2,0.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content).values.tolist() == [[0.5, -1], [2, 0.25]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3\n", "line 3: 1 cells"),
        ("x,y\n1,2\n3,left\n", "line 3: 'left' is not a number"),
        ("x,y\nup,left\n1,2\n", "line 2: 'up' is not a number"),
        ("x,y\n1,2\n#DIV/0!,2\n", "line 3: '#DIV/0!' is not a number"),
        ("x,y\n,2\n", "line 2: '' is not a number"),
        ("x,y\n1,2\n3,nan\n", "the action of frame 1 is not finite"),
        ("torque\n0,5\n1,25\n", "if these are decimal commas"),
        ("x,y\n", "found no row of numbers"),
        ("", "found no row of numbers"),
    ],
)
def test_a_bad_table_is_refused_by_line(tmp_path, content, message):
    with pytest.raises(DataError, match=f"actions.csv.*{message}"):
        read(tmp_path, content)


def test_a_flat_array_is_one_column_and_a_pickled_one_is_refused(tmp_path):
    np.save(tmp_path / "flat.npy", np.array([0, 2, 1]))
    assert read_actions(tmp_path / "flat.npy", "flat.npy").values.tolist() == [[0], [2], [1]]
    np.save(tmp_path / "objects.npy", np.array([{"x": 1}]))
    with pytest.raises(DataError, match=r"objects\.npy: not a plain NumPy array"):
        read_actions(tmp_path / "objects.npy", "objects.npy")
