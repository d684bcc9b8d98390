"""Checks that the matrix of models leaves none out. Bazel cannot read the manifest itself."""

import ast
import csv
import os
from pathlib import Path

import pytest

from build_tools.repository import ROOT


@pytest.mark.skipif(
    not os.environ.get("TFLOWER_MODELS"), reason="TFLOWER_MODELS does not name the folder of models"
)
def test_the_matrix_has_every_model_of_the_manifest():
    with Path(os.environ["TFLOWER_MODELS"], "manifest.tsv").open(encoding="utf-8") as manifest:
        models = [row["path"] for row in csv.DictReader(manifest, delimiter="\t")]
    assignment = ast.parse((ROOT / "e2e" / "manifest_models.bzl").read_text()).body[-1]
    assert ast.literal_eval(assignment.value) == sorted(models)
