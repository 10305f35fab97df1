"""Several searches that share each pass over the data."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any

_ENDED = object()
_ABANDONED = object()


def in_lockstep(
    searches: Sequence[Callable[[Callable[[Any], Any]], Any]],
    answer: Callable[[list[Any]], Sequence[Any]],
) -> list[Any]:
    """Runs the searches side by side, and returns their results.

    Each search is called with one argument, `ask`. A call of `ask(question)` waits until every
    unfinished search has asked its next question. `answer` then gets all of those questions, in
    the order of `searches`, and returns a reply to each.
    """
    questions: list[SimpleQueue[Any]] = [SimpleQueue() for _ in searches]
    replies: list[SimpleQueue[Any]] = [SimpleQueue() for _ in searches]

    def ask(index: int, question: Any) -> Any:
        questions[index].put(question)
        if (reply := replies[index].get()) is _ABANDONED:
            raise CancelledError
        return reply

    def run(index: int) -> Any:
        try:
            return searches[index](partial(ask, index))
        finally:
            questions[index].put(_ENDED)

    going = list(range(len(searches)))
    with ThreadPoolExecutor(len(searches)) as pool:
        try:
            futures = [pool.submit(run, index) for index in going]
            while asked := {i: q for i in going if (q := questions[i].get()) is not _ENDED}:
                going = list(asked)
                for index, reply in zip(going, answer(list(asked.values())), strict=True):
                    replies[index].put(reply)
        finally:
            for queue in replies:
                queue.put(_ABANDONED)
    return [future.result() for future in futures]
