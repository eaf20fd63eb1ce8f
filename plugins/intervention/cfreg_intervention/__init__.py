import cfreg

GAT_2022 = """
@inproceedings{gat2022latent,
  author = {Gat, Itai and Lorberbom, Guy and Schwartz, Idan and Hazan, Tamir},
  title = {Latent Space Explanation by Intervention},
  booktitle = {Proceedings of the AAAI Conference on Artificial Intelligence},
  volume = {36},
  pages = {679--687},
  year = {2022},
}
"""


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "intervention",
            "cfreg_intervention.explainer:Intervention",
            family="concepts",
            summary="Flips Boolean concepts of a hidden layer",
            citation="Gat et al. 2022",
            bibtex=GAT_2022,
            origin="adapted",
            departure=(
                "It is built from the paper's abstract, flips only toward a real image of the "
                "target, and judges a flip on the rendered image, where the authors use the "
                "classifier's remaining layers."
            ),
            paper_url="https://arxiv.org/abs/2112.04895",
        )
    ]
