"""Use a learnt model as a Pyro program. Run `pgmm demo`, then: python pyro_program.py pgmm-demo"""

import sys
from pathlib import Path

from pyro import poutine

import pgmm
from pgmm.inference import ChainDP
from pgmm.models import score_scenes

folder = Path(sys.argv[1])
model = pgmm.load(folder / "model.pgmm")
scenes = model.scenes(sorted(folder.glob("test/*"))[:4])
program = poutine.condition(score_scenes, model.parameters_)

# With its discrete sites summed out, it is an ordinary program for traces, SVI and NUTS.
trace = poutine.trace(ChainDP()(program)).get_trace(model.grammar_, scenes)
print("log joint:", trace.log_prob_sum().item())

posterior = ChainDP().posterior(program, model.grammar_, scenes)
print("P(aspect 0), P(no object):", posterior.marginals()["aspect"].round(decimals=3))
print("best first match:", posterior.best()["match_0"])
