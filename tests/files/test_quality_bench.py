import json
from dataclasses import replace

import numpy as np
from click.testing import CliRunner

from bench.quality import ablation, pipeline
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


def test_the_pipelines_inputs_for_a_row_owe_nothing_to_labels_that_come_later(saved):
    random = np.random.default_rng(0)
    rows = [f"s{site},{random.random()},{int(site > 2)}\n" for site in random.integers(0, 6, 400)]
    stream = Stream.read(saved("site,price,label\n" + "".join(rows)))
    flipped = replace(stream, labels=np.where(np.arange(400) < 300, stream.labels, 1 - stream.labels))
    (before, log_odds), (after, _) = pipeline.inputs(stream), pipeline.inputs(flipped)
    np.testing.assert_array_equal(before[:361], after[:361])
    assert not np.array_equal(before[361], after[361], equal_nan=True)
    assert ((log_odds > 0) == stream.labels)[200:].all()


def test_the_ablation_shows_what_a_mechanism_is_worth(saved):
    pairs = np.random.default_rng(0).integers(0, 2, (1000, 2))
    path = saved("a,b,label\n" + "".join(f"a{a},b{b},{a ^ b}\n" for a, b in pairs), "pairs.csv")
    arguments = [str(path), "--stream", "pairs", "--without", "crosses", "--without", "memory"]
    output = CliRunner().invoke(ablation.main, arguments, catch_exceptions=False).stdout
    gain, crosses, memory = map(float, output.splitlines()[-1].split("|")[2:-1])
    assert gain > 80 and crosses < -50 and memory == 0
