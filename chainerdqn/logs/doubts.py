"""Signs that a table means something else than it would be read as. A sure sign is refused, and others are told."""

import re
from collections.abc import Iterable

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn.logs.log import Arrays

# Names that may have been meant otherwise than as a part of the observation.
_LIKE = {
    r"(episode|ep|trajectory|traj)[ _]?(id|idx|index|no|num|number)?": "the episode, call it episode",
    r"(is_)?(time_?outs?|truncat(ed|ions?))|timelimit\.truncated": "where an episode was cut, call it truncated",
    r"next[ _].+|.+[ _]next": "what came after the action, remove it",
}
_ID = r"(.*[ _.-])?(?i:id|uuid)|.*[a-z](Id|ID)"
_TIME = (
    "t|step|time|timestep|time_step|timestamp|tick|turn|round|period|hour|day|date|week|month|quarter|year"
    "|schritt|zeit|tag|woche|monat|jahr|jour|semaine|mois|année|día|dia|semana|mes|año|ano"
)
# With fewer values than this, a column may as well name the few shops or machines that a policy is for.
_FEWEST_IDS = 20
_SORT = "sort the rows from the oldest"


def doubt_names(names: Iterable[str]) -> str:
    return "".join(
        f" If {name} tells {what}." for name in names for like, what in _LIKE.items() if re.fullmatch(like, name, re.I)
    )


def require_no_ids(columns: Arrays, ends: np.ndarray) -> None:
    """An id lets the network learn the luck of each episode by heart."""
    for name, values in columns.items():
        if values.ndim == 1 and re.fullmatch(_ID, name) and (count := len(np.unique(values))) >= _FEWEST_IDS:
            stays = (values[1:] == values[:-1])[~ends[:-1]].all()
            if count > (np.count_nonzero(ends) if stays else len(values)) / 2:
                cause = f"the column {name!r:.40} holds {count:,} ids, which tell a policy nothing of new cases"
                raise InputError(cause, "remove it, or call it episode if each is one")


def doubt_order(numbers: Arrays, ends: np.ndarray, episodes: np.ndarray, terminated: np.ndarray) -> str:
    """Rows that stand newest first would be learnt backwards. The arrays have each episode's rows together."""
    if len(episodes) > 1:
        goes_on = episodes[1:] == episodes[:-1]
        is_first, is_last = np.r_[True, ~goes_on], np.r_[~goes_on, True]
        at_first, at_last = terminated[is_first & ~is_last], terminated[is_last & ~is_first]
        if not at_last.any() and at_first.sum() > max(len(at_first) / 2, 1):
            raise InputError("its episodes end in their first rows", _SORT)
    doubts, is_step = "", ~ends[:-1]
    for name, values in numbers.items():
        if values.ndim > 1 or len(changes := np.diff(values)[is_step]) < 2:
            continue
        falls, rises = np.count_nonzero(changes < 0), np.count_nonzero(changes > 0)
        # Hours and weekdays rise once in each round.
        if re.fullmatch(_TIME, name, re.I) and falls > 3 * rises + 1:
            remedy = f"{_SORT}, or call it {name}_left if it counts down"
            raise InputError(f"the column {name!r} falls from step to step, as if the newest row came first", remedy)
        if changes[0] < 0 and (changes == changes[0]).all() and not re.search("left|remain", name, re.I):
            doubts += f" If {name}, which counts down, tells the time, {_SORT}."
    return doubts
