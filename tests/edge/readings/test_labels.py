"""Which row of a labels file gives a household its label."""

import numpy as np
import pytest

import wattveil
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_protocol.settings.study import Settings


@pytest.fixture
def read(tmp_path):
    """The labels of north's households 1 and 2 under this labels file, and what its log is told."""
    (readings := tmp_path / "readings.csv").write_text("id,2024-01-01,2024-01-02\n1,1,2\n2,3,4\n")

    def labelled(text):
        (labels := tmp_path / "labels.csv").write_text(text)
        source = Source(readings, faults=[], gateway="north")
        examples = THEFT.reader.read(source, Settings(), labels)
        found = [None if np.isnan(each) else each for each in examples.targets]
        return found, " ".join((*source.warnings, *examples.warnings))

    return labelled


@pytest.mark.parametrize("other", ["1,south,1", "1,south,0", "1,south,maybe", "9,south,1", ",south,1"])
@pytest.mark.parametrize("own", ["north", " North", ""])
def test_another_gateways_row_changes_nothing(read, own, other):
    labels, warnings = read(f"id,Device,label\n1,{own},0\n{other}\n2,north,1\n")
    assert labels == [0, 1]
    # The name may be a slip, so a result that would have changed a label is not passed over in silence.
    assert ("'1' to 'south'" in warnings) if other in ("1,south,1", "1,south,maybe") else not warnings


@pytest.mark.parametrize("neighbour", ["", "2,north,\n", "2,south,\n"])
def test_a_label_that_is_given_to_another_name_is_not_used_and_the_log_says_so(read, neighbour):
    labels, warnings = read(f"id,device,label\n1,south,1\n{neighbour}")
    assert labels == [None, None]
    assert "'south'" in warnings and "north" in warnings


def test_a_gateway_knows_its_own_name_in_a_labels_file_from_its_start(trial):
    trial.create(1).data("gw0").write_text("id,2024-01-01,2024-01-02\n1,1,2\n2,3,4\n")
    (labels := trial.folder / "labels.csv").write_text("id,device,label\n1,gw0,1\n2,gw1,1\n")
    lines = []
    wattveil.edge(trial.device("gw0"), trial.data("gw0"), labels=labels, log=lines.append, stop=lambda: True)
    assert ["'2'" in line for line in lines if "'gw1'" in line] == [True]


@pytest.mark.parametrize(
    ("heading", "honest", "thief", "expected"),
    [
        ("note", "dog", "seal cut", 1),
        ("date", "", "", 1),
        ("date", "2026-03-01", "2026-04-01", 1),
        ("date", "2026-04-01", "2026-03-01", 0),
        ("visited on", "2 Apr 2026", "5 Mar 2026", 0),
        ("date", "01/04/2026", "13/03/2026", 0),
        ("date", "05/04/2026", "02/03/2026", 0),
        ("since,date", "2020-01-01,2026-04-01", "2020-01-01,2026-03-01", 0),
        ("date", "2026-03-01", "2026-03-01", None),
        ("date", "2026-03-01", "", None),
        ("date", "01/04/2026", "02/03/2026", None),
        ("date", "46113", "46082", None),
        ("date", "2026-02-30", "2026-03-01", None),
    ],
)
def test_the_latest_inspection_gives_the_label(read, heading, honest, thief, expected):
    # The neighbour's date shows that days come first, but has no say in how another's is read.
    neighbour = ",".join(["31/01/2026"] * len(heading.split(",")))
    labels, warnings = read(f"id,label,{heading}\n1,0,{honest}\n2,0,{neighbour}\n1,1,{thief}\n1,,{honest}\n")
    assert labels == [expected, 0]
    assert ("line 4: '1' has the other label" in warnings) == (expected is None)
