import json
from pathlib import Path

import pytest

from catlass_py.scheduler import make_schedule
from catlass_py.scheduler.registry import SCHEDULERS
from tests.scheduler.samples import through_cursors

LINES = (Path(__file__).parents[1] / "data" / "schedulers.jsonl").read_text().splitlines()
TRACES = [json.loads(line) for line in LINES]


def label(trace):
    return "{scheduler}-{m}x{n}x{k}-{cores}".format(**trace)


def plan(scheduler, trace, **options):
    shape = trace["m"], trace["n"], trace["k"]
    schedule = make_schedule(
        scheduler, shape, cores=trace["cores"], groups=trace.get("groups"), **options
    )

    def entry(tile):
        if "groups" in trace:
            return [tile.group, *tile[:4]]
        return list(tile[:6] if trace["scheduler"].endswith("_k") else tile[:4])

    return schedule, [list(map(entry, schedule.tiles(core))) for core in range(trace["cores"])]


@pytest.mark.parametrize("trace", TRACES, ids=label)
def test_upstream_trace_is_reproduced(trace):
    direct, tiles = plan(trace["scheduler"], trace, **trace["params"])
    assert tiles == trace["tiles"]
    driven, tiles = plan(through_cursors(SCHEDULERS[trace["scheduler"]]), trace, **trace["params"])
    assert tiles == trace["tiles"]
    assert (driven.rounds, driven.cube_tile) == (direct.rounds, direct.cube_tile)


@pytest.mark.parametrize("trace", [t for t in TRACES if t.get("host_chosen")], ids=label)
def test_defaults_are_the_hosts_choice(trace):
    given = {} if trace["scheduler"] == "swat" else dict(trace["params"], split_k_factor=None)
    schedule, tiles = plan(trace["scheduler"], trace, dtype="float8_e4m3fn", **given)
    assert {name: getattr(schedule.params, name) for name in trace["params"]} == trace["params"]
    assert tiles == trace["tiles"]
