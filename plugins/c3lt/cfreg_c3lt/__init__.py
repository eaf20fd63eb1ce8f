import cfreg

KHORRAM_2022 = """
@inproceedings{khorram2022cycle,
  author = {Khorram, Saeed and Fuxin, Li},
  title = {Cycle-Consistent Counterfactuals by Latent Transformations},
  booktitle = {Proceedings of the IEEE/CVF Conference on Computer Vision and Pattern Recognition},
  pages = {10203--10212},
  year = {2022},
}
"""


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "c3lt",
            "cfreg_c3lt.explainer:C3LT",
            family="latent mapping",
            summary="Cycle-consistent mappings in a GAN's latent space",
            citation="Khorram and Fuxin 2022",
            bibtex=KHORRAM_2022,
            origin="adapted",
            departure=(
                "Its generator starts as a VAE, and its proximity term weighs far more than the "
                "authors'."
            ),
            paper_url="https://arxiv.org/abs/2203.15064",
        )
    ]


@cfreg.hookimpl
def cfreg_priors() -> list[cfreg.PriorSpec]:
    return [
        cfreg.PriorSpec(
            "gan-prior",
            "cfreg_c3lt.prior:GanPrior",
            summary="A GAN, with an encoder that inverts it",
        )
    ]
