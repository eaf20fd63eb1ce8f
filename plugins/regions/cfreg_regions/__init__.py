import cfreg


@cfreg.hookimpl
def cfreg_priors() -> list[cfreg.PriorSpec]:
    return [
        cfreg.PriorSpec(
            "regions",
            "cfreg_regions.prior:Regions",
            summary="The subject of an image and the marks of a class, from pretrained features",
            citation="Oquab et al. 2024",
        )
    ]
