import sys

import pytest

import induced


@pytest.mark.parametrize("out", ["plugin.py", "helper_of_plugin.py", "link.html", "~/data.csv"])
def test_no_output_replaces_an_input(cli, tmp_path, monkeypatch, out):
    files = {"plugin.py": "import helper_of_plugin", "helper_of_plugin.py": "", "data.csv": "a\n1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.html").symlink_to("plugin.py")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    status, _, error = cli("report", "~/data.csv", "--plugin", "plugin.py", "--out", out)
    sys.modules.pop("helper_of_plugin")
    assert status == 2 and "would overwrite" in error
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_table_with_words_and_gaps(cli, tmp_path):
    (tmp_path / "t.csv").write_text("size,colour,kind\n1,red,q\n,blue,p\n3,red,p\n")
    command = "sample", "t.csv", "--target", "kind", "--out", "r.nc", "--depth", 1, "--draws", 1
    assert "--encode" in cli(*command)[2]
    assert "--missing" in cli(*command, "--encode")[2]
    assert cli(*command, "--encode", "--missing", "mean")[0] == 0
    run = induced.load(tmp_path / "r.nc")
    assert run["constant_data"]["x"].to_numpy().tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 1]]
    assert run["observed_data"]["y"].to_numpy().tolist() == [1, 0, 0]
