"""Episodes follow the device's messages, in any arrival order. A `journal` of None marks a message from 0.1.0."""

import json
from contextlib import closing
from itertools import permutations

import pytest

from edge.farm.history.database import History
from tests.support.farm import build_alert, count_cards, get_home_page, get_page, receive_message

TRACK = {"disease": "leaf_rust", "box": [0.1, 0.1, 0.2, 0.2]}
PENDING_VERDICT_TEXT = "Not yet on the device"


def receive_messages(history, *messages, retained=False):
    for subtopic, payload in messages:
        receive_message(history, subtopic, payload, retained)


def make_alert(sequence, stage="opened", journal="a", episode="e", **fields):
    fields |= {"journal": journal, "sequence": sequence if journal else None}
    return "alert", build_alert(f"{journal}{sequence}", event=stage, episode=episode, spots=[TRACK], **fields)


def make_state(sequence, *episode_ids, journal="a"):
    state = {
        "time": "2020-01-01T00:00:00Z",
        "time_trusted": False,
        "usable": True,
        "journal": journal,
        "sequence": sequence,
        "episodes": [{"episode": episode_id, "disease": "leaf_rust"} for episode_id in episode_ids],
    }
    return "cameras/north/state", json.dumps(state).encode()


def make_head(sequence, journal="a", cameras=("north",), **fields):
    return "journal", json.dumps({"journal": journal, "sequence": sequence, "cameras": cameras, **fields}).encode()


def make_acknowledgement(history, sequence):
    with history.open_reader() as db:
        ((subtopic, revision),) = db.execute("SELECT topic, revision FROM orders")
    return make_head(sequence, applied={subtopic: revision})


@pytest.mark.parametrize(
    ("messages", "expected_open_episodes"),
    [
        pytest.param(
            [make_alert(1), make_alert(2, "worsened"), make_alert(3, "worsened"), make_state(0)],
            [("e", "id-a3")],
            id="worsened",
        ),
        pytest.param(
            [make_alert(1, journal=None), make_alert(2, "worsened", journal=None)],
            [("e", "id-None2")],
            id="worsened without journal",
        ),
        pytest.param([make_alert(1), make_alert(2, "resolved"), make_state(1, "e"), make_head(2)], [], id="resolved"),
        pytest.param([make_alert(1), make_state(2), make_head(2)], [], id="resolved alert lost"),
        pytest.param(
            [make_alert(9), make_state(9, "e"), make_head(1, "b"), make_alert(1, journal="b", episode="new")],
            [("new", "id-b1")],
            id="reflashed",
        ),
        pytest.param(
            [make_alert(9, journal=None), make_state(0, journal="b"), make_head(0, "b")], [], id="upgraded from 0.1.0"
        ),
        pytest.param([make_alert(1), make_state(1, "e"), make_head(2, cameras=["south"])], [], id="camera removed"),
    ],
)
def test_open_episodes_are_independent_of_arrival_order(tmp_path, messages, expected_open_episodes):
    for index, permutation in enumerate(permutations(messages)):
        directory = tmp_path / str(index)
        directory.mkdir()
        with closing(History(directory)) as history:
            receive_messages(history, *permutation)
            with history.open_reader() as db:
                rows = db.execute("SELECT s.episode, id FROM episodes s LEFT JOIN events ON number = alert WHERE open")
                assert list(map(tuple, rows)) == expected_open_episodes, permutation


def test_live_state_closes_episode_when_sequence_and_clock_are_not_comparable(history):
    receive_messages(history, make_alert(1, journal=None))
    receive_messages(history, make_state(None, journal=None), retained=True)
    assert count_cards(history) == 1
    receive_messages(history, make_state(None, journal=None))
    assert count_cards(history) == 0
    assert "Episodes that the device no longer has" in get_page(history, "/device?device=block-7")


def test_reregistered_device_reopens_only_listed_episodes(history):
    receive_messages(history, make_head(2), make_alert(1), make_alert(2, episode="ended"), ("status", b""))
    assert count_cards(history) == 0
    receive_messages(history, ("status", b"online"), make_head(2), make_state(2, "e"))
    assert count_cards(history) == 1


def test_dismissed_episode_returns_with_new_track(history):
    receive_messages(history, make_head(1), make_alert(1), make_state(1, "e"))
    history.set_verdict(1, "wrong")
    assert "Nothing needs attention" in get_home_page(history)
    assert PENDING_VERDICT_TEXT in get_page(history, "/history")
    receive_messages(history, make_alert(2, "worsened"))
    assert count_cards(history) == 1


def test_episode_shows_earlier_alert_when_latest_is_marked_wrong(history):
    receive_messages(history, make_head(2), make_alert(1), make_alert(2, "worsened"))
    history.set_verdict(2, "wrong")
    assert 'action="/verdicts/1"' in get_home_page(history)


@pytest.mark.parametrize(
    ("response", "expected_card_count"),
    [(make_alert(2, "resolved", reason="marked_wrong"), 0), (make_state(1, "e"), 1)],
    ids=["resolved", "still listed"],
)
def test_episode_follows_device_after_verdict_is_acknowledged(history, response, expected_card_count):
    receive_messages(history, make_head(1), make_alert(1))
    history.set_verdict(1, "wrong")
    receive_messages(history, response, make_acknowledgement(history, 1))
    assert count_cards(history) == expected_card_count
    assert PENDING_VERDICT_TEXT not in get_page(history, "/history")


def test_verdict_stays_pending_after_outdated_acknowledgement(history):
    receive_messages(history, make_head(1), make_alert(1))
    history.set_verdict(1, "wrong")
    outdated_acknowledgement = make_acknowledgement(history, 1)
    history.set_verdict(1, None)
    receive_messages(history, outdated_acknowledgement)
    assert PENDING_VERDICT_TEXT in get_page(history, "/history")
