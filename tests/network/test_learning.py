import numpy as np
import pytest
from scipy.stats import chi2_contingency

from bench.network.networks import generated, published
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.importance import Sample, chi_squared, learn
from oddsmith_core.importance.ablation import Importance, Ranking
from oddsmith_core.kernels.ragged import Ragged
from tests.network.tables import advised, causes_in, named, noise, pairs_in, table_of


def found_in(known):
    network = learn(table_of(dict(zip(known.fields, named(known.rows.T), strict=True))))
    return known.found({(edge.source, edge.target): edge.importance for edge in network.edges})


@pytest.mark.parametrize(("seed", "count", "rate"), [(0, 200, 0.3), (1, 1000, 0.02), (2, 3000, 0.5)])
def test_noise_gets_no_edge(seed, count, rate):
    random = np.random.default_rng(seed)
    columns = noise(random, count)
    network = learn(table_of(columns, random.random(count) < rate))
    assert network.edges == ()
    assert advised(network, "useless") == set(columns)


def test_a_label_with_two_positives_in_a_thousand_gets_its_causes_and_no_others():
    random, count = np.random.default_rng(0), 50_000
    app, hour, price = random.integers(0, 40, count), random.integers(0, 4, count), random.normal(size=count)
    odds = np.exp(2.5 * (app % 8 == 0) + 2 * (hour == 2) + price)
    labels = random.random(count) < 0.002 * odds / odds.mean()
    columns = {"app": named(app), "hour": named(hour), "price": price}
    columns |= {"os": named(random.integers(0, 50, count)), "size": random.normal(size=count)}
    network = learn(table_of(columns, labels, rows=5000))
    assert pairs_in(network) == {frozenset((cause, "label")) for cause in ("app", "hour", "price")}
    assert causes_in(network) == {"app", "hour", "price"}


def test_many_values_numbers_gaps_and_words_each_get_their_edge():
    random, count = np.random.default_rng(0), 3000
    site, depth = random.integers(0, 200, count), random.random(count)
    gap, word = random.random((2, count)) < 0.5
    columns = {
        "site": named(site),
        "depth": 1000 + depth,  # One size to the reader: only the exact number tells.
        "gap": np.where(gap, np.nan, random.normal(size=count)),
        "title": np.char.add(noise(random, count)["text"], np.where(word, " free", " fine")),
    }
    odds = np.exp(2 * (site % 2) + 4 * depth + 2 * gap + 2 * word - 5)
    assert causes_in(learn(table_of(columns, random.random(count) < odds / (1 + odds)))) == set(columns)


def test_a_field_is_one_node_with_those_derived_from_it():
    random = np.random.default_rng(0)
    hosts, hours = random.integers(0, 4, (2, 2000))
    columns = {
        "page": np.array([f"https://host{host}.example/{row}" for row, host in enumerate(hosts)]),
        "seen": np.array(
            [f"2024-01-{1 + i % 28:02}T0{hour}:{i % 60:02}:{i % 59:02}Z" for i, hour in enumerate(hours)]
        ),
    }
    network = learn(table_of(columns, random.random(2000) < 0.1 + 0.4 * (hosts == 1) + 0.4 * (hours == 2)))
    assert {node.name for node in network.nodes} == {*columns, "label"}
    assert causes_in(network) == set(columns)


def test_fields_that_matter_only_together_get_their_edges():
    random = np.random.default_rng(0)
    a, b, c = random.integers(0, 2, (3, 2000))
    labels = (a ^ b) ^ (random.random(2000) < 0.15)
    assert causes_in(learn(table_of({"a": a, "b": b, "c": c}, labels))) == {"a", "b"}


def test_a_chain_has_no_shortcut():
    random = np.random.default_rng(0)
    a, b, c = np.cumsum(random.random((3, 4000)) < [[0.5], [0.15], [0.15]], axis=0) % 2
    assert pairs_in(learn(table_of({"a": a, "b": b, "c": c}))) == {frozenset("ab"), frozenset("bc")}


