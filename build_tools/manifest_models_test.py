"""Checks that the matrix of models leaves none out. Bazel cannot read the manifest itself."""

import ast
import csv

from build_tools.repository import ROOT


def test_the_matrix_has_every_model_of_the_manifest(models):
    with (models / "manifest.tsv").open(encoding="utf-8") as manifest:
        paths = [row["path"] for row in csv.DictReader(manifest, delimiter="\t")]
    assignment = ast.parse((ROOT / "e2e" / "manifest_models.bzl").read_text()).body[-1]
    assert ast.literal_eval(assignment.value) == sorted(paths)
