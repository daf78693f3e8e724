"""What `evaluate` returns. docs/evaluation.md defines each metric."""

from typing import Any, Literal, NotRequired, TypedDict


class Interval(TypedDict):
    mean: float
    #: The half-width of the 95% interval; None if there is too little to tell.
    ci95: float | None


class Metric(Interval):
    #: Its value in each fold.
    folds: list[float]


class Lift(TypedDict):
    """One method against another, on the same users."""

    over: str
    metric: str
    #: A user counts once for each fold that tests them.
    users: int
    #: The mean of the metric for this method, and for the other.
    score: float
    other_score: float
    difference: Interval
    #: score / other_score - 1, and the ends of its 95% interval. They are None where the other
    #: score cannot be told from 0.
    mean: float | None
    low: float | None
    high: float | None
    outcome: Literal["better", "worse", "unclear"]


Group = TypedDict("Group", {"users": int, "map@100": Interval | None})


class HistoryResult(TypedDict):
    """A method's results at one number of known purchases."""

    users: int
    metrics: dict[str, Metric]
    lift: Lift | None


class MethodResult(TypedDict):
    metrics: dict[str, Metric]
    #: Over the baseline; None for the baseline itself.
    lift: Lift | None
    #: The users of whom the method knew something, and the others. For --lists, those with a list.
    with_known_pages: Group
    without_known_pages: Group
    by_likes: dict[str, Group]
    #: With --split history, for "0", "1", "2", "3", "5" and "10" known purchases.
    by_history: NotRequired[dict[str, HistoryResult]]
    #: Means over the folds.
    fit_seconds: float
    tuning_seconds: float
    #: What was given or tuned, in each fold.
    settings: list[dict[str, Any]]


class Baseline(MethodResult):
    name: str


class FoldResult(TypedDict):
    training_users: int
    test_users: int
    #: With --split time, the end of training, as ISO text.
    before: str | None
    #: With --split items.
    held_out_items: NotRequired[int]


RankCurve = TypedDict(
    "RankCurve",
    {
        "method": str,
        "users": int,
        "ranks": list[int],
        "map@100": list[Interval],
        "singular_values": list[float] | None,
    },
)


class VarietyPoint(TypedDict):
    variety: float
    metrics: dict[str, float]


class VarietyCurve(TypedDict):
    method: str
    users: int
    points: list[VarietyPoint]
    #: The baseline's metrics on the same users.
    baseline: dict[str, float]


class Evaluation(TypedDict):
    """What `evaluate` returns."""

    store: str
    split: str
    #: Which method is best and how sure that is, in words.
    verdict: str
    best: str
    #: The metric of the verdict and the lifts: map@100, unless some --lists are shorter than that.
    metric: str
    #: Whatever the figures must be read with, in words.
    notes: list[str]
    folds: list[FoldResult]
    #: The methods and then the --lists, by name.
    methods: dict[str, MethodResult]
    #: What lifts are measured from. It is run whether or not it is among the methods.
    baseline: Baseline
    #: With --split time: the sources of likes that have no times, and so were used whole, and the
    #: number of likes from other sources that were left out for having none.
    sources_without_times: NotRequired[list[str]]
    likes_without_times: NotRequired[int]
    #: What was read from each table.
    inputs: list[dict[str, Any]]
    #: The outputs that were asked for.
    report: NotRequired[str]
    per_user: NotRequired[str]
    write_split: NotRequired[str]
    #: With a report, the figures of its plots.
    rank_curve: NotRequired[RankCurve | None]
    variety_curve: NotRequired[VarietyCurve | None]
