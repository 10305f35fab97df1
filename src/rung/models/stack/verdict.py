"""What a stack says of its fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rung.core import diagnostics
from rung.core.data import Data
from rung.core.diagnostics import Diagnostics
from rung.models.committees.committee import Committee
from rung.models.stack.entries import Results
from rung.models.stack.posterior import StackPosterior


def verdict_on(
    rng: np.random.Generator, data: Data, posterior: StackPosterior, results: Results
) -> Diagnostics:
    """Says what was checked of the members that have weight.

    Chains are judged by the mixture's own draws, so a member that mixes slowly matters as much as
    its weight. A search either settled or did not, and a committee has nothing to converge.
    """
    used = {
        each.name: results.entries[each.name].fit for each in posterior.standings if each.weight
    }
    sampled = [name for name, fit in used.items() if fit.diagnostics.rhat]
    committees = [name for name, fit in used.items() if isinstance(fit.posterior, Committee)]
    searched = [name for name in used if name not in sampled + committees]
    unsettled = [name for name, fit in used.items() if not fit.diagnostics.converged]
    notes = list(_lost_to_the_budget(results))
    hurried = any(results.entries[name].cut_short for name in unsettled)
    if failed := [name for name in searched if name in unsettled]:
        text = (
            f"Not converged: the search stopped before it had settled for {_joined(failed)}. "
            "Check the scores on held-out rows, or give other models."
        )
    elif searched:
        text = f"Converged: the search settled for {_joined(searched)}."
    else:
        text = "Converged: no member with weight has a search or chains that could fail."
    verdict = Diagnostics(not failed, text)
    if sampled:
        watched = diagnostics.likeliest(posterior.draws(diagnostics.watched_rows(rng, data.x)))
        longer = "Allow longer runs with effort=4, or four times what it is."
        cure = "Raise max_seconds." if hurried else longer
        verdict = diagnostics.sampled({"probability": watched}, cure)
        if not failed:
            text = f"{verdict.verdict} The chains are those of {_joined(sampled)}."
            text += f" The search settled for {_joined(searched)}." if searched else ""
    if committees:
        text += f" The spread of {_joined(committees)} is that between folds, not a posterior."
    converged = verdict.converged and not failed
    if unsettled and converged:
        more = "max_seconds" if hurried else "effort"
        text = text.replace("Converged:", "Converged as a whole, but not in every member:", 1)
        notes.append(
            f"Taken alone, {_joined(unsettled)} had not converged; raising {more} would help."
        )
    return replace(verdict, converged=converged, verdict=text, notes=tuple(notes))


def _lost_to_the_budget(results: Results) -> Iterator[str]:
    entries = results.entries
    losses = {
        "left out {}": results.left_out,
        "stopped {} early": [name for name, entry in entries.items() if entry.cut_short],
        "fitted {} to fewer rows": [name for name, entry in entries.items() if entry.fewer_rows],
    }
    if parts := [words.format(_joined(names)) for words, names in losses.items() if names]:
        yield f"To keep to max_seconds, the stack {'; '.join(parts)}."


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
