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

BINKOWSKI_2018 = r"""
@inproceedings{binkowski2018demystifying,
  author = {Bi{\'n}kowski, Miko{\l}aj and Sutherland, Danica J. and Arbel, Michael and Gretton, Arthur},
  title = {Demystifying {MMD} {GANs}},
  booktitle = {International Conference on Learning Representations},
  year = {2018},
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

BREUNIG_2000 = r"""
@article{breunig2000lof,
  author = {Breunig, Markus M. and Kriegel, Hans-Peter and Ng, Raymond T. and Sander, J{\"o}rg},
  title = {{LOF}: Identifying Density-Based Local Outliers},
  journal = {ACM SIGMOD Record},
  volume = {29},
  number = {2},
  pages = {93--104},
  year = {2000},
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

KHORRAM_2022 = """
@inproceedings{khorram2022cycle,
  author = {Khorram, Saeed and Fuxin, Li},
  title = {Cycle-Consistent Counterfactuals by Latent Transformations},
  booktitle = {Proceedings of the IEEE/CVF Conference on Computer Vision and Pattern Recognition},
  pages = {10203--10212},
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

VAN_LOOVEREN_2021 = """
@inproceedings{vanlooveren2021interpretable,
  author = {Van Looveren, Arnaud and Klaise, Janis},
  title = {Interpretable Counterfactual Explanations Guided by Prototypes},
  booktitle = {Joint European Conference on Machine Learning and Knowledge Discovery in Databases},
  pages = {650--665},
  year = {2021},
}
"""

WANG_2004 = """
@article{wang2004image,
  author = {Wang, Zhou and Bovik, Alan C. and Sheikh, Hamid R. and Simoncelli, Eero P.},
  title = {Image Quality Assessment: From Error Visibility to Structural Similarity},
  journal = {IEEE Transactions on Image Processing},
  volume = {13},
  number = {4},
  pages = {600--612},
  year = {2004},
}
"""