def test_the_drop_is_the_true_one_and_its_uncertainty_is_its_spread():
    edges = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        a = random.integers(0, 2, 1000)
        network = learn(table_of({"a": a, "b": a ^ (random.random(1000) < 0.2)}))
        edges += [edge for edge in network.edges if edge.source == "a"]
    drops = np.array([edge.importance for edge in edges])
    assert len(drops) == 25
    assert drops.mean() == pytest.approx(0.8**2 + 0.2**2 - 0.5, abs=0.015)
    assert 0.5 < drops.std() / np.mean([edge.uncertainty for edge in edges]) < 2


def test_advice_names_leaks_duplicates_stand_ins_and_idle_fields():
    random, count = np.random.default_rng(0), 2000
    site, price = random.integers(0, 6, count), random.lognormal(size=count)
    labels = random.random(count) < 0.05 + 0.1 * site + 0.25 * (price > 1)
    columns = {
        "site": named(site),
        "domain": named(5 - site, "d"),
        "section": named(np.where(random.random(count) < 0.5, site // 3, 2)),
        "price": price,
        "cents": (100 * price).round(),
        "paid": np.where(labels, random.random(count), np.nan),
        "request": named(np.arange(count)),
        "version": np.ones(count),
        "coin": random.integers(0, 2, count),
    }
    network = learn(table_of(columns, labels))
    assert advised(network, "leak") == {"paid"}
    duplicates = {frozenset(advice.fields) for advice in network.advice if advice.kind == "duplicate"}
    assert duplicates == {frozenset(("site", "domain")), frozenset(("price", "cents"))}
    assert advised(network, "useless") == {"request", "version", "coin"}
    assert advised(network, "redundant") == {"section"}
    assert {"paid", "site"} < causes_in(network), "the leak must not hide the honest causes"


def test_a_faint_field_that_no_other_covers_gets_no_advice_and_nor_does_one_that_helps_the_model():
    random, count = np.random.default_rng(0), 20_000
    strong, faint, coin = random.normal(size=(3, count))
    labels = random.random(count) < 1 / (1 + np.exp(-strong - 0.08 * faint))
    table = table_of({"strong": strong, "faint": faint, "coin": coin}, labels)
    network = learn(table)
    assert causes_in(network) == {"strong"}
    assert [(advice.kind, advice.fields) for advice in network.advice] == [("useless", ("coin",))]
    assert learn(table, Ranking([Importance(("coin",), 0.01, 0.001)], [])).advice == ()


def test_a_wide_table_keeps_its_links():
    random = np.random.default_rng(0)
    columns = {f"f{place}": random.integers(0, 2, 300) for place in range(50)}
    columns["f49"] = columns["f48"] ^ (random.random(300) < 0.1)
    assert pairs_in(learn(table_of(columns))) == {frozenset(("f48", "f49"))}


def test_counting_gives_pearsons_statistic():
    counts = np.random.default_rng(0).integers(1, 50, (3, 4, 5))
    (statistic, _), _ = chi_squared._squares(counts)
    assert statistic == pytest.approx(sum(chi2_contingency(case).statistic for case in counts))


def test_most_edges_of_a_generated_network_come_out_on_top():
    known = generated(7, nodes=14, rows=4000)
    assert found_in(known) >= 0.8 * len(known.pairs)


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "peer"), [("child", 21), ("alarm", 36)])
def test_more_true_edges_than_a_forest_with_permutation_importance(shared_data, name, peer):
    assert found_in(published(shared_data / "networks", name)) > peer


def test_a_new_field_name_on_every_row_makes_no_nodes():
    reader, sample = Reader(Schema()), Sample(1000)
    records = Ragged.from_bytes([b'{"site":"s%d","f%d":"v"}' % (row % 2, row) for row in range(400)])
    sample.add(reader.events(records)[0].features, (np.arange(400) % 2).astype(np.int16), records)
    network = learn(sample.table(reader.names))
    assert {node.name for node in network.nodes} == {"site", "label"}
    assert network.omitted_fields == 400


def test_advice_on_very_many_fields_names_the_first_and_counts_the_rest():
    (advice,) = learn(table_of({f"f{i}": np.ones(60) for i in range(50)})).advice
    assert len(advice.fields) == 50
    assert "f39 and 10 more," in advice.message
