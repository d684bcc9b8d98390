"""`tflower devices`."""

import json


def test_the_table_lists_what_the_json_does(command):
    devices = json.loads(command("devices --json"))
    assert devices[0]["number"] == 0
    _, *rows = command("devices").splitlines()
    for row, device in zip(rows, devices, strict=True):
        assert row.split()[0] == str(device["number"])
        assert device["name"] in row
