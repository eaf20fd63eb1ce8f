import cfreg

ROTEM_2024 = """
@article{rotem2024visual,
  author = {Rotem, Oded and Schwartz, Tamar and Maor, Ron and Tauber, Yishay and Shapiro, Maya Tsarfati and
    Meseguer, Marcos and Gilboa, Daniella and Seidman, Daniel S. and Zaritsky, Assaf},
  title = {Visual Interpretability of Image-Based Classification Models by Generative Latent Space
    Disentanglement Applied to In Vitro Fertilization},
  journal = {Nature Communications},
  volume = {15},
  pages = {7390},
  year = {2024},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "discover",
            "cfreg_discover.explainer:Discover",
            family="disentanglement",
            summary="Traversal of a disentangled latent space",
            citation="Rotem et al. 2024",
            bibtex=ROTEM_2024,
            origin="adapted",
            departure=(
                "It moves several latents together, toward real images of the target, where the "
                "authors show one at a time."
            ),
            paper_url="https://www.nature.com/articles/s41467-024-51136-9",
        )
    ]
