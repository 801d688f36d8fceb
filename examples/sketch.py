"""Write a grammar by hand, draw scenes from it, fit it, and grow a part of it back."""

import pyro.distributions as dist

import pgmm
from pgmm import Node
from pgmm.models import StudentTAppearance

kite = [
    Node(x=0, y=-4, radius=0.7, looks=[2, 0, 0, 1]),
    Node(x=3, y=0, radius=0.7, looks=[0, 2, 0, -1]),
    Node(x=-3, y=0, radius=0.7, looks=[0, 0, 2, 1]),
    Node(x=0, y=6, radius=1.0, looks=[-2, -2, 0, 0], observed=0.7),
]
sketch = pgmm.Sketch(
    [kite],
    shares=[0.9, 0.1],
    appearance=StudentTAppearance(freedom=8),
    priors={"observed_probability": dist.Beta(4.0, 2.0)},
)
scenes = sketch.sample(80)

fitted = pgmm.GrammarModel(start=sketch).fit(scenes)
print("seen:", fitted.parameters_["observed_probability"][:, 0].round(decimals=2))
print(fitted.explain(scenes[0]).matches)

grown = pgmm.GrammarModel(start=pgmm.Sketch([kite[:3]]), grow=True, max_aspects=1).fit(scenes)
print("nodes after growth:", grown.summary()["aspects"][0]["nodes"])
