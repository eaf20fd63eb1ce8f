import cfreg

FARID_2023 = """
@article{farid2023latent,
  author = {Farid, K. and Schrodi, S. and Argus, M. and Brox, T.},
  title = {Latent Diffusion Counterfactual Explanations},
  journal = {arXiv preprint arXiv:2310.06668},
  year = {2023},
}
"""


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "ldce",
            "cfreg_ldce.explainer:LDCE",
            family="diffusion",
            summary="Latent diffusion, guided where classifier and prior agree",
            citation="Farid et al. 2023",
            bibtex=FARID_2023,
            origin="adapted",
            departure=(
                "Its consensus compares groups of values in a flat code, where the authors "
                "compare the channels at each position of a grid."
            ),
            paper_url="https://arxiv.org/abs/2310.06668",
        )
    ]


@cfreg.hookimpl
def cfreg_priors() -> list[cfreg.PriorSpec]:
    summary = "A class-conditional denoiser of a VAE's codes"
    return [
        cfreg.PriorSpec(
            "latent-diffusion-prior", "cfreg_ldce.prior:LatentDiffusionPrior", summary=summary
        )
    ]
