"""Break the code in set ways, in a copy, and name the first test that notices each.

python tests/breaks.py [WORDS OF A BREAK'S NAME]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Break(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    tests: str


BREAKS = [
    Break(
        "a triplet loses its Jacobian",
        "models/grammar/conditional.py",
        "-2 * log_length - third.size_background",
        "-log_length - third.size_background",
        "inference/test_handler_grammar.py",
    ),
    Break(
        "a claimed feature stays in the clutter's count",
        "models/grammar/clutter.py",
        "(count.clamp(min=1) / rate).log()",
        "((count + 1) / rate).log()",
        "inference/test_handler_grammar.py",
    ),
    Break(
        "a mirrored part is not flipped back",
        "models/grammar/scenes.py",
        "-own.conj(), own)",
        "own, own)",
        "inference/test_handler_sites.py",
    ),
    Break(
        "a kind is scored on what it has learnt by heart",
        "inference/ownership/kinds.py",
        "unit(sums.sum(0) - sums)",
        "unit(sums.sum(0) + 0 * sums)",
        "objects/test_ownership_layer.py",
    ),
    Break(
        "a forced node pays for being observed",
        "models/grammar/chains.py",
        "choice[third, 0] = rule.may_miss(size, first, second, third)",
        "choice[third, 0] = 1",
        "inference/test_handler_grammar.py",
    ),
    Break(
        "a covariance's M-step forgets the prior on the mean",
        "models/families/gaussians.py",
        "+ of_mean * outer(self.mean)",
        "+ of_mean * outer(mean)",
        "models/test_families.py inference/test_grammar_em.py",
    ),
    Break(
        "the Occam factor forgets the mean's volume",
        "models/families/gaussians.py",
        "dimensions * torch.log1p(count / mean_strength) + shift",
        "shift",
        "models/test_families.py inference/test_pursuit.py",
    ),
    Break(
        "a von Mises is not normalised",
        "models/families/von_mises.py",
        "(math.tau * torch.special.i0e(concentration))",
        "(math.pi * torch.special.i0e(concentration))",
        "models/test_families.py inference/test_handler_grammar.py",
    ),
    Break(
        "the Wishart's bijection has the wrong Jacobian",
        "models/families/wishart.py",
        "torch.arange(size + 1, 1, -1)",
        "torch.arange(size, 0, -1)",
        "models/test_families.py models/test_priors.py",
    ),
    Break(
        "two-sided exposure ignores P(y)",
        "models/dyadic/two_sided.py",
        "self.y_share.to(columns) @ columns)",
        "columns.mean(0))",
        "models/test_dyadic_programs.py inference/test_dyadic_em.py",
    ),
    Break(
        "a pose weighs nodes by their spread, not its square",
        "models/grammar/template.py",
        "/ self.position_spread**2",
        "/ self.position_spread",
        "models/test_template.py",
    ),
    Break(
        "a score keeps the prior odds of an object",
        "pgmm/grammar/keypoint_detector.py",
        "[:, :-1] - present + plain",
        "[:, :-1] + plain",
        "release grammar",
    ),
    Break(
        "a documented argument is renamed",
        "pgmm/detection/evaluation.py",
        "    truth: GivenLabels",
        "    true_boxes: GivenLabels",
        "project/test_reference.py",
    ),
    Break(
        "a documented flag is renamed",
        "pgmm/cli/photos.py",
        "max_objects",
        "most_objects",
        "project/test_reference.py",
    ),
    Break(
        "a documented name goes",
        "pgmm/__init__.pyi",
        "from .detection.coco import to_coco as to_coco\n",
        "",
        "project/test_reference.py",
    ),
]


def first_failure(copy, tests):
    command = [sys.executable, "-m", "pytest", "-xq", "-rfE"]
    variables = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    paths = [f"tests/{name}" for name in tests.split()]
    done = subprocess.run(command + paths, cwd=copy, env=variables, capture_output=True, text=True)
    return next(iter(re.findall(r"^(?:FAILED|ERROR) (\S+)", done.stdout, re.M)), None)


def main():
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        copy, skipped = Path(folder, "pgmm"), shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=skipped)
        for each in BREAKS:
            if sys.argv[1:] and not any(word in each.name for word in sys.argv[1:]):
                continue
            sound = (path := copy / each.file).read_text()
            if each.old not in sound:
                sys.exit(f"{each.file} has changed; bring the break {each.name!r} up to date")
            path.write_text(sound.replace(each.old, each.new))
            caught = first_failure(copy, each.tests)
            path.write_text(sound)
            missed += caught is None
            print(f"{each.name}: {caught or 'NOT CAUGHT'}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
