"""How many values a sweep takes, and what its rows are called."""

from pathlib import Path

from support import bench, cli, refused, toy_flags

READS_A_FILE = """
from pathlib import Path
import cfreg
class Own(cfreg.Settings):
    file: Path | None = None
class Plugin(cfreg.Explainer):
    settings: Own
    def explain(self, images, seeds):
        return images
"""


def test_too_many_values_are_refused_in_one_short_line():
    result = cli(
        "bench", *toy_flags(), "--sweep=wachter.steps=" + ",".join(map(str, range(1, 20_001)))
    )
    assert refused(result, "at most 100 values", "20,000") and len(result.stderr) < 300


def test_the_rows_of_a_swept_path_do_not_name_its_folders(site):
    site.install("reader", READS_A_FILE)
    files = [
        Path(name).absolute() for name in ("ward/first.pt", "ward/second.pt", "clinic/first.pt")
    ]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(str(file))

    def rows(*swept):
        run = bench(
            "reader",
            sweep={"reader.file": list(map(str, swept))},
            perturbations="none",
            metrics="validity",
        )
        return {row["explainer"] for row in run.results}

    assert rows(files[0], files[1]) == {"reader-first", "reader-second"}
    assert rows(files[0], files[2]) == {"reader-1", "reader-2"}
