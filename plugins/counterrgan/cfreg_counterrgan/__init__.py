import cfreg

NEMIROVSKY_2022 = """
@inproceedings{nemirovsky2022countergan,
  author = {Nemirovsky, Daniel and Thiebaut, Nicolas and Xu, Ye and Gupta, Abhishek},
  title = {{CounteRGAN}: Generating Counterfactuals for Real-Time Recourse and Interpretability Using Residual
    {GANs}},
  booktitle = {Proceedings of the Thirty-Eighth Conference on Uncertainty in Artificial Intelligence},
  pages = {1488--1497},
  year = {2022},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "countergan",
            "cfreg_counterrgan.explainer:CounteRGAN",
            family="residual",
            summary="A GAN that adds a residual to the image",
            citation="Nemirovsky et al. 2022",
            bibtex=NEMIROVSKY_2022,
            aliases=("counterrgan",),
            origin="adapted",
            departure=(
                "It paints through a mask, first regresses on the nearest target images, and "
                "takes only the target as real, where the authors learn a free residual against "
                "all classes."
            ),
            paper_url="https://arxiv.org/abs/2009.05199",
        )
    ]
