import cfreg

JACOB_2022 = r"""
@inproceedings{jacob2022steex,
  author = {Jacob, Paul and Zablocki, {\'E}loi and Ben-Younes, H{\'e}di and Chen, Micka{\"e}l and P{\'e}rez, Patrick
    and Cord, Matthieu},
  title = {{STEEX}: Steering Counterfactual Explanations with Semantics},
  booktitle = {European Conference on Computer Vision},
  year = {2022},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "steex",
            "cfreg_steex.explainer:Steex",
            family="concepts",
            summary="Gradient search over the style of each region, in a fixed layout",
            citation="Jacob et al. 2022",
            bibtex=JACOB_2022,
            origin="adapted",
            departure=(
                "Its regions are unsupervised clusters of colour and place, not the authors' "
                "semantic maps."
            ),
            paper_url="https://arxiv.org/abs/2111.09094",
        )
    ]
