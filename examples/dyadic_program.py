"""Draw a table from the aspect program, and find its posterior mode with Pyro's own SVI."""

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_sample

from pgmm.inference import Collapse
from pgmm.models import Aspects

pyro.set_rng_seed(0)
program = Aspects(classes=3)
dyads = program.draw(totals=torch.full((30,), 500), columns=20)

model = Collapse(beta=1.0)(program)
guide = AutoDelta(model, init_loc_fn=init_to_sample)
svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
losses = [svi.step(dyads) / dyads.total for _ in range(100)]
print(f"nats for each observation: {losses[0]:.3f} at first, and {losses[-1]:.3f} at last")
