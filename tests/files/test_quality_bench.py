import json

import numpy as np
from click.testing import CliRunner

from bench.quality.__main__ import main
from bench.quality.stream import Stream


def test_a_peer_learns_only_the_labels_known_strictly_before_a_row(saved):
    stream = Stream.read(saved("time,x,label,label_time\n10,a,1,35\n20,b,0,30\n30,c,,\n40,d,1,40\n"))
    assert list(stream.lessons()) == [(0, []), (1, []), (2, []), (3, [1, 0])]
    assert stream.events[0] == {"x": "a"}


def test_a_refit_learns_nothing_from_the_rows_that_it_scores(saved):
    stream = Stream.read(saved("x,label\n" + "a,0\nb,1\n" * 200))
    learned, scored = zip(*stream.refits(), strict=True)
    assert np.concatenate(scored).tolist() == list(range(200, 400))
    assert [block[0] - known.max() for known, block in zip(learned, scored, strict=True)] == [61] * 10


def test_the_table_has_us_beside_the_peers_whose_results_are_kept(saved, tmp_path):
    events = [{"text": ["see you soon", "win cash now"][i % 2], "label": i % 2} for i in range(600)]
    path = saved("".join(json.dumps(event) + "\n" for event in events), "texts.jsonl")

    def table(*flags):
        arguments = [str(path), "--kept", str(tmp_path / "kept"), *flags]
        return CliRunner().invoke(main, arguments, catch_exceptions=False).stdout.splitlines()[2:]

    theirs = table("--only", "peers")
    ours, *kept = table("--only", "us")
    assert kept == theirs
    assert [row.split(" | ")[4] for row in (ours, *kept)] == ["0.000%"] * 3
