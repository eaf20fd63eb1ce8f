import cfreg


@cfreg.hookimpl
def cfreg_explainers() -> list[cfreg.ExplainerSpec]:
    return [
        cfreg.ExplainerSpec(
            "pinpoint",
            "cfreg_pinpoint.explainer:Pinpoint",
            family="learnt edit",
            summary="Finds the separate ways in which the classes differ, and makes the fewest",
            origin="own",
        )
    ]
