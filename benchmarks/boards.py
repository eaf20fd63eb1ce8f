"""Makes our rows of the suites again.

Name some suites to run only those, as in `boards.py digit-cues-1`.
"""

from cfreg.plugin.registry import Registry
from cfreg.suites.suite import open_suite
from publishing import DOCS, ROOT, RUNS, bench, chosen, publish_file

PICTURES = {
    "digit-cues-2": {},
    "hand-cues-2": {},
    "digit-cues-1": {},
    "hand-cues-1": {},
    "mnist-1": {
        f"{task}-counterfactuals.png": f"mnist-1-{task}-counterfactuals.png"
        for task in ("binary", "multiclass")
    },
}
"""For each suite, the figures of its run that the manual shows, and their names there."""


def our_rows(suite):
    """The published rows that this repository's plugins made.

    Those that others submitted stay as they are.
    """
    registry = Registry()
    ours = {offer.spec.name for offer in registry.of_kind("explainer") if offer.built_in}
    return sorted(ours & {file.stem for file in open_suite(suite, registry).published})


def publish(suite):
    bench(suite, f"--suite {suite} --explainers {','.join(our_rows(suite))}")
    for file in (RUNS / suite / "submissions").iterdir():
        publish_file(file, ROOT / f"plugins/suites/cfreg_suites/{suite}-submissions" / file.name)
    for figure, name in PICTURES[suite].items():
        publish_file(RUNS / suite / "figures" / figure, DOCS / "figures" / name)


if __name__ == "__main__":
    for suite in chosen(PICTURES):
        publish(suite)
