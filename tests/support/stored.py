"""What a stored model file gives, as JSON values.

`PYTHONPATH=RELEASE python tests/support/stored.py` prints them for every file in tests/data.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from skimage import data

import pgmm

DATA = Path(__file__).parents[1] / "data"
FILES = sorted(path.name for path in DATA.glob("*.pgmm"))


def photos_for(model):
    """Fixed inputs of its kind. Those for SIFT are pixels, so that the extractor is tested too."""
    if model.summary().get("ownership"):
        stored = np.load(DATA / "token-grids.npz")
        grids = zip(stored["looks"], stored["salience"], strict=True)
        place, side, frame = stored["position"], np.full(256, 10.0), ((0, 0, 160, 160), (160, 160))
        return [pgmm.features.Features(place, side, 0 * side, a, *frame, None, b) for a, b in grids]
    size = len(model.grammar_.components.background.basis.mean)
    if size == 128:
        return [data.chelsea()[::2, ::2]]
    stored = json.loads((DATA / "photos.json").read_text())[str(size)]
    return [pgmm.features.Features(*map(np.array, p), (0, 0, 256, 256), (256, 256)) for p in stored]


def results(model):
    if isinstance(model, pgmm.inference.Result):
        return {"objectives": model.objectives, "m_steps": model.m_steps} | {
            site: values.tolist() for site, values in model.draws.items()
        }
    with warnings.catch_warnings(action="ignore"):
        if model.summary()["kind"] == "grammar":
            given = photos_for(model)
            found = {
                "detect": [each.to_dict() for each in model.detect(given, min_probability=0)],
                "predict_proba": model.predict_proba(given).tolist(),
                "aspects": model.explain(given[0]).aspects.tolist(),
            }
        else:
            given = model.dyads_.table()
            found = {
                "conditional": model.conditional().to_numpy()[:3].tolist(),
                "top": model.top(2).to_dict("list"),
            }
            if model.name == "own":  # the rest needs its code
                return json.loads(json.dumps(found | {"summary": model.summary()}))
            word = model.y_labels_[1]
            row = word if model.get_params().get("text") else ("new", word, 4)
            found["transform"] = model.transform([row]).tolist()
        problem = model.problem(given)
        found |= {"score": model.score(given), "log joint": problem.log_joint(problem.start).item()}
    return json.loads(json.dumps(found | {"summary": model.summary()}))


if __name__ == "__main__":
    rows = (f'"{name}": {json.dumps(results(pgmm.load(DATA / name)))}' for name in FILES)
    sys.stdout.write("{\n" + ",\n".join(rows) + "\n}\n")
