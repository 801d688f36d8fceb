"""Each program of the gallery runs as written, and its fit is stock Pyro's mode."""

import runpy
from functools import partial

import pytest
import torch
from paths import ROOT
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from torch.distributions import transform_to

from pgmm.inference import Gibbs
from pgmm.inference.problem import isolated

pytestmark = pytest.mark.slow

GALLERY = ROOT / "examples" / "gallery"
NAMES = sorted(path.stem for path in GALLERY.glob("*.py") if path.stem != "common")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_fitted_exactly_checked_and_plotted(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(GALLERY)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("common.Gibbs", partial(Gibbs, draws=12, chains=1))
    ran = runpy.run_path(str(GALLERY / f"{name}.py"), run_name="__main__")
    fit, supports = ran["fit"], ran["problem"].supports(ran["fit"].parameters)
    assert {fit.m_steps[site] for site in fit.parameters} == {"exact"}
    assert len(capsys.readouterr().out.splitlines()) > len(fit.m_steps) + 1
    assert (tmp_path / f"{name}.png").stat().st_size > 5000

    def stock(values):
        given = (
            a.clamp(min=0) if name == "dawid_skene" and a.dtype == torch.long else a
            for a in ran["arguments"]
        )
        model = poutine.condition(ran["model"], values)
        return -TraceEnum_ELBO(max_plate_nesting=2).differentiable_loss(
            model, lambda *_: None, *given
        )

    with isolated(0):
        maps = {site: transform_to(own) for site, own in supports.items()}
        free = {site: maps[site].inv(own).requires_grad_() for site, own in fit.parameters.items()}
        total = stock({site: maps[site](own) for site, own in free.items()})
        assert total.item() == pytest.approx(fit.objectives[-1], rel=1e-4)
        assert total > stock({site: ran["truth"][site].requires_grad_() for site in free})
        slopes = torch.autograd.grad(total, [*free.values()])
    assert max(each.nan_to_num().abs().max() for each in slopes) < 0.5
