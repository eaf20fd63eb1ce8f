"""Measures the runs with cues. Name some of them to run only those, as in `cues.py digit-cues`."""

from cue_junk import JUNK

import cfreg
from cfreg_datasets.files import data_folder
from publishing import DOCS, RUNS, chosen, keep_run, publish_file

SCORED = {"perturbations": "gaussian,gradient,retrain,execution-noise,jpeg", "device": "cpu"}
METRICS = "validity,specificity,faithful,false-alarm,steadiness"
OTHER_METRICS = (
    "confirmed,closeness,instability-l1,instability-ssim,lipschitz,"
    "invalidation-rate,relaxed-stability"
)
FEW = ["pinpoint", "retouch", "nearest", "wachter", "truth", "blind"]
HANDS = {"data": "hand-signs", "size": 64, "source": "0,1,2", "target": "3", "preset": "audit"}
SATELLITE = {"data": data_folder() / "eurosat-sample", "preset": "audit"}
FIELDS = {**SATELLITE, "source": "AnnualCrop,Pasture", "target": "Residential"}
EDITS = ("tone", "shade", "spectrum", "detail", "erase", "restore")
ABLATIONS = {
    "no-exceptions": {"exceptions": False},
    "no-denoising": {"steady": False},
    **{
        f"no-{left_out}": {"edits": [edit for edit in EDITS if edit != left_out]}
        for left_out in EDITS
    },
}

JOBS = {
    "digit-cues": {
        "cues": "tag,dim,blur",
        "explainers": ["all", *JUNK],
        "metrics": f"{METRICS},{OTHER_METRICS}",
    },
    "digit-other-cues": {"cues": "border,stamp,stripes", "explainers": ["truth", "blind", *JUNK]},
    "ablation": {
        "cues": "tag,dim,blur",
        "explainers": dict.fromkeys(["pinpoint", *ABLATIONS], "pinpoint"),
        **ABLATIONS,
    },
    "hand-cues": {"cues": "tint,tag,blur", "explainers": FEW, **HANDS},
    "hand-other-cues": {"cues": "border,stamp,stripes", "explainers": FEW, **HANDS},
    "field-cues": {
        "cues": "border,tag,stripes",
        "explainers": ["wachter", "truth", "blind"],
        **FIELDS,
    },
}


def main():
    for name in chosen(JOBS):
        print(
            cfreg.bench(**{**SCORED, "metrics": METRICS, **JOBS[name]}, out=RUNS / name), flush=True
        )
        keep_run(name)
        if name == "hand-cues":
            publish_file(RUNS / name / "figures/cues.png", DOCS / "figures/hand-cues.png")


if __name__ == "__main__":
    main()
