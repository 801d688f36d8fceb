"""The parts of speed.py that search and take EM steps on two Dask workers."""

import pickle
from functools import partial
from unittest.mock import patch

from distributed import Client, LocalCluster
from measuring import quickest, row, timed
from speed_photos import FACES, faces
from speed_tables import GIVEN, ROWS, planted_table

import pgmm
from pgmm._runtime import cluster as clusters
from pgmm._runtime.threads import own_threads
from pgmm.inference.dyadic.em import DyadicProblem
from pgmm.inference.grammar.pursuit.search import Search
from pgmm.inference.grammar.pursuit.settings import Pursuit
from pgmm.inference.grammar.shards import SHARD, ShardedProblem
from pgmm.models import Dyads

WORKERS = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}


def exchanged(step):
    """The megabytes of a step's arguments and results."""
    on_placed, sizes = clusters.on_placed, []

    def counted(values):
        for value in values:
            sizes.append(len(pickle.dumps(value)))
            yield value

    def spy(function, placed, arguments):
        return counted(on_placed(function, placed, counted(arguments)))

    with patch.object(clusters, "on_placed", spy):
        step()
    return sum(sizes) / 1e6


def of_grammar(data):
    photos = faces(data)[:FACES]
    model = pgmm.GrammarModel().fit(photos)
    shards = [model.scenes(photos[first : first + SHARD]) for first in range(0, FACES, SHARD)]
    readers, start = [partial(_same, shard) for shard in shards], model.parameters_
    later = {site: value.clone() for site, value in start.items()}  # the start's step is cached
    problem = partial(ShardedProblem, model.grammar_, readers, FACES, start, Pursuit().dp)
    return lambda: partial(problem().e_step, later)


def _same(scenes):
    return scenes


def of_table():
    model = pgmm.AspectModel(64, **GIVEN, max_steps=1).fit(table := planted_table(ROWS // 4))
    start = {site: value.float() for site, value in model.parameters_.items()}
    dyads = Dyads.of(table, start["y_given_aspect"].dtype)
    return lambda: partial(
        DyadicProblem(model.program_, dyads, start, model.handler_).e_step, start
    )


def cluster(data):
    tasks = {f"{FACES} faces": of_grammar(data), "2.5 million non-zeros": of_table()}
    with LocalCluster(n_workers=2, **WORKERS) as workers, Client(workers) as client:
        for name, make_step in tasks.items():
            with pgmm.using(jobs=1), own_threads():
                [local] = quickest(5, make_step())
            with pgmm.using(scheduler=client):
                [remote] = quickest(5, step := make_step())
                task = f"An E-step for {name} on two workers ({exchanged(step):.3g} MB exchanged)"
            row(task, remote, "One job, no cluster", local)


def search_seconds(photos, workers):
    """Of the structure search alone, in a fit whose workers have learnt once before."""
    seconds, run = [], Search.run

    def spy(*arguments):
        aspects, taken = timed(run, *arguments)
        seconds.append(taken)
        return aspects

    with (
        LocalCluster(n_workers=workers, **WORKERS) as cluster,
        Client(cluster) as client,
        pgmm.using(scheduler=client),
        patch.object(Search, "run", spy),
    ):
        for some in photos[:20], photos:
            pgmm.GrammarModel().fit(some)
    return seconds[-1]


def search(data):
    two, one = (search_seconds(faces(data)[:FACES], workers) for workers in (2, 1))
    row(f"Structure search, {FACES} faces, two workers", two, "One worker", one)
