"""The declaration of each metric: its unit, direction, thresholds and display text."""

import re
from dataclasses import dataclass, replace
from functools import cache


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    title: str
    increase_template: str  # describes an increase, as in "2x slower"
    decrease_template: str
    min_ratio: float = 1.1  # the smallest ratio that is reported
    min_absolute_change: float = 0.0  # the smallest such difference, in `unit`; both thresholds must be met
    noise_floor: float = 0.0  # differences between values this small are noise
    prior_sigma: float = 0.03  # the prior for the relative standard deviation between processes
    min_rounds: int = 2
    weight: float = 0.3  # how much a change matters to most users, for the order of findings
    higher_is_better: bool = False
    is_judged: bool = True
    description: str = ""  # one explanatory sentence for reports

    @property
    def follows_machine_speed(self) -> bool:
        """Whether it can depend on the machine's speed. Metrics with a `noise_floor` count bytes or errors."""
        return not self.noise_floor


RUN = Metric(
    "run",
    "seconds",
    "Time for one call",
    "{} slower",
    "{} faster",
    weight=1.0,
    description="How long one call takes once it is compiled and warm, until its result is ready.",
)
COMPILE = Metric(
    "compile",
    "seconds",
    "Compile time",
    "{} slower to compile",
    "{} faster to compile",
    min_ratio=1.3,
    min_absolute_change=0.015,
    prior_sigma=0.05,
    weight=0.5,
    description="How long JAX takes to trace and compile the program, with no cache.",
)
PEAKMEM = Metric(
    "peakmem",
    "bytes",
    "Peak memory",
    "{} higher in peak memory",
    "{} lower in peak memory",
    min_absolute_change=2e6,
    noise_floor=1e6,
    prior_sigma=0.01,
    min_rounds=1,
    weight=0.5,
    description="How far one call raises the memory in use. Under 1 MB is noise, and is drawn at 1 MB.",
)
ALLOCATED = Metric(
    "allocated",
    "bytes",
    "Allocated bytes",
    "{} higher in allocated bytes",
    "{} lower in allocated bytes",
    min_ratio=1.25,
    min_absolute_change=5e5,
    noise_floor=1e5,
    prior_sigma=0.01,
    min_rounds=1,
    weight=0.15,
    description="The bytes that one call asks for in all, even if it frees them at once.",
)
PLANNED_MEMORY = replace(
    PEAKMEM,
    name="planned_memory",
    title="Planned temporary memory",
    increase_template="{} higher in planned memory",
    decrease_template="{} lower in planned memory",
    weight=0.3,
    description="The temporary memory that the compiler plans for the program, beyond its arguments and results.",
)
ERROR = Metric(
    "error",
    "relative error",
    "Relative error",
    "{} less accurate",
    "{} more accurate",
    min_ratio=2,
    min_absolute_change=1e-6,
    noise_floor=1e-7,
    prior_sigma=0.01,
    min_rounds=1,
    weight=1.0,
    description="How far the output is from a float64 reference, as a share of the reference's size.",
)
STANDARD_METRICS = {metric.name: metric for metric in (RUN, COMPILE, PEAKMEM, ALLOCATED, PLANNED_MEMORY, ERROR)}

# Metrics of users' files. Code that runs once per process cannot be timed to the millisecond.
RUN_ONCE = replace(RUN, min_absolute_change=0.02, prior_sigma=0.05)
REST = replace(RUN_ONCE, min_ratio=1.25, min_absolute_change=0.05)  # a smaller change shows in the whole process
FIRST_CALL = replace(
    COMPILE,
    name="first_call",
    title="Time for the first call",
    increase_template="{} slower on the first call",
    decrease_template="{} faster on the first call",
    description="How long the first call takes, compiling included.",
)
KEPT = replace(
    ALLOCATED,
    name="kept",
    title="Memory that each call keeps",
    increase_template="{} higher in memory kept by each call",
    decrease_template="{} lower in memory kept by each call",
    min_absolute_change=5e4,
    noise_floor=2e4,
    weight=0.5,
    description="The memory that each call leaves in use for good.",
)
COMPILES = Metric(
    "compiles",
    "times",
    "Times compiled",
    "compiled {} as often",
    "compiled {} less often",
    min_ratio=1.25,
    min_absolute_change=0.5,
    noise_floor=1,
    prior_sigma=0.01,
    min_rounds=1,
    weight=0.5,
)
CALLS = replace(COMPILES, name="calls", title="Times called", is_judged=False)
FILE_METRICS = {
    **STANDARD_METRICS,
    "once": RUN_ONCE,
    "rest": REST,
    **{metric.name: metric for metric in (FIRST_CALL, KEPT, COMPILES, CALLS)},
}


def get_metric_key(metric: Metric) -> str:
    return next(key for key, candidate in FILE_METRICS.items() if candidate is metric)


# The title, increase template and decrease template of the bundled suite's `track_` methods.
_DISPLAY_TEXTS = {
    "step": ("Time for one step", "{} slower for each step", "{} faster for each step"),
    "first_call": (FIRST_CALL.title, FIRST_CALL.increase_template, FIRST_CALL.decrease_template),
    "gc": ("Time in garbage collection", "{} longer in garbage collection", "{} shorter in garbage collection"),
    "gflops": ("Speed", "{} higher in speed", "{} lower in speed"),
    "density": ("Crossover", "{} higher in density", "{} lower in density"),
}
_DESCRIPTIONS = {
    "step": "What one more step adds to the time of a loop.",
    "first_call": FIRST_CALL.description,
    "gflops": "Billions of arithmetic operations in a second.",
    "density": "The share of a matrix's entries that can be non-zero before a dense product is the faster one.",
}
_TIME_UNIT_PATTERN = "(s|secs?|seconds?|ms|min|minutes?|h|hours?)"
_RATE_UNIT_PATTERN = re.compile(rf".*(/ ?|\bper ){_TIME_UNIT_PATTERN}|[kmgt]?(hz|flops|fps|qps|ops)", re.IGNORECASE)


@cache
def create_track_metric(name: str, unit: str, rule: str, higher_is_better: bool | None) -> Metric:
    """Return the metric of a `track_` method, with the thresholds of the standard metric for `rule` or else `unit`."""
    if name in STANDARD_METRICS and unit == STANDARD_METRICS[name].unit:
        return STANDARD_METRICS[name]
    display_name = name.replace("_", " ").replace("{", "").replace("}", "")
    default_texts = display_name.capitalize(), f"{{}} higher in {display_name}", f"{{}} lower in {display_name}"
    title, increase, decrease = _DISPLAY_TEXTS.get(name, default_texts)
    metric = Metric(name, unit, title, increase, decrease)
    if base_metric := STANDARD_METRICS.get(rule) or {"seconds": RUN, "bytes": ALLOCATED}.get(unit):
        renamed = replace(base_metric, name=name, unit=unit, title=title, weight=metric.weight)
        metric = replace(renamed, increase_template=increase, decrease_template=decrease)
    if higher_is_better is None:
        higher_is_better = bool(_RATE_UNIT_PATTERN.fullmatch(unit.strip()))
    return replace(
        metric, higher_is_better=higher_is_better, is_judged=rule != "none", description=_DESCRIPTIONS.get(name, "")
    )
