"""What the gallery's examples share: drawing their data, checking a fit, and saving a plot."""

import pyro
import torch
from matplotlib import pyplot as plt
from pyro import poutine

import pgmm
from pgmm.diagnostics import review
from pgmm.inference import Gibbs


def simulate(seed, model, *arguments):
    """Every site's value in one run of the program, which draws its parameters too."""
    pyro.set_rng_seed(seed)
    nodes = poutine.trace(model).get_trace(*arguments).nodes
    return {name: site["value"] for name, site in nodes.items() if site["type"] == "sample"}


def steps_of(values, name):
    """The sites NAME_0, NAME_1 and so on, as one tensor."""
    return torch.stack([each for site, each in values.items() if site.rpartition("_")[0] == name])


def check(problem, fit):
    """Print how each site was fitted, and what the checks say of a run of Gibbs."""
    for site, step in fit.m_steps.items():
        print(f"{site}: {step}")
    posterior = pgmm.diagnose(problem, inference=Gibbs(start=fit, warmup=50, thinning=1))
    for finding in review(posterior):
        print(finding.text)


def show(name, across, up):
    """Save the present plot as NAME.png."""
    plt.gca().set(xlabel=across, ylabel=up)
    plt.legend()
    plt.savefig(f"{name}.png")
    plt.close()
