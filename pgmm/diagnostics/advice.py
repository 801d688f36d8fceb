"""What to try after a failed check, in the terms of the model and of the interface in hand."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

OPTIONS = {  # on the command line, and in Python
    "steps": ("--steps", "Variational(steps=...)"),
    "draws": ("--draws", "the method's draws="),
    "chains": ("--chains", "the method's chains="),
    "groups": ("--groups", "the method's groups="),
    "gibbs": ("--method gibbs", 'inference="gibbs"'),
    "sampled fit": ("--inference gibbs", 'inference="gibbs"'),
    "fit steps": ("--max-steps", "max_steps="),
    "nuts": ("--method nuts", 'inference="nuts"'),
    "smaller steps": ("a longer --warmup", "a higher NUTS(target_accept_prob=...)"),
    "classes": ("-k", "n_components="),
    "aspects": ("--max-aspects", "max_aspects="),
    "aspect model": ("--model aspect", "AspectModel"),
    "counts": ("--weighting counts", 'weighting="counts"'),
    "presence": ("--weighting presence", 'weighting="presence"'),
    "smoothing": ("--smoothing", "smoothing="),
}
BUILT_IN = "aspect", "one-sided", "two-sided", "hierarchical"


@dataclass(frozen=True)
class Advice:
    """From a posterior's attributes, for the ``command`` or for Python."""

    attributes: Mapping[str, Any]
    command: bool

    def __call__(self, text: str) -> str:
        """The text, with each ``<option>`` as the user would write it."""
        return re.sub(r"<([a-z ]+)>", lambda found: OPTIONS[found[1]][not self.command], text)

    def remedy(self, check: str) -> str:
        """For a check of a grammar or of a dyadic model. Others have none here."""
        model, weighting = self.attributes.get("model"), self.attributes.get("weighting")
        more = "Try more classes (<classes>)" if model in BUILT_IN else "Try more classes"
        blends = "" if model == "aspect" else ", or aspects (<aspect model>) if rows mix them"
        if weighting == "presence":
            bursts = "Presence has no repeats, and the model draws some; check a fit to <counts>."
        elif weighting == "bursts":
            bursts = f"{more}, and look for texts that are copies or that repeat themselves."
        elif model in BUILT_IN:
            bursts = f"{more}. If pairs come in bursts, count each once (<presence>)."
        else:
            bursts = f"{more}. If pairs come in bursts, score rows by a Dirichlet-multinomial."
        shapes = "Try more aspects (<aspects>), or fewer photos of other things."
        remedies = {
            "features": "A detector's cap or photos of different sizes cause this; it seldom "
            "harms detection.",
            **dict.fromkeys(("parts_observed", "triplet_shape", "triplet_misfit"), shapes),
            **dict.fromkeys(("row_items", "zero_share", "deviance"), bursts),
            **dict.fromkeys(("association", "blending"), f"{more}{blends}."),
            "fit": "The chain has since changed that cluster; fit with more steps (<fit steps>)."
            if self.attributes.get("sampled")
            else "The fit is tempered, and a posterior is not; fit by sampling (<sampled fit>).",
            "row_totals": "Give each row a rate of its own.",
            "column_totals": f"{more}."
            if self.attributes.get("sampled")
            else "Leave the smoothing to be estimated, or lower it (<smoothing>)."
            if model in BUILT_IN
            else "Give the items' probabilities a weaker prior.",
        }
        return "" if model == "program" else self(remedies.get(check, ""))

    def unchecked(self) -> str:
        """Why no data could be drawn from the model, and what would allow it."""
        if self.attributes.get("weighting") == "tfidf":
            return self("tf-idf weights are no counts, and cannot be drawn; fit with <counts>.")
        if self.attributes.get("whole", 1) == 0:
            return "Counts that are fractions cannot be drawn; give whole ones."
        if self.attributes.get("model") == "program":
            return (
                "A program with a factor or a scale cannot be drawn from; observe its data by "
                "pyro.sample with obs=."
            )
        return self("There is too little to check; give more data, or take more draws (<draws>).")
