import io

import numpy as np
import pandas as pd
import pytest

import induced
from helpers import WINE
from induced import InducedError, InducedWarning
from induced.files.tables import read_data, standardize

VALUES = [[1.5, -2], [30, 0.25]]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return induced.read_table(path, **options)

    return read


def test_wine():
    np.testing.assert_array_equal(induced.read_table(WINE), pd.read_csv(WINE))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n30,.25",
        "1.5,-2\n30,0.25\n",
        "a;b\r\n1,5;-2\r\n30;0,25\r\n",
        "a\tb\r1,5\t-2\r3e1\t0,25\r",
        "  a    b\n 1.5  -2\n30\t0.25  \n",
        "a b\n1,5 -2\n30 0,25\n",
        '"a" , "b"\n"1,5" , "-2"\n"30","0,25"\n',
        "a,b,\n1.5,-2,\n\n,,\n30,0.25,\n",
        ",,\n,a,b\n,1.5,-2\n,30,0.25\n",
        "a,,b\n1.5,,-2\n30,,0.25\n",
        "My table, of 2024\nsecond line\n\na;b\n1,5;-2\n30;0,25\n",
        "Year:,2024\na,b\n1.5,-2\n30,0.25\n",
        "sep=;\na;b\n1.5;-2\n30;0.25\n",
        "My table\n1.5,-2\n30,0.25\n",
        "# made today\n# a b\n1.5 -2\n# halfway\n30 0.25\n",
        ",a,b\n0,1.5,-2\n1,30,0.25\n",
        ",0,1\n0,1.5,-2\n1,30,0.25\n",
        '"","a","b"\n"first",1.5,-2\n"second",30,0.25\n',
        '"a" "b"\n"1" 1.5 -2\n"2" 30 0.25\n',
        '"a\nin mg",b\n1.5,-2\n30,0.25\n',
    ],
)
def test_dialects(read, text):
    np.testing.assert_array_equal(read(text), VALUES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n1,5\n2\n", [[1.5], [2]]),
        ("a\n1,5\n2,25\n", [[1.5], [2.25]]),
        ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("a;b\n1.065;0,5\n735;1.234,5\n", [[1065, 0.5], [735, 1234.5]]),
        ('a,b\n"1,065",0.5\n735,"1,234.5"\n', [[1065, 0.5], [735, 1234.5]]),
        ("a;b\n1 065;1'234.5\n", [[1065, 1234.5]]),
        ("a,b\nTrue,1.234\nFALSE,2\n", [[1, 1.234], [0, 2]]),
        ("0,1,2\n0.5,1.5,2.5\n", [[0.5, 1.5, 2.5]]),
        ("\ufeffa,b\n\u22121,2\n", [[-1, 2]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("size,2019,2020\n1,2,3\n", [[1, 2, 3]]),
    ],
)
def test_number_forms(read, text, expected):
    np.testing.assert_array_equal(read(text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no row holds a number"),
        ("a,b\n1,2\n\n3,\n", r"line 4, column 2 \('b'\): the cell is empty"),
        ("a,b\nNA,NA\n3,4\n5,6\n", "line 2, column 1.*'NA'"),
        ("a,b\n1,2\n#N/A,3\n", "line 3, column 1"),
        ('a\n1.5\n""\n2\n', "line 3, column 1"),
        ("1.5,,2\n3,4,5\n6,7,8\n", "line 1, column 2"),
        ("1.5,x,2\n3,4,5\n6,7,8\n", "line 1, column 2"),
        ("a,b\n1,2\n3,inf\n", "line 3, column 2"),
        ("a,b\n1,2\n3,1_0\n", "line 3, column 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ("a,b\n1,2\n4,5,6\n6,7\n", "line 3 has 3 cells"),
        ("a,b\n1.5,2,3\n4.5,5,6\n", "header has 2 names"),
        ("a;b\n1,234;2\n5;6\n", "line 2, column 1.*ambiguous"),
        ("a\tb\n1.234\t2\n5\t6\n", "line 2, column 1.*ambiguous"),
        ("a;b\n1,5;2\n2.5;6\n", "line 3, column 1.*decimal mark"),
        ("0,1\n0.5,1.5\n", "header or data"),
        ("name,a\nx,1\ny,2\n", "'name' holds text.*--drop"),
        ('name,a,b\n"x,1,2\ny,3,4\nz",5,6\n', "line 2.*quote"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InducedError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1,234;2\n", decimal=",").iloc[0, 0] == 1.234
    assert read("0,1\n0.5,1.5\n", header=True).shape == (1, 2)
    assert read("0,1\n0.5,1.5\n", header=False).shape == (2, 2)
    assert read("1,5\n2,25\n", decimal=",").shape == (2, 1)
    with pytest.warns(InducedWarning, match="two columns"):
        assert read("1,5\n2,25\n").shape == (2, 2)


def test_what_is_doubtful_is_said(read):
    with pytest.warns(InducedWarning, match="left out: notes"):
        np.testing.assert_array_equal(read("a,b,notes\n1.5,-2,\n30,0.25,\n"), VALUES)
    with pytest.warns(InducedWarning, match="Line 5 is the sum"):
        read(",a,b\np,1,2\nq,3,4\nr,5,6\nTotal,9,12\n")


def test_names_match_whatever_their_case_and_padding(read, tmp_path):
    assert list(read("Name , a,Kind\nx,1,p\ny,2,q\n", drop=[" name", "KIND"])) == ["a"]
    assert list(read_data(tmp_path / "table.csv", ["name"], "kind ", None, None).y) == ["p", "q"]
    with pytest.raises(InducedError, match="Did you mean 'Name'"):
        read("Name,a\nx,1\n", drop=["nme"])


@pytest.mark.parametrize("seed", range(150))
def test_a_random_table_in_a_random_dialect(read, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    shape = rng.integers(2, 30), rng.integers(2, 7)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-6, 6, shape[1])
    names = [f"{pick('größe', 'côté', 'x')}_{j}" for j in range(shape[1])]
    header, separator = pick(True, True, False), pick(",", ";", "\t", " ", "|")
    labelled = header and separator != " " and pick(True, False)
    text = io.StringIO(pick("", "Measurements\n", "# one\n# two, three\n\n"))
    text.seek(0, 2)
    pd.DataFrame(values, columns=names).to_csv(
        text,
        sep=separator,
        decimal=pick(".", ","),
        header=header,
        index=labelled,
        quoting=pick(0, 1),
        lineterminator=pick("\n", "\r\n", "\n\n"),
    )
    table = read(text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    np.testing.assert_array_equal(table, values)
    assert not header or list(table) == names


def test_the_quick_route_for_large_files_reads_the_same(read, monkeypatch):
    monkeypatch.setattr("induced.files.tables._LARGE", 0)
    text = "Title\n\na,b,c\r\n" + "1.5,2,3\r\n" * 300
    table = read(text, drop=["B"])
    assert list(table) == ["a", "c"]
    np.testing.assert_array_equal(table, [[1.5, 3]] * 300)
    assert read(",a,b,c\n" + "7,1.5,2,3\n" * 300).shape == (300, 3)
    for fault in ("1,nan,3", "1,,3", "1,2"):
        with pytest.raises(InducedError, match="line 304"):
            read(text + fault)
    with pytest.warns(InducedWarning, match="Line 304 is the sum"):
        read(text + "450,600,900")


def test_other_formats(tmp_path):
    frame = pd.DataFrame([[1.234, 2], [3, 4]], ["p", "q"], ["a", "b"])
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    for name in ("t.parquet", "t.xlsx"):
        pd.testing.assert_frame_equal(induced.read_table(tmp_path / name), frame.astype(float))
    np.save(tmp_path / "t.npy", frame)
    np.testing.assert_array_equal(induced.read_table(tmp_path / "t.npy"), frame)
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    with pytest.raises(InducedError, match="pickle"):
        induced.read_table(tmp_path / "pickled.npy")
    with pytest.raises(InducedError, match="absent.csv does not exist"):
        induced.read_table(tmp_path / "absent.csv")


def test_standardize_leaves_a_constant_column_at_zero():
    scaled = standardize(np.array([[0.1, 1], [0.1, 2], [0.1, 3]]))
    np.testing.assert_allclose(scaled, [[0, -(1.5**0.5)], [0, 0], [0, 1.5**0.5]])
