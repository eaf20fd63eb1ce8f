"""Frozen benchmarks. A released one never changes: a better protocol gets a new name."""

import cfreg


@cfreg.hookimpl
def cfreg_suites() -> list[cfreg.SuiteSpec]:
    return [
        cfreg.SuiteSpec(
            "mnist-1",
            "cfreg_suites:mnist-1",
            checksum="7d5d322705771d5d4404642a549f2535583bff1704f004b2e8a63844a589e764",
            summary="The study's two tasks on full MNIST",
        )
    ]
