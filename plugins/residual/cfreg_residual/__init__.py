import cfreg

SHVETSOV_2024 = """
@article{shvetsov2024coin,
  author = {Shvetsov, D. and Ariva, J. and Domnich, M. and Vicente, R. and Fishman, D.},
  title = {{COIN}: Counterfactual Inpainting for Weakly Supervised Semantic Segmentation for Medical Images},
  journal = {arXiv preprint arXiv:2404.12832},
  year = {2024},
}
"""  # noqa: E501

ZIA_2023 = """
@article{zia2023counterfactual,
  author = {Zia, T. and Nisar, Z. and Murtaza, S.},
  title = {Counterfactual Explanation and Instance-Generation Using Cycle-Consistent Generative Adversarial
    Networks},
  journal = {arXiv preprint arXiv:2301.08939},
  year = {2023},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "coin",
            "cfreg_residual.coin:Coin",
            family="residual",
            summary="A GAN that inpaints toward one class, with a smooth change",
            citation="Shvetsov et al. 2024",
            bibtex=SHVETSOV_2024,
            origin="adapted",
            departure=(
                "Its generator first regresses on the nearest target images, and its "
                "discriminator is not told the classifier's decision."
            ),
            paper_url="https://arxiv.org/abs/2404.12832",
        ),
        cfreg.ExplainerSpec(
            "cx-gan",
            "cfreg_residual.cx_gan:CxGan",
            family="residual",
            summary="A CycleGAN between the classes that never sees the classifier",
            citation="Zia, Nisar and Murtaza 2023",
            bibtex=ZIA_2023,
            origin="adapted",
            departure=(
                "Its generators first regress on the nearest images of the other class, which the "
                "authors' do not."
            ),
            paper_url="https://arxiv.org/abs/2301.08939",
        ),
    ]
