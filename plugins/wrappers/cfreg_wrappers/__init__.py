"""Explainers that refine another's results.

Each has its own entry point, so that one can break without the other.
"""

import cfreg

BLACK_2022 = """
@inproceedings{black2022consistent,
  author = {Black, Emily and Wang, Zifan and Fredrikson, Matt},
  title = {Consistent Counterfactuals for Deep Models},
  booktitle = {International Conference on Learning Representations},
  year = {2022},
}
"""

HAMMAN_2023 = """
@inproceedings{hamman2023robust,
  author = {Hamman, Faisal and Noorani, Erfaun and Mishra, Saumitra and Magazzeni, Daniele and Dutta,
    Sanghamitra},
  title = {Robust Counterfactual Explanations for Neural Networks with Probabilistic Guarantees},
  booktitle = {Proceedings of the 40th International Conference on Machine Learning},
  pages = {12351--12367},
  year = {2023},
}
"""  # noqa: E501


class _Offer:
    def __init__(self, spec: cfreg.ExplainerSpec) -> None:
        self.spec = spec

    @cfreg.hookimpl
    def cfreg_explainers(self) -> list[cfreg.ExplainerSpec]:
        return [self.spec]


SNS = _Offer(
    cfreg.ExplainerSpec(
        "sns",
        "cfreg_wrappers.sns:StableNeighbor",
        family="wrapper",
        summary="Moves another's results to where the class is stable",
        citation="Black et al. 2022",
        bibtex=BLACK_2022,
        origin="follows",
        paper_url="https://arxiv.org/abs/2110.03109",
    )
)
TREX = _Offer(
    cfreg.ExplainerSpec(
        "trex",
        "cfreg_wrappers.trex:TRex",
        family="wrapper",
        summary="Raises the stability of another's results under noise",
        citation="Hamman et al. 2023",
        bibtex=HAMMAN_2023,
        origin="follows",
        paper_url="https://arxiv.org/abs/2305.11997",
    )
)
