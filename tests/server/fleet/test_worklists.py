"""Worklists from real gateways: what they list, and what each side is sent."""

from dataclasses import replace

import pytest

import wattveil
from tests.rigs.tables import wide, write
from tests.rigs.trials import replace_in
from wattveil_edge.gateway.scoring import Scorer
from wattveil_edge.tasks.theft.ranking import RANKING
from wattveil_protocol import codec


@pytest.fixture
def exchanges(monkeypatch):
    """Each gateway's requests, with the ids that it answered."""
    found, shortlist = {}, RANKING.shortlist

    def recorded(model, query, request):
        candidates = shortlist(model, query, request)
        found.setdefault(query.source.path.stem, []).append((request, [each.id for each in candidates]))
        return candidates

    monkeypatch.setattr(RANKING, "shortlist", recorded)
    return found


def start(trial, *drops_kwh):
    """A fleet whose households have these drops in use. The starter ranks them by that."""
    trial.create(len(drops_kwh))
    for name, drops in zip(trial.names, drops_kwh, strict=True):
        homes = {household: [1 + drop] * 14 + [1] * 14 for household, drop in drops.items()}
        wide(trial.data(name), homes | {"steady": [1] * 28})
        replace_in(trial.device(name) / "policy.toml", "# send_worklist = false", "send_worklist = true")
    trial.edges()


def test_a_gateway_is_sent_the_same_whoever_was_inspected_elsewhere(trial, exchanges):
    # The first gateway's best 1,100 have been inspected, and the next three have the same score.
    north = {f"{at:04}": 20 - at / 100 if at < 1100 else 8 if at < 1103 else 2 for at in range(1500)}
    start(trial, north, {"s1": 8.5, "s2": 4, "s3": 3, "s4": 3, "s5": 3, "s6": 3})
    inspected = write(trial.folder / "inspected.csv", [("id",), *((f"{at:04}",) for at in range(1100))])
    wattveil.worklist(trial.study, top=5)
    made = wattveil.worklist(trial.study, top=5, inspected=inspected)
    assert [row["id"] for row in made.rows] == ["s1", "1100", "1101", "1102", "s2"]
    assert (made.missing, made.warnings) == ({}, ())
    before, after = (codec.encode(request).replace(request.salt, b"") for request, _ in exchanges["gw1"])
    assert before == after
    sent = [household for _, ids in exchanges["gw0"][1:] for household in ids]
    assert len(sent) == len(set(sent)) < 1100 * 1.25


def test_a_list_is_full_though_the_random_picks_fall_among_the_best_and_the_inspected(trial):
    start(trial, {f"{at:04}": 60 - at for at in range(59)})
    inspected = write(trial.folder / "inspected.csv", [("id",), *((at,) for at in range(20))])
    made = wattveil.worklist(trial.study, top=40, random=2, inspected=inspected)
    assert [row["id"] for row in made.rows[:38]] == [f"{at:04}" for at in range(20, 58)]
    assert {row["id"] for row in made.rows[38:]} == {"0058", "steady"}


def test_a_gateway_that_offers_anothers_household_cannot_tell_that_it_was_inspected(trial, exchanges):
    start(trial, {"n1": 9, "n2": 8, "n3": 7}, {"n1": 9, "s1": 1, "s2": 1})
    labels = write(trial.folder / "labels.csv", [("id", "device", "label"), ("n1", "gw0", 1)])
    made = wattveil.worklist(trial.study, top=2, inspected=labels)
    assert [(row["device"], row["id"]) for row in made.rows] == [("gw1", "n1"), ("gw0", "n2")]
    assert [ids for _, ids in exchanges["gw0"]] == [["n1", "n2"], ["n3"]]
    assert len(exchanges["gw1"]) == 1
    assert "'n1' of gw1" in made.warnings[0]
    # With one salt, households that share an id would be picked at random together.
    assert exchanges["gw0"][0][0].salt != exchanges["gw1"][0][0].salt


def test_scores_of_different_models_are_not_compared(trial, monkeypatch):
    shortlist = Scorer.shortlist

    def with_a_model_on_the_first(models, request):
        answer = shortlist(models, request)
        return replace(answer, serial=7) if answer.candidates[0].id == "n1" else answer

    monkeypatch.setattr(Scorer, "shortlist", with_a_model_on_the_first)
    start(trial, {"n1": 9, "n2": 8, "n3": 7, "n4": 6}, {"s1": 3, "s2": 2, "s3": 1})
    assert [row["id"] for row in wattveil.worklist(trial.study, top=4).rows] == ["n1", "s1", "n2", "s2"]
