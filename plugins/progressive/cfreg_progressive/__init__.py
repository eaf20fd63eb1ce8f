import cfreg

SINGLA_2020 = """
@inproceedings{singla2020explanation,
  author = {Singla, Sumedha and Pollack, Brian and Chen, Junxiang and Batmanghelich, Kayhan},
  title = {Explanation by Progressive Exaggeration},
  booktitle = {International Conference on Learning Representations},
  year = {2020},
}
"""

GHANDEHARIOUN_2022 = """
@inproceedings{ghandeharioun2022dissect,
  author = {Ghandeharioun, Asma and Kim, Been and Li, Chun-Liang and Jou, Brendan and Eoff, Brian and Picard,
    Rosalind W.},
  title = {{DISSECT}: Disentangled Simultaneous Explanations via Concept Traversals},
  booktitle = {International Conference on Learning Representations},
  year = {2022},
}
"""  # noqa: E501


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "progressive",
            "cfreg_progressive.progressive:Progressive",
            family="latent mapping",
            summary="A generator that is told how probable the target should be",
            citation="Singla et al. 2020",
            bibtex=SINGLA_2020,
            origin="adapted",
            departure="A small mapper on a frozen VAE replaces the authors' trained generator.",
            paper_url="https://arxiv.org/abs/1911.00483",
        ),
        cfreg.ExplainerSpec(
            "dissect",
            "cfreg_progressive.dissect:Dissect",
            family="disentanglement",
            summary="Progressive exaggeration along several distinct concepts",
            citation="Ghandeharioun et al. 2022",
            bibtex=GHANDEHARIOUN_2022,
            origin="adapted",
            departure="A small mapper on a frozen VAE replaces the authors' trained generator.",
            paper_url="https://arxiv.org/abs/2105.15164",
        ),
    ]
