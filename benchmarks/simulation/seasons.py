"""Runs seeded seasons through the alert rules, a frame a minute, and scores the alerts against the ground truth.

python -m benchmarks.simulation.seasons [--seeds 200] [--days 90]

The detections and scene comparisons are synthetic; `benchmarks.simulation.real_seasons` has real ones.
"""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.season_evaluation import SeasonResult, evaluate_season

app = create_cli_app()


def print_results(results: Sequence[SeasonResult]) -> None:
    """Print the totals over all seasons."""
    delays_h = [delay_h for result in results for delay_h in result.delays_h]
    rows = {
        "Seasons": len(results),
        "Seasons with a false episode": sum(1 for result in results if result.false_episodes),
        "Outbreaks reported": len(delays_h),
        "Outbreaks in view for a day and not reported": sum(len(result.missed_outbreaks) for result in results),
        "Usable hours until the alert: median, maximum": f"{median(delays_h):.1f}, {max(delays_h):.1f}",
        "Resolved as clear without a day of evidence": sum(len(result.premature_clears) for result in results),
        "Episodes open at the end": sum(result.unresolved_count for result in results),
        "Most alerts in a day": max(result.max_daily_alert_count for result in results),
    }
    print_table(["Metric", "Result"], ([name, str(value)] for name, value in rows.items()))


@app.command()
def run_benchmark(seeds: int = 200, days: int = 90, processes: int = 2) -> None:
    """Score the alert rules on simulated seasons, and print each season that has an error."""
    results = []
    with ProcessPoolExecutor(processes) as pool:
        for seed, result in enumerate(pool.map(partial(evaluate_season, day_count=days), range(seeds))):
            results.append(result)
            if result.false_episodes or result.missed_outbreaks or result.premature_clears or result.unresolved_count:
                print(f"Seed {seed}: {result}", flush=True)
    print_results(results)


if __name__ == "__main__":
    run_command(app)
