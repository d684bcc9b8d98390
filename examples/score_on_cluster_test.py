"""Scores on a real cluster of local processes."""

import sys

import numpy as np
from distributed import Client

import tflower
from examples import score_on_cluster
from tflower_tflite.format.writer import ModelWriter


def test_workers_give_what_one_process_does(tmp_path):
    random = np.random.default_rng(0)
    weights, rows = random.normal(size=(5, 24)), random.normal(size=(1001, 24)).astype(np.float32)
    model = ModelWriter()
    layer = [model.input([-1, 24]), model.constant(weights, np.float32), None]
    paths = [tmp_path / name for name in ("model.tflite", "rows.npy", "scores.npy")]
    paths[0].write_bytes(model.finish(model.op("TANH", [model.op("FULLY_CONNECTED", layer)])))
    np.save(paths[1], rows)

    # A local function is sent whole, so workers do not import this file and the compiler with it.
    def what_a_worker_did(dask_worker):
        return dask_worker.state.executed_count, "tflower_compiler" in sys.modules

    with score_on_cluster.local_cluster(2) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        score_on_cluster.main([*map(str, paths), "--batch=4", f"--scheduler={address}"])
        workers = list(client.run(what_a_worker_did).values())

    scores = np.load(paths[2])
    alone = score_on_cluster.score(tflower.compile(paths[0], threads=1), rows, 4)
    np.testing.assert_array_equal(scores, alone, strict=True)
    np.testing.assert_allclose(scores, np.tanh(rows @ weights.T), atol=1e-5)
    assert [(tasks > 0, compiled) for tasks, compiled in workers] == [(True, False)] * 2
