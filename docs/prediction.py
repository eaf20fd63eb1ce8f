"""The tables on runs with cues: their boards, and whether other figures predict `faithful`."""

import numpy as np
from scipy.stats import spearmanr

from cfreg.report.headline import headline
from cfreg.report.tables import escape_markdown, markdown_table
from cfreg.results.cells import main_column
from cfreg.results.statistics import REPLICATES, central_95

JUNK = ("deaf", "timid", "rote")
TUNED_FOR_CUES = "pinpoint"
STUDY_METRICS = (
    "instability-l1",
    "instability-ssim",
    "lipschitz",
    "invalidation-rate",
    "relaxed-stability",
)


def _table(header, rows):
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)
    )


def _with_interval(estimate):
    low, high = estimate.interval
    return f"{estimate.mean:.1f}&nbsp;<sub>[{low:.1f},&nbsp;{high:.1f}]</sub>"


def board(run, rows=None):
    """The pooled cue score of some rows, best first, with `faithful` for each cue."""
    (pool,) = run.pools
    cards, others = pool.cards, pool.other_cards
    names = sorted(
        rows or cards.keys() - set(JUNK), key=lambda name: (-cards[name].score.mean, name)
    )
    lines = []
    for name in names:
        shares = [one.mean_of_role(name, "faithful") for one in (pool, *pool.tasks)]
        shares += [pool.mean_of_role(name, role) for role in ("false-alarm", "validity")]
        figures = ["–" if share is None else f"{share:.2f}" for share in shares]
        standard = [f"{others[name].score.mean:.1f}"] if others else []
        lines.append([f"`{name}`", _with_interval(cards[name].score), *figures, *standard])
    cues = [escape_markdown(one.task.name) for one in pool.tasks]
    header = ["Explainer", "Cue score", "Faithful", *cues, "False alarm", "Validity"]
    return _table(header + ["Standard score"] * bool(others), lines)


def ranks(run):
    """The board that counts on a suite with cues."""
    (pool,) = run.pools
    return markdown_table(headline(pool))


def beside(cued, suite):
    """The README's table: the top of a cue suite's board, beside a suite without cues."""
    (pool,) = cued.pools
    lines = []
    for rank, label, *_ in headline(pool).rows[:5]:
        name = label.main
        standard = [f"{board.cards[name].score.mean:.1f}" for board in suite.boards]
        score = _with_interval(pool.cards[name].score)
        lines.append([rank.main, f"`{name}` {label.tag}".strip(), score, *standard])
    tasks = [f"`mnist-1`, {board.task.name}" for board in suite.boards]
    return _table(["Rank", "Method", "Cue score", *tasks], lines)


def _correlation(first, second):
    """Spearman's, with the methods resampled."""
    draws = np.random.RandomState(0).randint(len(first), size=(REPLICATES, len(first)))
    low, high = central_95(
        np.nan_to_num([spearmanr(first[draw], second[draw]).statistic for draw in draws])
    )
    return f"{spearmanr(first, second).statistic:.2f}&nbsp;<sub>[{low:.2f},&nbsp;{high:.2f}]</sub>"


def prediction(cued, suite):
    """Each figure has the sign by which higher is better, so a good predictor has a correlation
    near 1.
    """
    (pool,) = cued.pools
    shared = sorted(pool.cards.keys() & suite.boards[0].cards.keys())
    names = [
        name
        for name in shared
        if suite.log.plugins[name].family != "control" and name != TUNED_FOR_CUES
    ]

    def over_cues(metric):
        sign = 1 if cued.log.plugins[metric].better == "higher" else -1
        columns = [board.cells[main_column(board.log, board.cells, metric)] for board in pool.tasks]
        return [
            sign * np.mean([one[name].estimate.mean for one in columns if one[name].estimate])
            for name in names
        ]

    figures = {
        f"the score on `mnist-1`, {board.task.name}": [
            board.cards[name].score.mean for name in names
        ]
        for board in suite.boards
    }
    figures["the standard score of the same run"] = [
        pool.other_cards[name].score.mean for name in names
    ]
    figures |= {f"`{metric}`": over_cues(metric) for metric in STUDY_METRICS}
    faithful = np.array([pool.mean_of_role(name, "faithful") for name in names])
    lines = [[label, _correlation(np.array(values), faithful)] for label, values in figures.items()]
    return _table(["Figure", f"Rank correlation with `faithful`, over {len(names)} methods"], lines)
