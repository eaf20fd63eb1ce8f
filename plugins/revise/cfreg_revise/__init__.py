import cfreg

JOSHI_2019 = """
@article{joshi2019towards,
  author = {Joshi, Shalmali and Koyejo, Oluwasanmi and Vijitbenjaronk, Warut and Kim, Been and Ghosh,
    Joydeep},
  title = {Towards Realistic Individual Recourse and Actionable Explanations in Black-Box Decision Making
    Systems},
  journal = {arXiv preprint arXiv:1907.09615},
  year = {2019},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "revise",
            "cfreg_revise.explainer:Revise",
            family="latent optimisation",
            summary="Gradient search in a VAE's latent space",
            citation="Joshi et al. 2019",
            bibtex=JOSHI_2019,
            origin="follows",
            paper_url="https://arxiv.org/abs/1907.09615",
        )
    ]


@cfreg.hookimpl
def cfreg_priors() -> list[cfreg.PriorSpec]:
    return [
        cfreg.PriorSpec(
            "vae-prior", "cfreg_revise.prior:VaePrior", summary="A variational autoencoder"
        )
    ]
