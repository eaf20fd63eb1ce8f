"""Writes the notes under a leaderboard, which say what a reader must know to judge its values."""

from collections.abc import Iterator, Mapping, Sequence

from cfreg.log import MOST_ACCURACY_LOST, still_works
from cfreg.results.leaderboard import Leaderboard, joined
from cfreg.results.score import SITE_NAMES
from cfreg.results.task import TaskResults


def _on_scored_perturbations(results: TaskResults) -> str:
    assert results.score is not None
    sites = [
        f"{SITE_NAMES[site]}: {joined(list(names))}" for site, names in results.score.sites.items()
    ]
    return f"the score uses these perturbations, for {'; '.join(sites)}"


def _on_thin_levels(results: TaskResults) -> list[str]:
    """Name the levels at which most perturbed inputs left their class, which decide no rank."""
    return [f"{thin}, so its figures decide no rank" for thin in results.thin.values()]


def _on_the_score(results: TaskResults) -> Iterator[str]:
    if results.score:
        yield _on_scored_perturbations(results)
    elif results.wants_score and not results.doubt:
        yield (
            f"there is no score, because {results.why_no_score}; ranks follow the mean rank, "
            "which junk can win"
        )
    yield from _on_thin_levels(results)
    if results.real_share is not None:
        yield f"the judges confirm {results.real_share:.2f} of real test images of the target"


def _on_unranked(board: Leaderboard) -> Iterator[str]:
    """Say why each unranked row has no rank, unless the verdict has said so for all rows."""
    for standing in board.shown:
        if standing.rank is None and standing.reason != board.doubt:
            yield f"{standing.explainer} is unranked: {standing.reason}"


def _on_changed_models(board: Leaderboard) -> Iterator[str]:
    repeats = board.task.repeats
    spans = []
    for name in repeats[0].changed:
        models = [
            (repeat, accuracy)
            for repeat in repeats
            for level in repeat.changed.get(name, [])
            for accuracy in level
        ]
        accuracies = [accuracy for _, accuracy in models]
        spans.append(f"{name} {min(accuracies):.1%} to {max(accuracies):.1%}")
        if broken := sum(not still_works(repeat.accuracy, accuracy) for repeat, accuracy in models):
            yield (
                f"{broken} of the {len(models)} models of {name} lost more than "
                f"{100 * MOST_ACCURACY_LOST:g} points of accuracy, and count in no figure"
            )
    if spans:
        yield f"accuracy of the changed models: {'; '.join(spans)}"


def not_run(board: Leaderboard) -> dict[str, str]:
    """Return the reason for each perturbation that was not set up or does not apply.

    Nothing went wrong in these.
    """
    skipped = [series for series in board.task.series if series.status == "skipped"]
    return {
        series.culprit: series.reason for series in skipped if series.culprit == series.perturbation
    }


def hints(board: Leaderboard) -> list[str]:
    """Tell the user how to get the perturbations that the score would have chosen first."""
    return [
        f"not run: {name}: {why}"
        for name, why in not_run(board).items()
        if board.log.plugins[name].scored == 1
    ]


def _on_plugins(board: Leaderboard) -> Iterator[str]:
    task = board.task
    log = board.log
    yield from _on_unranked(board)

    # A row whose lack of a rank has just been explained needs no second note.
    explained = {
        one.explainer for one in board.shown if one.rank is None and one.reason != board.doubt
    }
    shown = set(board.rows)
    troubled = [
        series
        for series in task.series
        if series.reason
        and series.explainer in shown
        and series.culprit not in explained
        and (series.status, series.culprit) != ("skipped", series.perturbation)
    ]
    yield from sorted({f"{series.status}: {series.message}" for series in troubled})

    clipped = "were clipped" if log.settings["clip"] else "lie outside it"
    for name, explainer in task.explainers.items():
        if explainer.outside_share and name in shown:
            yield (
                f"{name} leaves [0, 1]: {100 * explainer.outside_share:.2g}% of its pixel values "
                f"{clipped}"
            )
        if explainer.is_sealed and name in shown:
            yield (
                f"{name} answers with private training images, so it has no pictures; "
                "--include-private shows them"
            )
    yield from log.broken


def _of_task(board: Leaderboard) -> list[str]:
    found = [*_on_the_score(board.results), *_on_changed_models(board), *_on_plugins(board)]
    if board.log.format == 1:
        found.append(
            "this run is of format 1: its files have the same means, but intervals and ranks by "
            "older rules"
        )
    if board.doubt and board.ranked:
        found.append("these ranks are those of the release that made the run; do not rely on them")
    return found + board.log.notes


def _of_pool(pool: Leaderboard) -> list[str]:
    by_task = {
        one.task.name: [_on_scored_perturbations(one), *_on_thin_levels(one)] for one in pool.tasks
    }
    found = [*by_label(by_task), *_on_unranked(pool)]
    if pool.left_out:
        found.append(
            "left out for lack of a sound score from the same perturbations: "
            f"{joined(pool.left_out)}"
        )
    return found


def by_label(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Merge the notes of several tasks or data sets, given by label, so that each stands once.

    A note that does not hold for all labels says where it does.
    """
    places: dict[str, list[str]] = {}
    for label, own in notes.items():
        for note in dict.fromkeys(own):
            places.setdefault(note, []).append(label)
    return [
        note if len(labels) == len(notes) else f"in {joined(labels)}, {note}"
        for note, labels in places.items()
    ]


def notes_of(board: Leaderboard) -> list[str]:
    """Return the notes under the leaderboard of a task, or of a mean over several tasks."""
    return _of_pool(board) if board.is_pool else _of_task(board)
