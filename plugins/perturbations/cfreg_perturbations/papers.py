"""BibTeX entries of the papers that these plugins follow."""

ALVAREZ_MELIS_2018 = """
@article{alvarezmelis2018robustness,
  author = {Alvarez-Melis, David and Jaakkola, Tommi S.},
  title = {On the Robustness of Interpretability Methods},
  journal = {arXiv preprint arXiv:1806.08049},
  year = {2018},
}
"""

ARTELT_2021 = r"""
@article{artelt2021evaluating,
  author = {Artelt, Andr{\'e} and Vaquet, Valerie and Velioglu, Riza and Hinder, Fabian and Brinkrolf,
    Johannes and Schilling, Malte and Hammer, Barbara},
  title = {Evaluating Robustness of Counterfactual Explanations},
  journal = {arXiv preprint arXiv:2103.02354},
  year = {2021},
}
"""  # noqa: E501

BLACK_2022 = """
@inproceedings{black2022consistent,
  author = {Black, Emily and Wang, Zifan and Fredrikson, Matt},
  title = {Consistent Counterfactuals for Deep Models},
  booktitle = {International Conference on Learning Representations},
  year = {2022},
}
"""

PAWELCZYK_2023 = """
@inproceedings{pawelczyk2023probabilistically,
  author = {Pawelczyk, Martin and Datta, Teresa and van den Heuvel, Johannes and Kasneci, Gjergji and
    Lakkaraju, Himabindu},
  title = {Probabilistically Robust Recourse: Navigating the Trade-offs between Costs and Robustness in
    Algorithmic Recourse},
  booktitle = {International Conference on Learning Representations},
  year = {2023},
}
"""  # noqa: E501
