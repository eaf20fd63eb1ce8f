import cfreg

JEANNERET_2022 = r"""
@inproceedings{jeanneret2022diffusion,
  author = {Jeanneret, Guillaume and Simon, Lo{\"i}c and Jurie, Fr{\'e}d{\'e}ric},
  title = {Diffusion Models for Counterfactual Explanations},
  booktitle = {Proceedings of the Asian Conference on Computer Vision},
  pages = {858--876},
  year = {2022},
}
"""


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "dime",
            "cfreg_dime.explainer:DiME",
            family="diffusion",
            summary="Denoising diffusion guided by the classifier",
            citation="Jeanneret et al. 2022",
            bibtex=JEANNERET_2022,
            origin="adapted",
            departure=(
                "It guides by the denoiser's one-step estimate of the clean image, where the "
                "authors run the rest of the chain again at each step."
            ),
            paper_url="https://arxiv.org/abs/2203.15636",
        )
    ]


@cfreg.hookimpl
def cfreg_priors() -> list[cfreg.PriorSpec]:
    return [
        cfreg.PriorSpec(
            "diffusion-prior",
            "cfreg_dime.prior:DiffusionPrior",
            summary="A denoiser that trains on crops",
        ),
        cfreg.PriorSpec(
            "hub-prior", "cfreg_dime.hub:HubPrior", summary="A pretrained denoiser from diffusers"
        ),
    ]
