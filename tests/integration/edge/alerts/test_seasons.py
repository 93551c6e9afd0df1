import pytest

from tests.support.season_evaluation import evaluate_season


@pytest.mark.parametrize("seed", [63, 130, 134])
def test_engine_reports_and_resolves_outbreaks_of_full_season(seed):
    result = evaluate_season(seed)
    assert result.false_episodes == []
    assert result.missed_outbreaks == []
    assert result.premature_clears == []
    assert result.unresolved_count == 0
    assert result.delays_h
