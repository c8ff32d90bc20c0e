import sys

import pytest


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
