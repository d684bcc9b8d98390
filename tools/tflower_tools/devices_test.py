"""`tflower devices`."""

import json
import re

from tflower_tflite.format.writer import ModelWriter


def test_the_table_lists_what_the_json_does(command):
    devices = json.loads(command("devices --json"))
    assert devices[0]["number"] == 0
    _, *rows = command("devices").rpartition("\n\n")[2].splitlines()
    for row, device in zip(rows, devices, strict=True):
        assert row.split()[0] == str(device["number"])
        assert device["name"] in row


def test_a_backend_of_another_package_is_listed_but_not_imported(command, tmp_path, monkeypatch):
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "entry_points.txt").write_text("[tflower.backends]\nmine = not_installed:entry\n")
    monkeypatch.syspath_prepend(tmp_path)
    model, path = ModelWriter(), tmp_path / "model.tflite"
    path.write_bytes(model.finish(model.op("NEG", [model.input([2], "float32")])))
    assert re.search("(?m)^mine +not_installed:entry$", command("devices"))
    assert re.search("backend +mine +from not_installed:entry", command(["inspect", path]))
    [function] = json.loads(command(["inspect", path, "--json"]))["functions"].values()
    assert function["outside_backends"]["mine"] == "not_installed:entry"
