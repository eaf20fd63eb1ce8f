"""Reference rows. Each has its own entry point, so that one can break without the others."""

import cfreg

WACHTER_2017 = r"""
@article{wachter2017counterfactual,
  author = {Wachter, Sandra and Mittelstadt, Brent and Russell, Chris},
  title = {Counterfactual Explanations without Opening the Black Box: Automated Decisions and the {GDPR}},
  journal = {Harvard Journal of Law \& Technology},
  volume = {31},
  pages = {841--887},
  year = {2017},
}
"""  # noqa: E501
VERMEIRE_2022 = r"""
@article{vermeire2022explainable,
  author = {Vermeire, Tom and Brughmans, Dieter and Goethals, Sofie and de Oliveira, Raphael Mazzine Barbossa and Martens, David},
  title = {Explainable Image Classification with Evidence Counterfactual},
  journal = {Pattern Analysis and Applications},
  volume = {25},
  pages = {315--335},
  year = {2022},
}
"""  # noqa: E501


class _Offer:
    def __init__(self, spec: cfreg.ExplainerSpec) -> None:
        self.spec = spec

    @cfreg.hookimpl
    def cfreg_explainers(self) -> list[cfreg.ExplainerSpec]:
        return [self.spec]


def _own(name: str, implementation: str, family: str, summary: str) -> _Offer:
    return _Offer(
        cfreg.ExplainerSpec(
            name, f"cfreg_baselines.{implementation}", family=family, summary=summary, origin="own"
        )
    )


WACHTER = _Offer(
    cfreg.ExplainerSpec(
        "wachter",
        "cfreg_baselines.wachter:Wachter",
        family="baseline",
        summary="Gradient search over pixels",
        citation="Wachter et al. 2017",
        bibtex=WACHTER_2017,
        origin="adapted",
        departure=(
            "It searches once, with a cross-entropy and a fixed λ, where the paper changes λ "
            "until a squared error is small enough."
        ),
        paper_url="https://arxiv.org/abs/1711.00399",
    )
)
SEDC = _Offer(
    cfreg.ExplainerSpec(
        "sedc",
        "cfreg_baselines.sedc:Sedc",
        family="baseline",
        summary="Removes the fewest segments that change the class",
        citation="Vermeire et al. 2022",
        bibtex=VERMEIRE_2022,
        origin="adapted",
        departure=(
            "After the first round it tries only the four most promising segments for each "
            "removal, where the paper tries all."
        ),
        paper_url="https://arxiv.org/abs/2004.07511",
    )
)
NEAREST = _own(
    "nearest", "nearest:Nearest", "baseline", "The nearest training image assigned to the target"
)
IDENTITY = _own("identity", "controls:Identity", "control", "The input, unchanged")
CONSTANT = _own("constant", "controls:Constant", "control", "One real target image for every input")
RANDOM = _own(
    "random", "controls:Random", "control", "A real target image chosen by the row's seed"
)
