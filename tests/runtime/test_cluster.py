"""Two Dask workers on loopback give the local results, also when one of them is killed."""

import os
import shutil
import signal
import socket
import threading
from collections import Counter

import numpy as np
import pytest
import token_scenes
import torch
from commands import lines, run_command
from learnt import fit
from planted import KINDS, QUICK, plant

import pgmm
from pgmm._runtime import cluster as clusters
from pgmm._runtime.work import map_runs
from pgmm.features.images.files import read_photo

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        # Dask gives up a worker that is away 15 s after any loss, as when it is killed again.
        pytest.importorskip("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, local_directory=folder, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def steps(client, monkeypatch):
    """The futures that each step on the cluster worked on. Step ``kill_at`` loses a worker."""

    class Steps(list):
        kill_at = None

    seen, on_placed = Steps(), clusters.on_placed

    def spy(function, placed, arguments):
        seen.append([future.key for future in placed])
        if len(seen) == seen.kill_at:
            holder = client.who_has(placed)[placed[0].key][0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return on_placed(function, placed, arguments)

    monkeypatch.setattr(clusters, "on_placed", spy)
    client.wait_for_workers(2, timeout=120)
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_dyadic_fit_is_the_local_one_and_its_shards_stay(kind, client, steps):
    steps.kill_at = 40 if kind == "hierarchical" else None
    model, table = KINDS[kind](3, **QUICK, max_steps=300), plant(kind).train
    with pgmm.using(scheduler=client):
        found = model.fit(table).conditional()
    np.testing.assert_allclose(found, model.fit(table).conditional(), rtol=1e-6)
    assert len(steps) > 40 and len({tuple(keys) for keys in steps}) <= 4
    assert all(len(keys) == 2 for keys in steps)


def test_a_grammar_is_the_local_one_though_a_worker_is_killed(client, steps, monkeypatch):
    monkeypatch.setattr("pgmm.grammar.keypoint_learning._Reader.shard", 16)
    steps.kill_at = 2
    with pgmm.using(scheduler=client):
        found = fit()
    rounds = Counter(map(tuple, steps))  # each chooses its candidates, and so has its own shards
    assert len(steps[0]) == 4 and steps[0] == steps[1] == steps[2] and min(rounds.values()) >= 2
    torch.testing.assert_close(found.parameters_, fit().parameters_)


def test_a_search_runs_on_the_workers_and_survives_the_loss_of_one(client, monkeypatch):
    anywhere, result, trials, killed = clusters.anywhere, clusters._result, [], []

    def spy(function, placed, items):
        trials.extend(items := [*items])
        return anywhere(function, placed, items)

    def after_a_loss(future):
        if trials and not killed:  # the trials are under way
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)
        return result(future)

    monkeypatch.setattr(clusters, "anywhere", spy)
    monkeypatch.setattr(clusters, "_result", after_a_loss)
    client.wait_for_workers(2, timeout=120)
    with pgmm.using(scheduler=client):
        found = fit()
    assert killed and [trial.opening for trial in trials] == ["frame", "triplet"]
    torch.testing.assert_close(found.parameters_, fit().parameters_)


@pytest.mark.filterwarnings("ignore:these features are unlike")
def test_workers_compose_scenes_and_cut_windows_though_one_is_lost(client, monkeypatch):
    cluster_map, sent = clusters.cluster_map, []

    def spy(function, shared, items):
        sent.append(shared.func.__name__)
        results = cluster_map(function, shared, items)
        yield next(results)
        if sent.count("_scenes") == 1 and sent[-1] == "_scenes":
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        yield from results

    def taught():
        random, pursuit = np.random.default_rng(0), pgmm.inference.Pursuit.for_tokens(max_nodes=6)
        photos = [token_scenes.scene(random, (0, n % 9 + 1, n % 7 + 1, False)) for n in range(24)]
        labels = [pgmm.Label(n, "cat", token_scenes.box(n % 9 + 1, n % 7 + 1)) for n in range(4)]
        with token_scenes.briefly():
            model = pgmm.GrammarModel(features=token_scenes.Grid(), pursuit=pursuit)
            return model.fit(photos, labels=labels).parameters_

    monkeypatch.setattr(clusters, "cluster_map", spy)
    client.wait_for_workers(2, timeout=120)
    with pgmm.using(scheduler=client):
        found = taught()
    assert {"_scenes", "_cut_run"} <= {*sent}
    torch.testing.assert_close(found, taught())


def test_workers_extract_and_detect_for_the_commands(client, demo, tmp_path):
    for name in "001.jpg", "002.jpg":
        shutil.copy(demo.folder / "test" / name, tmp_path)
        with (tmp_path / name).open("ab") as file:
            file.write(b"not in the cache")
    (tmp_path / "bad.jpg").write_text("no photo")
    extractor = pgmm.features.KadirBradySift(count=30)
    with pgmm.using(scheduler=client), pytest.warns(pgmm.PgmmWarning, match="bad.jpg"):
        *found, bad = pgmm.features.extract(tmp_path, extractor)
    pixels = [read_photo(each.name) for each in found]
    for own, expected in zip(found, map(extractor, pixels), strict=True):
        np.testing.assert_array_equal(own.features.descriptor, expected.descriptor)
    remote = run_command("detect", demo.model, tmp_path, "--scheduler", client.scheduler.address)
    assert bad.error and len(lines(remote.stdout)) == 3
    assert remote.stdout == run_command("detect", demo.model, tmp_path).stdout


def test_an_address_without_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with (
            pytest.raises(pgmm.InputError, match="no Dask scheduler"),
            pgmm.using(scheduler=address),
        ):
            pass


@pytest.fixture
def empty(tmp_path):
    """The client of a cluster that has no worker yet."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp",
    }
    with (
        distributed.LocalCluster(n_workers=0, local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_an_adaptive_cluster_is_given_work_before_it_has_a_worker(empty):
    empty.cluster.adapt(minimum=0, maximum=1, interval="50ms")
    with pgmm.using(scheduler=empty):
        assert [*map_runs(sorted, range(9), 2)] == [*range(9)]


def test_a_cluster_is_waited_for_only_if_it_has_asked_for_a_worker(empty, monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE", 0.1)
    with pytest.raises(pgmm.InputError, match="has no workers"), pgmm.using(scheduler=empty):
        pass
    with monkeypatch.context() as queue:
        queue.setattr(type(empty.cluster), "requested", {"queued"})
        threading.Timer(0.4, empty.cluster.scale, [1]).start()
        with pytest.warns(pgmm.PgmmWarning, match="first worker"), pgmm.using(scheduler=empty):
            assert [*map_runs(sorted, range(3), 2)] == [0, 1, 2]


def test_a_worker_in_this_process_does_not_wait_for_the_turn_of_its_caller(empty):
    empty.cluster.scale(1)
    with pgmm.using(scheduler=empty), pgmm.exclusive():
        assert [*map_runs(sorted, range(3), 2)] == [0, 1, 2]
