"""Frozen benchmarks. A released one never changes: a better protocol gets a new name."""

import cfreg

OWN_METHOD = "pinpoint is cfreg's own method."
EXCEPTIONS = (
    f"{OWN_METHOD} This suite has what real models lack: 5% of its training images lack a cue, and "
    "are therefore misclassified samples of the true answer, from which a method can learn."
)


@cfreg.hookimpl
def cfreg_suites() -> list[cfreg.SuiteSpec]:
    return [
        cfreg.SuiteSpec(
            "digit-cues-2",
            "cfreg_suites:digit-cues-2",
            checksum="19c858cd03e23204ce6b933ca4989acce84beb18aab21ec92017fdbf912139c9",
            summary="Whether explanations are true, on digits with six cues; it needs no download",
            caveat=OWN_METHOD,
        ),
        cfreg.SuiteSpec(
            "hand-cues-2",
            "cfreg_suites:hand-cues-2",
            checksum="a8b6970d3aa3877d7f2633b91a986a80d218cd14a555aa67e888c7592b7d1938",
            summary="Whether explanations are true, on photographs of hands with six cues",
            caveat=OWN_METHOD,
        ),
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
            summary="An easier digit-cues-2, with misclassified training images to learn from",
            caveat=EXCEPTIONS,
        ),
        cfreg.SuiteSpec(
            "hand-cues-1",
            "cfreg_suites:hand-cues-1",
            checksum="d3132e9c15c3f9e28a169a953beb65c0bf614828ba9fc689ee7e600b0e5e62b3",
            summary="An easier hand-cues-2, with misclassified training images to learn from",
            caveat=EXCEPTIONS,
        ),
    ]
