"""A secret setting reaches its plugin whole, and is in nothing that is written."""

import zipfile
from pathlib import Path

import pytest
from pydantic import SecretStr

import cfreg
from support import bench, cell, cli, computed, refused, toy_flags

SECRET = "s3cr3t-Xy9'q"
QUICK = {"perturbations": "none", "metrics": "validity,proximity-l1"}
EXPLAINER = """
import os, cfreg
from pydantic import Field, SecretStr

class Own(cfreg.Settings):
    {fields}

class Plugin(cfreg.Explainer):
    settings: Own
    {more}

    def explain(self, images, seeds):
        {body}
        return images
"""
PRIOR = """
import os, torch, cfreg

class Own(cfreg.Settings):
    address: str = ""

class Plugin(cfreg.Prior):
    pretraining: Own

    def pretrain(self):
        assert self.pretraining.address == "service/" + os.environ["EXPECTED"]
        return {"length": torch.tensor(len(self.pretraining.address))}
"""


@pytest.fixture(autouse=True)
def expected(monkeypatch):
    monkeypatch.setenv("EXPECTED", SECRET)


def install(site, fields, body="pass", more=""):
    site.install("remote", EXPLAINER.format(fields=fields, body=body, more=more))


def files_with(text=SECRET[:8]):
    """Among the run folders and the cache, archives included."""
    found = []
    for file in filter(Path.is_file, Path().rglob("*")):
        contents = [file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents += map(archive.read, archive.namelist())
        if any(text.encode() in content for content in contents):
            found.append(str(file))
    return found


@pytest.mark.parametrize(
    ("fields", "read", "given"),
    [
        ("login: SecretStr", "login.get_secret_value()", {"login": SECRET}),
        (
            "login: SecretStr | None = None",
            "login.get_secret_value()",
            {"login": SecretStr(SECRET)},
        ),
        ("hf_token: str = ''", "hf_token", {"hf_token": SECRET}),
        ("headers: dict[str, str] = {}", "headers['api_key']", {"headers": {"api_key": SECRET}}),
        ("password: str = Field(default_factory=lambda: os.environ['EXPECTED'])", "password", {}),
    ],
)
def test_a_secret_arrives_whole_and_is_written_nowhere(site, fields, read, given):
    install(site, fields, f"assert self.settings.{read} == os.environ['EXPECTED']")
    run = bench("remote", **QUICK, **{f"remote.{name}": value for name, value in given.items()})
    assert not run.failed and files_with() == []


def test_a_secret_that_a_plugin_hands_to_its_prior(site):
    site.install("service", PRIOR, kind="prior")
    uses = (
        "uses = property(lambda self: {'s': ('service', {'address': 'service/' + "
        "self.settings.token})})"
    )
    install(site, "token: str", "assert self.used['s'].pretrained['length'] == 20", uses)
    assert not bench("remote", **QUICK, remote={"token": SECRET}).failed and files_with() == []


@pytest.mark.parametrize("padding", [0, 390])
def test_an_error_that_quotes_a_secret(site, padding):
    install(
        site,
        "login: SecretStr",
        f"raise OSError('x' * {padding} + self.settings.login.get_secret_value())",
    )
    result = cli(
        "bench",
        "--explainers=remote",
        *toy_flags(**QUICK),
        f"--set=remote.login={SECRET}",
        "--out=run",
    )
    assert result.returncode == 1 and SECRET[:8] not in result.stdout + result.stderr
    assert files_with("OSError") and files_with() == []


def test_the_secret_of_a_plugin_that_has_no_row(site):
    install(site, "login: SecretStr | None = None")
    assert not bench("identity", **QUICK, remote={"login": SECRET}).failed and files_with() == []


@pytest.mark.parametrize(
    "fields", ["login: SecretStr = Field(min_length=30)", "login: SecretStr; other: int"]
)
def test_a_refused_setting_does_not_show_the_secret(site, fields):
    install(site, fields)
    result = cli(
        "bench", "--explainers=remote", *toy_flags(**QUICK), f"--set=remote.login={SECRET}"
    )
    assert refused(result, "remote.") and SECRET[:8] not in result.stderr


def test_a_secret_cannot_be_swept(site):
    install(site, "token: str = ''")
    with pytest.raises(cfreg.UsageError, match="it is a secret"):
        bench("remote", **QUICK, sweep="remote.token=first,second")


def test_a_setting_that_only_has_the_name_of_a_secret_still_decides_the_result(site):
    install(
        site,
        "class_token: str = ''; max_tokens: int = 7",
        "images = images * (self.settings.class_token == 'same')",
    )
    runs = [
        bench("remote", **QUICK, remote={"class_token": word}) for word in ("same", "black", "same")
    ]
    assert [cell(run, "remote", "validity")["status"] for run in runs] == ["ok"] * 3
    explained = [any("/explain/" in step for step in computed(run.path)) for run in runs]
    assert explained == [True, True, False] and files_with('"max_tokens": 7') + files_with(
        '"max_tokens":7'
    )


PERTURBATION = """
import os, torch, cfreg

class Access(cfreg.Settings):
    api_keys: tuple[str, ...] = ()

class Plugin(cfreg.Perturbation):
    training: Access

    def fit(self):
        assert self.training.api_keys[1:] == (os.environ["EXPECTED"],)
        return {"shift": torch.tensor(0.01)}

    def perturb(self, images, level, seeds):
        return images + self.state["shift"]
"""


def test_a_list_of_keys_from_a_file_reaches_a_perturbations_training_in_a_worker(site):
    site.install("shift", PERTURBATION, kind="perturbation", spec="site='input'")
    Path("own.toml").write_text(f'[shift]\napi-keys = ["spare-one", "{SECRET}"]\n')
    flags = toy_flags(perturbations="shift", metrics="validity,instability-l1", workers=1)
    result = cli("bench", "--explainers=identity", "--config=own.toml", *flags, "--out=run")
    assert result.returncode == 0, result.stderr
    assert files_with() == files_with("spare-one") == ["own.toml"]
