"""Frozen benchmarks. A released one never changes: a better protocol gets a new name."""

import cfreg

OWN_METHOD = "pinpoint is cfreg's own method."
EXCEPTIONS = (
    f"{OWN_METHOD} Its lead here rests on the 5% of training images that lack a cue and are "
    "therefore misclassified. A real classifier hardly has such images, and without them its "
    "faithfulness on digits falls from 0.79 to 0.15."
)


@cfreg.hookimpl
def cfreg_suites() -> list[cfreg.SuiteSpec]:
    return [
        cfreg.SuiteSpec(
            "mnist-1",
            "cfreg_suites:mnist-1",
            checksum="7d5d322705771d5d4404642a549f2535583bff1704f004b2e8a63844a589e764",
            summary="The study's two tasks on full MNIST",
            caveat=OWN_METHOD,
        ),
        cfreg.SuiteSpec(
            "digit-cues-1",
            "cfreg_suites:digit-cues-1",
            checksum="4a88c34ed580c90ded88476d7a1912ab30d41fe421b66163d8fbea0639d43ba6",
            summary=(
                "Whether explanations are true, on digits with a tag, dimming and blur; it needs "
                "no download"
            ),
            caveat=EXCEPTIONS,
        ),
        cfreg.SuiteSpec(
            "hand-cues-1",
            "cfreg_suites:hand-cues-1",
            checksum="d3132e9c15c3f9e28a169a953beb65c0bf614828ba9fc689ee7e600b0e5e62b3",
            summary=(
                "Whether explanations are true, on photographs of hands with a tint, a tag and blur"
            ),
            caveat=EXCEPTIONS,
        ),
    ]
