"""Saved networks, and invalid input."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from intentgym.estimators import DBN, Live, Motion, MotionSamples, Network, Node, PerObject
from tests.estimators.holonomic import reference as holonomic_reference

PAPERS = DBN()
NODES = list(PAPERS.network)
STILL = Motion(3.0, 0.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0)
THREE = STILL._replace(vx=np.zeros(3))
EPISODE = {name: np.zeros((6, 2)) for name in ("velocity", "machine_stick")}
EPISODE |= {"distance": np.ones((6, 3)), "direction": np.ones((6, 3, 2)), "sensed": np.ones((6, 3))}


@pytest.fixture
def saved(tmp_path):
    PAPERS.save(tmp_path / "dbn.json")
    return tmp_path / "dbn.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dbn_round_trip_is_exact(tmp_path, encoding):
    table, path = holonomic_reference.sample_table(np.random.default_rng(0), 3, 4, 4), tmp_path / "new" / "dbn.json"
    dbn = DBN(0.3, None, np.int64(3), "subsumption").with_table("I", table, ["D'", "I'"])
    dbn.save(str(path))
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding)
    loaded = DBN.load(path)
    assert (loaded.interval_s, loaded.window, loaded.levels, loaded.arbitration) == (0.3, None, 3, "subsumption")
    for old, new in zip(dbn.network, loaded.network, strict=True):
        assert old._replace(table=None) == new._replace(table=None)
        assert_array_equal(old.table, new.table)


def test_saving_overwrites_only_when_asked(saved):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        DBN(window=2).save(saved)
    assert DBN.load(saved).window == 5
    DBN(window=2).save(saved, overwrite=True)
    assert DBN.load(saved).window == 2


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: b"", "truncated"),
        (lambda text: b"\x93NUMPY\x01\x00", "is not JSON"),
        (lambda text: b"[1, 2]", "no header of a format_version"),
        (lambda text: b'{"name": "other"}', "has format version None"),
        (lambda text: text.replace(b'"format_version": 2', b'"format_version": 3'), "version 3, .* Upgrade intentgym"),
        (lambda text: text.replace(b'"floor": null, ', b""), "has no 'floor'"),
        (
            lambda text: text.replace(b'"floor": null', b'"floor": 0.01'),
            "floor must be null or a JSON object, got 0.01",
        ),
        (lambda text: text.replace(b'"NewFavourite"', b'"Floor"'), "Unknown detector type 'Floor'"),
        (lambda text: text.replace(b', "threshold": 0.6', b""), r"detector must have the keys .*got \['type'\]"),
        (lambda text: text.replace(b'"threshold": 0.6', b'"threshold": 6'), "threshold must be between"),
        (lambda text: text.replace(b'"interval_s": 0.5, ', b""), "has no 'interval_s'"),
        (lambda text: text.replace(b'"parents"', b'"Parents"'), "has no 'parents'"),
        (lambda text: text.replace(b'"levels": 5', b'"levels": 7'), "has 5 levels, but the DBN has levels=7"),
        (lambda text: text.replace(b"[0.2, ", b"[0.3, ", 1), "table of MFx, the row sums to 1.1"),
        (lambda text: json.dumps(json.loads(text) | {"nodes": []}).encode(), "Found: none"),
    ],
)
def test_load_reports_cause_of_corruption(saved, corrupt, cause):
    saved.write_bytes(corrupt(saved.read_bytes()))
    with pytest.raises(ValueError, match=f"dbn.json is not a DBN.*{cause}"):
        DBN.load(saved)


def with_row(row):
    table = PAPERS.network["HFx"].table.copy()
    table[1, 3] = row
    return PAPERS.with_table("HFx", table)


def make_uniform_table(*shape):
    return np.full(shape, 1 / shape[-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: with_row([70, 30, 0, 0, 0]), "table of HFx, the row for DVx=1, Vx'=3 sums to 100, not 1"),
        (lambda: with_row([np.inf, 0, 0, 0, 0]), "sums to inf"),
        (lambda: with_row([np.nan, 1, 0, 0, 0]), "DVx=1, Vx'=3 holds NaN"),
        (lambda: with_row([-1, 2, 0, 0, 0]), "negative number"),
        (lambda: PAPERS.with_table("I", [[1, 0, 0, 0], [1]]), "table of I has rows of different lengths"),
        (lambda: PAPERS.with_table("I", np.eye(4).astype(str)), "table of I must be numbers"),
        (lambda: PAPERS.with_table("DD", make_uniform_table(4, 5)), r"axes \[I, D', DD\]"),
        (lambda: PAPERS.with_table("DD", make_uniform_table(5, 4, 5)), r"must have shape \(4, 5, 5\)"),
        (lambda: PAPERS.with_table("DVy", make_uniform_table(4, 3)), "axis of 5 levels, got 3"),
        (lambda: PAPERS.with_table("HF", make_uniform_table(5)), "Unknown node 'HF'.*HFx"),
        (lambda: PAPERS.with_table("DVy", make_uniform_table(5, 5), "Vy"), "DVy cannot have the parent 'Vy'"),
        (lambda: PAPERS.with_table("DVy", make_uniform_table(4, 4, 5), ["I", "I"]), "Choose once"),
        (lambda: PAPERS.with_table("DVy", make_uniform_table(5, 5), ["DVy'"]), "Found: I' to I, DVy' to DVy"),
        (lambda: PAPERS.with_table("DVy", make_uniform_table(5, 5), ["MFy'"]), "doesn't observe MFy'"),
        (
            lambda: DBN(levels=15).with_table("DVy", make_uniform_table(15, 15), ["DD"]),
            "683,437,500 entries.*fewer levels",
        ),
        (lambda: PAPERS.network["I"].table.fill(0), "read-only"),
        (lambda: Network([*NODES, NODES[0]]), "its own name"),
        (lambda: Network(PAPERS.network.tables), "list of Node"),
        (lambda: Network([*NODES, Node("D'", (), make_uniform_table(5))]), "only a parent's may end in '"),
        (
            lambda: Network(
                [Node("H", (), make_uniform_table(2)), Node("I", ("I'", "H"), make_uniform_table(4, 2, 4))]
            ),
            "H is hidden",
        ),
        (lambda: DBN(network=Network([Node("I", ("I'",), make_uniform_table(3, 3))])), "four levels"),
        (lambda: DBN(network=NODES), "must be a Network"),
        (lambda: DBN(levels=6), "levels must be odd"),
        (lambda: DBN(levels=101), "levels must be an integer from 3 to 31"),
        (lambda: DBN(window=0), "window must be an integer from 1"),
        (lambda: DBN(window=2.5), "window must be an integer from 1"),
        (lambda: DBN(0.25), "whole number of steps of 0.1 s"),
        (lambda: DBN(0), "interval_s must be between"),
        (lambda: DBN(np.nan), "interval_s must be between"),
        (lambda: DBN(arbitration="mean"), "Unknown arbitration 'mean'.*average"),
        (lambda: PAPERS.update(PAPERS.init(), STILL._replace(vy=np.nan)), "vy holds NaN"),
        (lambda: PAPERS.update(PAPERS.init(), tuple(STILL)), "is a Motion, got a tuple"),
        (lambda: PAPERS.update(PAPERS.init(), THREE), r"shape \(4,\), got \(4, 3\)"),
        (lambda: PAPERS.filter(EPISODE), "got a dict. DBN.sample"),
        (lambda: PAPERS.filter(STILL), r"shape \[..., T\]"),
        (lambda: PAPERS.filter(THREE._replace(vy=[0, 0])), r"one shape.*vx \(3,\), vy \(2,\)"),
        (lambda: PAPERS.filter(STILL._replace(d=[[0], [0, 0]])), "d has rows of different lengths"),
        (lambda: PAPERS.smooth(STILL._replace(mfx=[0, 1e300])), r"mfx holds NaN or inf at index \(1,\)"),
        (lambda: PAPERS.smooth(STILL._replace(d=["1", "2"])), "d must hold real numbers"),
        (lambda: PAPERS.smooth(MotionSamples(THREE, [1, np.nan, 0])), "present must hold only True and False"),
        (lambda: PAPERS.learn(MotionSamples(THREE, intent=[0, 1, 4])), "intent must hold integers from 0 to 3"),
        (lambda: PAPERS.learn(MotionSamples(THREE, present=False)), "nothing to learn from"),
        (lambda: PAPERS.learn(THREE, ["HF"]), "Unknown node 'HF'"),
        (lambda: PAPERS.learn(THREE, rounds=0), "rounds must be an integer"),
        (lambda: PAPERS.learn(THREE, prior_samples=0), "prior_samples must be between"),
        (lambda: PAPERS.sample([]), "no episodes"),
        (lambda: PAPERS.sample(None), "An episode is a dict.*NoneType"),
        (lambda: PAPERS.sample({"velocity": []}), r"An episode is a dict.*got \['velocity'\]"),
        (lambda: PAPERS.sample(EPISODE | {"distance": np.ones(6)}), r"distance must have shape \[steps, objects\]"),
        (lambda: PAPERS.sample(EPISODE | {"direction": np.ones((6, 2, 3))}), r"direction must have shape \(6, 3, 2\)"),
        (lambda: PAPERS.sample(EPISODE | {"intent": np.ones((5, 3), int)}), r"intent must have shape \(6, 3\)"),
        (lambda: PAPERS.sample(EPISODE | {"velocity": [[0, 0], [0]]}), "velocity has rows of different lengths"),
        (lambda: PAPERS.sample(EPISODE | {"sensed": np.full((6, 3), np.nan)}), "sensed holds NaN"),
        (lambda: PerObject(PAPERS, 0), "n_objects must be an integer"),
        (lambda: PerObject("dbn", 2), "'dbn' is no estimator"),
        (lambda: Live(PAPERS, THREE), "example must be a tuple of numbers"),
    ],
)
def test_invalid_input_reports_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
