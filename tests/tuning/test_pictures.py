import itertools
import json

import numpy as np
import pytest

from catlass_py.errors import ArgumentError
from catlass_py.scheduler import make_schedule
from catlass_py.tuning import (
    compare,
    estimate,
    plot_comparison,
    plot_tile_map,
    plot_timeline,
    write_trace,
)
from tests.tuning.samples import Backwards

FP16 = {"dtype": "float16", "arch": "Ascend950", "cores": 4}


@pytest.fixture(scope="module")
def streamed():
    return estimate("stream_k", (768, 768, 2048), epilogue=lambda acc: acc * 2, **FP16)


@pytest.fixture
def _matplotlib():
    pytest.importorskip("matplotlib")


def test_the_trace_has_every_tile_and_no_overlap_on_a_track(streamed, tmp_path):
    write_trace(streamed, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["tid"], e["ts"]))
    assert sum(e["name"].startswith("tile") for e in slices) == streamed.schedule.tile_count
    assert {"launch", "epilogue", "reduction"} < {e["name"] for e in slices}
    assert max(e["ts"] + e["dur"] for e in slices) == pytest.approx(streamed.time_us, abs=1e-3)
    assert {e["tid"] for e in slices} == {e["tid"] for e in events if e["name"] == "thread_name"}
    for one, other in itertools.pairwise(slices):
        assert one["tid"] != other["tid"] or one["ts"] + one["dur"] <= other["ts"] + 1e-9


@pytest.mark.usefixtures("_matplotlib")
def test_the_tile_map_follows_the_snake():
    axes = plot_tile_map(make_schedule("swat", (128, 32, 8), base_m=16, base_n=16, cores=3)).axes[0]
    cells = (axes.lines[0].get_xydata() // 16).astype(int).tolist()
    windows = ((0, 0), (1, 0), (1, 4), (0, 4))
    assert cells == [[column, top + row] for column, top in windows for row in range(4)]
    assert len(np.unique(axes.collections[0].get_facecolor(), axis=0)) == 3


@pytest.mark.usefixtures("_matplotlib")
@pytest.mark.parametrize("groups", [None, [100, 0, 200]])
def test_the_boxes_of_a_split_schedule_fill_the_output(groups):
    schedule = make_schedule("split_k", (300, 300, 2048), split_k_factor=3, groups=groups)
    boxes = [
        path.get_extents() for path in plot_tile_map(schedule).axes[0].collections[0].get_paths()
    ]
    assert sum(box.width * box.height for box in boxes) == pytest.approx(300 * 300)
    assert max(box.y1 for box in boxes) == 300


@pytest.mark.usefixtures("_matplotlib")
def test_the_timeline_names_what_it_shows(streamed):
    labels = [text.get_text() for text in plot_timeline(streamed).legends[0].get_texts()]
    assert {"launch", "cube", "epilogue", "reduction"} <= set(labels)


@pytest.mark.usefixtures("_matplotlib")
def test_the_chart_keeps_a_name_as_text(tmp_path):
    odd = type("Odd", (Backwards,), {"name": r"$\nonsense{$ 调度"})
    found = compare(["swat", odd], (512, 512, 512), **FP16)
    bars = plot_comparison(found, tmp_path / "chart.PNG").axes[0].patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(sum(e.time_us for e in found))
    assert (tmp_path / "chart.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("_matplotlib")
def test_an_empty_problem_can_be_drawn():
    empty = estimate("swat", (0, 0, 0), **FP16)
    assert "0 tiles" in plot_tile_map(empty).axes[0].get_title("left")
    assert "launch" in plot_timeline(empty).axes[0].get_title("left")


@pytest.mark.usefixtures("_matplotlib")
def test_refusals_write_nothing(streamed, tmp_path):
    with pytest.raises(ArgumentError, match="picture type"):
        plot_timeline(streamed, tmp_path / "timeline.txt")
    for draw in (plot_tile_map, plot_timeline, write_trace):
        with pytest.raises(ArgumentError, match="got list"):
            draw([streamed], tmp_path / "picture.png")
    with pytest.raises(ArgumentError, match="list of estimates"):
        plot_comparison(streamed)
    assert not list(tmp_path.iterdir())
